#include "client/kperfctl/profile/recordings.h"

#include "client/kperfctl/output/output.h"
#include "client/kperfctl/output/state_folder.h"
#include "client/kperfctl/profile/totals.h"
#include "lib/profile/loss_warnings.h"
#include "lib/profile/wall_clock.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>

/* What is kept of a file between readings, since a folder can hold more than we have fds. */
struct recording_part {
    const char *path;
    uint64_t session;       /* a hash of its host and id */
    uint64_t order;         /* its start by the wall clock, as if that had never been set since */
    struct time_range run;  /* on its own clock, as is the next */
    struct time_range held; /* from its first sample to just after its last */
    struct kperf_clock *clocks;
    size_t clock_count;
    uint64_t shift; /* added to its times, modulo 2^64 */
    bool wanted;
    struct kperf_file *file; /* kept open if it may still grow */
};

struct recordings {
    struct kperf *client;
    struct error *error;
    struct filter *filter;
    struct arena arena;
    ARRAY(struct recording_part) parts;
    ARRAY(const struct kperf_clock *) clocks;

    struct kperf_file *model; /* the first that is wanted: its events and texts stand for all */
    const char *model_path;
    struct kperf_recording recording;
    struct kperf_session_info info;
    struct kperf_summary summary;
    struct warnings warnings;

    size_t position; /* among the parts */
    uint32_t generation, file_generation;
    bool file_has_begun;
    struct kperf_sample sample;
};

void recordings_free(struct recordings *recordings) {
    if (!recordings)
        return;
    ARRAY_FOREACH (part, &recordings->parts)
        kperf_file_free(part->file);
    kperf_file_free(recordings->model);
    kperf_free(recordings->client);
    filter_free(recordings->filter);
    array_deinit(&recordings->parts);
    array_deinit(&recordings->clocks);
    warnings_deinit(&recordings->warnings);
    arena_deinit(&recordings->arena);
    free(recordings);
}

DEFINE_CLEANUP(struct kperf_file, kperf_file_free)

/* Passes on the result of a call to the library. */
static int recordings_check(const struct recordings *recordings, int r) {
    const struct kperf_error *failure = kperf_last_error(recordings->client);

    if (r < 0)
        error_set(recordings->error, ERROR_FAILED, failure->remedy, "%s", failure->cause);
    return r;
}

static int add_file(struct recordings *recordings, const char *path, bool in_folder) {
    CLEANUP(kperf_file_freep) struct kperf_file *file = NULL;
    int r = kperf_file_open(recordings->client, path, &file);

    /* A recorder removes its old files, and a crash can leave it an empty one. */
    if (in_folder && r == -ENODATA)
        warnings_add(&recordings->warnings, "emptyFile", "%.300s is empty, and is left out.", path);
    if (r < 0)
        return in_folder && (r == -ENOENT || r == -ENODATA) ? 0 : recordings_check(recordings, r);

    const struct kperf_recording *recording = kperf_file_recording(file);
    const struct kperf_session_info *info = recording->session;
    struct recording_part part = {
        .path = path,
        .session = hash_bytes(hash_bytes(0, recording->host, strlen(recording->host)), info->id,
                              strlen(info->id)),
        .order = info->start_time + wall_clock_offset(info->clocks[0]),
        .run = {info->start_time, info->end_time},
        .held = {recording->first_time ?: info->start_time, recording->last_time + 1},
        .clocks = arena_alloc(&recordings->arena, info->clock_count, sizeof(struct kperf_clock)),
        .clock_count = info->clock_count,
    };

    if (!part.clocks || array_reserve(&recordings->parts, 1) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < info->clock_count; i++)
        part.clocks[i] = *info->clocks[i];
    if (!recording->whole)
        part.file = TAKE_PTR(file);
    return array_push(&recordings->parts, part);
}

DEFINE_CLEANUP(DIR, closedir)

static int add_folder(struct recordings *recordings, const char *folder) {
    CLEANUP(closedirp) DIR *entries = opendir(folder);
    size_t before = recordings->parts.count;
    const struct dirent *entry;

    while (entries && (errno = 0, entry = readdir(entries))) {
        if (fnmatch("*.kperf", entry->d_name, FNM_PERIOD | FNM_CASEFOLD) != 0)
            continue;

        const char *path =
            arena_printf(&recordings->arena, "%s%s%s", folder,
                         folder[strlen(folder) - 1] == '/' ? "" : "/", entry->d_name);
        int r = path ? add_file(recordings, path, true) : -ENOMEM;

        if (r < 0)
            return r;
    }
    if (errno)
        return error_set(recordings->error, ERROR_FAILED, "Check that you may read it.",
                         "%.300s cannot be read: %s.", folder, strerror(errno));
    if (recordings->parts.count == before)
        return error_set(recordings->error, ERROR_FAILED,
                         "Name a profile, or the folder that 'kperfctl record --rotate' writes to.",
                         "%.300s holds no .kperf profile.", folder);
    return 0;
}

static int add_path(struct recordings *recordings, const char *path) {
    struct stat status;

    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return add_folder(recordings, path);
    return add_file(recordings, path, false);
}

static int add_last_recording(struct recordings *recordings) {
    const char *path = state_last_recording(&recordings->arena);

    if (!path || (access(path, F_OK) < 0 && errno == ENOENT))
        return error_set(recordings->error, ERROR_FAILED,
                         "Name a .kperf file or a folder, or run 'kperfctl record' first.",
                         "There is no last recording%s%.300s.", path ? " at " : "", path ?: "");
    return add_file(recordings, path, false);
}

static int compare_parts(const void *left, const void *right) {
    const struct recording_part *a = left, *b = right;

    return descending(b->order, a->order) ?: strcmp(a->path, b->path);
}

/* Gives a part its shift, and adds the changes of the clock that it alone knows of. */
static int place_part(struct recordings *recordings, struct recording_part *part,
                      const struct recording_part *previous) {
    size_t known = 0; /* of its clocks */

    if (previous && previous->session == part->session) {
        part->shift = previous->shift;
    } else if (previous) {
        const struct kperf_clock *latest = recordings->clocks.items[recordings->clocks.count - 1];

        while (++known < part->clock_count && part->clocks[known].time <= part->run.since) {
        }
        if (wall_clock_stepped(&part->clocks[known - 1], latest))
            part->shift = wall_clock_offset(&part->clocks[known - 1]) - wall_clock_offset(latest);
    }
    for (size_t i = known; i < part->clock_count; i++) {
        size_t count = recordings->clocks.count;

        part->clocks[i].time += part->shift;
        if ((!count || part->clocks[i].time > recordings->clocks.items[count - 1]->time) &&
            array_push(&recordings->clocks, &part->clocks[i]) < 0)
            return -ENOMEM;
    }
    return 0;
}

static struct time_range part_shifted(const struct recording_part *part, struct time_range range) {
    return (struct time_range){range.since + part->shift, range.until + part->shift};
}

/* Puts the parts on one clock, and finds those that have something in the window. */
static int choose_parts(struct recordings *recordings) {
    struct kperf_session_info *info = &recordings->info;

    array_sort(&recordings->parts, compare_parts);
    info->start_time = UINT64_MAX;
    ARRAY_FOREACH (part, &recordings->parts) {
        if (place_part(recordings, part, part > recordings->parts.items ? part - 1 : NULL) < 0)
            return -ENOMEM;
        info->start_time = MIN(info->start_time, part->run.since + part->shift);
        info->end_time = MAX(info->end_time, part->run.until + part->shift);
    }
    info->clocks = recordings->clocks.items;
    info->clock_count = recordings->clocks.count;

    int r = filter_start(recordings->filter, info, false, recordings->error);

    if (r < 0)
        return r;
    ARRAY_FOREACH (part, &recordings->parts) {
        struct time_range span =
            part_shifted(part, (struct time_range){MIN(part->run.since, part->held.since),
                                                   MAX(part->run.until, part->held.until) + 1});

        part->wanted = recordings->parts.count == 1 || filter_clip(recordings->filter, info, &span);
    }
    return 0;
}

static bool events_are_alike(const struct kperf_event_info *a, const struct kperf_event_info *b) {
    if (strcmp(a->name, b->name) != 0 || a->field_count != b->field_count ||
        event_is_clock(a) != event_is_clock(b) || event_measures_time(a) != event_measures_time(b))
        return false;
    for (size_t i = 0; i < a->field_count; i++)
        if (strcmp(a->fields[i]->name, b->fields[i]->name) != 0)
            return false;
    return true;
}

static bool sessions_are_alike(const struct kperf_session_info *a,
                               const struct kperf_session_info *b) {
    if (a->kind != b->kind || a->off_cpu != b->off_cpu || a->aggregate != b->aggregate ||
        a->trace != b->trace || a->event_count != b->event_count)
        return false;
    for (size_t i = 0; i < a->event_count; i++)
        if (!events_are_alike(a->events[i], b->events[i]))
            return false;
    return true;
}

static int part_open(struct recordings *recordings, struct recording_part *part) {
    int r = part->file ? 0 : kperf_file_open(recordings->client, part->path, &part->file);

    if (r < 0)
        return recordings_check(recordings, r);
    if (sessions_are_alike(kperf_file_recording(part->file)->session, &recordings->info))
        return 0;
    return error_set(recordings->error, ERROR_FAILED,
                     "Report them one at a time, or choose between them with --since or --until.",
                     "%.200s and %.200s were recorded with different events or options, so their "
                     "samples cannot be added.",
                     recordings->model_path, part->path);
}

static int open_model(struct recordings *recordings) {
    struct kperf_session_info timeline = recordings->info, *info = &recordings->info;
    const struct recording_part *first = recordings->parts.items;

    for (size_t i = recordings->parts.count; i-- > 0;)
        if (recordings->parts.items[i].wanted)
            first = &recordings->parts.items[i];

    int r = kperf_file_open(recordings->client, first->path, &recordings->model);

    if (r < 0)
        return recordings_check(recordings, r);
    recordings->model_path = first->path;
    recordings->recording = *kperf_file_recording(recordings->model);
    *info = *recordings->recording.session;
    info->start_time = timeline.start_time;
    info->end_time = timeline.end_time;
    info->clocks = timeline.clocks;
    info->clock_count = timeline.clock_count;
    info->elapsed_ns = 0;
    info->summary = &recordings->summary;
    recordings->recording.first_time = recordings->recording.last_time = 0;
    if (recordings->filter || recordings->parts.count > 1)
        recordings->recording.rows = NULL;
    /* Now that it is known whether the samples are aggregated. */
    return filter_start(recordings->filter, info, false, recordings->error);
}

static bool texts_differ(const char *a, const char *b) {
    return strcmp(a ?: "", b ?: "") != 0;
}

static void add_description(struct recordings *recordings, const struct recording_part *part,
                            const struct recording_part *previous) {
    const struct kperf_recording *more = kperf_file_recording(part->file);
    const struct kperf_session_info *session = more->session;
    struct kperf_recording *all = &recordings->recording;
    struct kperf_session_info *info = &recordings->info;
    struct time_range span = part_shifted(part, part->run);
    uint64_t inside = filter_clip(recordings->filter, info, &span);

    if (previous)
        totals_add(&recordings->summary, session->summary);
    else
        recordings->summary = *session->summary;
    info->elapsed_ns += recordings->filter ? MIN(session->elapsed_ns, inside) : session->elapsed_ns;
    info->state = session->state;
    info->call_graph = MAX(info->call_graph, session->call_graph);
    if (more->first_time) {
        all->first_time = MIN(all->first_time ?: UINT64_MAX, more->first_time + part->shift);
        all->last_time = MAX(all->last_time, more->last_time + part->shift);
    }
    all->whole &= more->whole;
    if (texts_differ(all->host, more->host))
        all->host = "several hosts";
    if (texts_differ(all->command, more->command))
        all->command = NULL;
    if (texts_differ(all->subject ?: info->target, more->subject ?: session->target))
        all->subject = "several targets";
    for (size_t i = 0; i < session->warning_count; i++)
        warnings_add(&recordings->warnings, session->warnings[i]->code, "%s",
                     session->warnings[i]->message);
    if (previous && previous->session == part->session && part->run.since < previous->run.until)
        warnings_add(&recordings->warnings, "overlap",
                     "%.150s and %.150s cover the same time in one session, so whatever both hold "
                     "is counted twice.",
                     previous->path, part->path);
    if (previous)
        warn_of_losses(&recordings->warnings, &recordings->summary);
}

static int renew_description(struct recordings *recordings) {
    recordings->recording.session = filter_describe(recordings->filter, &recordings->info);
    return recordings->recording.session ? 0 : -ENOMEM;
}

static int add_descriptions(struct recordings *recordings) {
    const struct recording_part *previous = NULL;

    ARRAY_FOREACH (part, &recordings->parts) {
        if (!part->wanted)
            continue;

        int r = part_open(recordings, part);

        if (r < 0)
            return r;
        add_description(recordings, part, previous);
        if (kperf_file_recording(part->file)->whole && previous)
            kperf_file_free(TAKE_PTR(part->file));
        previous = part;
    }
    if (totals_set_warnings(&recordings->info, &recordings->warnings, &recordings->arena) < 0)
        return -ENOMEM;
    return renew_description(recordings);
}

int recordings_open(char *const *paths, size_t count, const struct filter_options *filter,
                    struct recordings **recordings, struct error *error) {
    CLEANUP(recordings_freep) struct recordings *made = malloc(sizeof(*made));

    if (!made)
        return -ENOMEM;
    *made = (struct recordings){.error = error, .warnings = WARNINGS_INIT};

    int r = kperf_new(&made->client) ?: filter_new(filter, &made->filter, error);

    if (r == 0 && !count)
        r = add_last_recording(made);
    for (size_t i = 0; r == 0 && i < count; i++)
        r = add_path(made, paths[i]);
    r = r ?: choose_parts(made) ?: open_model(made) ?: add_descriptions(made);
    if (r < 0)
        return r == -ENOEXEC ? -EBADMSG : r; /* which would pass for a COMMAND's failure */
    *recordings = TAKE_PTR(made);
    return 0;
}

int recordings_check_outputs(const struct recordings *recordings, const char *const *paths,
                             size_t count) {
    for (size_t i = 0; i < count; i++)
        ARRAY_FOREACH (part, &recordings->parts)
            if (output_check_spares(paths[i], part->path, recordings->error) < 0)
                return -EINVAL;
    return 0;
}

const struct kperf_recording *recordings_describe(const struct recordings *recordings) {
    return &recordings->recording;
}

/* The next sample of a part that is open, on the common clock and in the common numbering. */
static int part_next(struct recordings *recordings, const struct recording_part *part,
                     const struct kperf_sample **sample) {
    int r = kperf_file_next(part->file, sample);

    if (r <= 0)
        return recordings_check(recordings, r);
    if (recordings->parts.count == 1)
        return 1;
    if (!recordings->file_has_begun || (*sample)->generation != recordings->file_generation)
        recordings->generation++;
    recordings->file_has_begun = true;
    recordings->file_generation = (*sample)->generation;
    recordings->sample = **sample;
    recordings->sample.generation = recordings->generation;
    recordings->sample.time += (*sample)->time ? part->shift : 0;
    *sample = &recordings->sample;
    return 1;
}

int recordings_next(struct recordings *recordings, const struct kperf_sample **sample) {
    for (; recordings->position < recordings->parts.count; recordings->position++) {
        struct recording_part *part = &recordings->parts.items[recordings->position];

        if (!part->wanted)
            continue;

        int r = part->file ? 0 : part_open(recordings, part);

        while (r == 0 && (r = part_next(recordings, part, sample)) > 0)
            r = filter_apply(recordings->filter, &recordings->info, sample);
        if (r != 0)
            return r;
        kperf_file_free(TAKE_PTR(part->file));
        recordings->file_has_begun = false;
    }
    return renew_description(recordings);
}

int recordings_load(struct recordings *recordings, struct profile *profile, unsigned keys) {
    const struct kperf_sample *sample;

    if (recordings->info.trace)
        return error_set(recordings->error, ERROR_FAILED, "Read it with 'kperfctl report'.",
                         "%.300s is a trace of calls, and not a profile.", recordings->model_path);

    int r = profile_init(profile, recordings->recording.session, keys);

    while (r == 0 && (r = recordings_next(recordings, &sample)) > 0)
        r = profile_add(profile, sample);
    return r;
}
