#include "daemon/worker/probe/search.h"

#include "daemon/ipc/probe_definition.h"
#include "daemon/worker/symclient/request.h"
#include "daemon/worker/symclient/symbolizer_client.h"
#include "lib/base/clock.h"
#include "lib/proc/proc.h"
#include "lib/record/maps.h"
#include "lib/target/event_spec.h"

#include <fnmatch.h>
#include <sys/sysmacros.h>

#define PROBE_FILES_MAX 1024
#define MAPS_BYTES_MAX (64 * MIB)
#define GIVE_PATH                                                                               \
    "If it is in a library that is loaded later, or in a program that this one runs, put that " \
    "file's path and a colon before it."

static const char *const refusals[REFUSAL_COUNT] = {
    [REFUSAL_IFUNC] = "is an indirect function, whose code is chosen when the program starts. Name "
                      "that code, which the file's debug symbols list, as in '__memcpy_*'",
    [REFUSAL_MACHINE] = "is not 64-bit code for this machine",
    [REFUSAL_UNDECODABLE] = "has no bounds in the file itself, or has bytes that cannot be told to "
                            "be instructions, so a probe could corrupt it",
    [REFUSAL_INSTRUCTION] = "begins with an instruction that the kernel cannot probe",
    [REFUSAL_BAD_NOTE] = "has a note that points at no NOP, or at no semaphore",
};

void probe_search_deinit(struct probe_search *search) {
    ARRAY_FOREACH (dso, &search->files)
        dso_unref(*dso);
    array_deinit(&search->files);
    resolver_free(search->resolver);
    warnings_deinit(&search->file_warnings);
    arena_deinit(&search->arena);
}

static int check_target(struct session_ctx *ctx, struct error *error) {
    struct target *target = &ctx->target;
    bool own = target->kind == TARGET_TASKS;
    int r = access_require(&ctx->access, RIGHT_PROBES, "Probing functions and USDT sites", error);

    if (r < 0 || target->creds->uid == 0)
        return r;
    ARRAY_FOREACH (task, &target->tasks)
        own = own && may_access_task(target->creds, task->tid ?: task->pid, false, NULL) != -EACCES;
    if (!own)
        return error_set(error, ERROR_PERMISSION_DENIED, "Name processes of your own.",
                         "Only root may probe CPUs, cgroups or other users' processes, since a "
                         "probe changes their code.");
    target->any_process = false;
    return access_require(&ctx->access, RIGHT_OWN, "Probing your own processes", error);
}

/* Returns its index. */
static int add_file(struct probe_search *search, const struct mapping_event *event) {
    struct dso *dso;
    int r = resolver_map(search->resolver, event, &dso);

    if (r < 0)
        return r;
    for (size_t i = 0; i < search->files.count; i++) {
        const struct dso_key *a = &dso_priv(search->files.items[i])->key, *b = &dso_priv(dso)->key;

        if (a == b || (a->inode && a->inode == b->inode && a->device == b->device)) {
            dso_unref(dso);
            return (int)i;
        }
    }
    r = search->files.count < PROBE_FILES_MAX
            ? array_push(&search->files, dso)
            : error_set(search->error, ERROR_INVALID_ARGUMENT, "Name fewer processes.",
                        "The target maps more than %d programs and libraries.", PROBE_FILES_MAX);
    if (r < 0)
        dso_unref(dso);
    return r < 0 ? r : (int)search->files.count - 1;
}

/* The path is one in the first target's root directory. */
static int add_path(struct probe_search *search, const char *path) {
    const struct target *target = &search->ctx->target;
    struct file_lookups *lookups = &search->ctx->symclient->dsos.lookups;
    int32_t pid = target->tasks.count ? target->tasks.items->pid : 0;
    struct root_dir *root = *path == '/' ? root_get(lookups, pid) : NULL;
    CLEANUP(opener_file_deinit) struct opener_file file = {.fd = -ESRCH};
    struct file_stat st;

    if (*path != '/')
        return error_set(search->error, ERROR_INVALID_ARGUMENT, "Begin it with a slash.",
                         "The path '%.200s' is not absolute.", path);
    if (root)
        file = opener_find_path(OPEN_TIMEOUT_MS, root->handle, path);
    root_put(lookups, root);

    int r = file.fd < 0 ? file.fd : file_stat_read(file.fd, &st);

    if (r < 0)
        return error_set(
            search->error, ERROR_INVALID_EVENT,
            "Name a program or a library that you may read, by its path as the target sees it.",
            "%.200s cannot be probed: %s.", path, strerror(-r));
    return add_file(search, &(struct mapping_event){.kind = DSO_FILE,
                                                    .pid = pid,
                                                    .time = clock_now_ns(),
                                                    .major = major(st.device),
                                                    .minor = minor(st.device),
                                                    .inode = st.inode,
                                                    .path = path});
}

static int add_mapped_files(struct probe_search *search, const struct target_task *task) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    struct mapping_event event = {.time = clock_now_ns()};
    int r = proc_read(task->tid ?: task->pid, PROC_MAPS, MAPS_BYTES_MAX, &text);
    struct maps_parser parser = {.text = (char *)text.data};
    uint64_t offset;

    while (r >= 0 && mapping_event_parse(&parser, &event, &offset)) {
        event.pid = task->pid;
        event.tid = task->tid;
        r = event.kind == DSO_FILE ? add_file(search, &event) : 0;
    }
    return r == -ESRCH ? 0 : MIN(r, 0);
}

static uint64_t probe_sample_type(const struct target *target) {
    struct perf_event_attr attr = dummy_attr();

    attr.inherit = 1;
    attr.sample_type = SAMPLE_TYPE_STAYS_WITH_TASK;
    return target->kind == TARGET_TASKS && target_try(target, &attr, -1) >= 0 ? attr.sample_type
                                                                              : 0;
}

int probe_search_init(struct probe_search *search, struct session_ctx *ctx,
                      const struct open_request *request, struct error *error) {
    *search = (struct probe_search){.ctx = ctx, .error = error, .file_warnings = WARNINGS_INIT};

    int r = check_target(ctx, error);

    if (r < 0 || (r = resolver_new(ctx->symclient, &search->file_warnings, &search->resolver)) < 0)
        return r;
    for (size_t i = 0; r >= 0 && i < request->probe_files.count; i++)
        r = add_path(search, request->probe_files.items[i]);
    for (size_t i = 0; r >= 0 && !request->on_exec && i < ctx->target.tasks.count; i++)
        r = add_mapped_files(search, &ctx->target.tasks.items[i]);
    search->sample_type = probe_sample_type(&ctx->target);
    search->target_files = search->files.count;
    return MIN(r, 0);
}

/* The colon that ends FILE, or NULL. C++'s come in pairs, and a USDT name has one of its own. */
static const char *find_file_end(enum probe_match_kind kind, const char *text) {
    const char *colon = strchr(text, ':');

    if (kind == MATCH_USDT)
        return colon && strchr(colon + 1, ':') ? colon : NULL;
    return colon && colon[1] != ':' ? colon : NULL;
}

/* "libc" names libc.so.6, and not libcrypto.so.3. */
static bool file_is_named(const struct dso *dso, const char *name) {
    const char *base = dso_base_name(dso);

    return fnmatch(name, base, 0) == 0 ||
           (strncmp(base, name, strlen(name)) == 0 && strchr(".-", base[strlen(name)]));
}

/* Returns how many files were searched. */
static int match_in_files(struct probe_search *search, enum probe_match_kind kind, const char *file,
                          const char *pattern, struct probe_matches *matches) {
    int only = file && strchr(file, '/') ? add_path(search, file) : INT_MAX, searched = 0;

    for (size_t i = 0; only >= 0 && i < search->files.count; i++) {
        struct dso *dso = search->files.items[i];

        if (only != INT_MAX ? i != (size_t)only
                            : i >= search->target_files || (file && !file_is_named(dso, file)))
            continue;

        int r =
            resolver_match_probes(search->resolver, dso, kind, pattern, &search->arena, matches);

        if (r < 0)
            return r;
        if (matches->count > PROBE_SITES_MAX)
            return probe_search_refuse_many(search);
        searched++;
    }
    return only < 0 ? only : searched;
}

/* The resolver's warnings are worded for frames, and end in the file and its fault. */
static const char *file_fault(const struct probe_search *search) {
    ARRAY_FOREACH (warning, &search->file_warnings.list)
        if (strncmp(warning->code, "file", strlen("file")) == 0 && strstr(warning->message, ": "))
            return strstr(warning->message, ": ") + 2;
    return NULL;
}

static int refuse_unmatched(struct probe_search *search, enum probe_match_kind kind,
                            const char *file, const char *pattern, int searched) {
    const char *fault = file_fault(search);

    if (!searched)
        return error_set(search->error, ERROR_INVALID_EVENT,
                         "Put the path of a program or a library, and a colon, before the name.",
                         "The target has no file%s%.200s in which to look for '%.200s'.",
                         file ? " " : "", file ?: "", pattern);

    int r = error_set(
        search->error, ERROR_INVALID_EVENT, "", "No %s in %.100s matches '%.150s'.%s%.200s",
        kind == MATCH_USDT ? "USDT site" : "function", file ?: "the target's program or libraries",
        pattern, fault ? " " : "", fault ?: "");

    error_remedy(search->error, "%s " GIVE_PATH,
                 kind == MATCH_USDT
                     ? "Write PROVIDER:NAME, as 'readelf -n FILE' lists them."
                     : "Give the whole name, with its namespace and without parameters, or a glob. "
                       "An inlined function has no code of its own, and a stripped one no name.");
    return r;
}

/* Leaves out what cannot be probed. */
static int drop_refused(struct probe_search *search, enum probe_match_kind kind,
                        struct probe_matches *matches) {
    struct probe_match first = {0};
    size_t kept = 0, count = matches->count;

    ARRAY_FOREACH (match, matches) {
        struct function_body body = {.refusal = match->refusal};
        int r = kind == MATCH_USDT || match->refusal
                    ? 0
                    : resolver_read_body(search->resolver, match->dso, match->address,
                                         &search->arena, &body);

        if (r < 0)
            return r;
        match->refusal = body.refusal;
        if (!match->refusal)
            matches->items[kept++] = *match;
        else if (!first.refusal)
            first = *match;
    }
    matches->count = kept;
    if (!kept)
        return error_set(search->error, ERROR_UNSUPPORTED,
                         "Probe its caller, or a function that it calls.", "'%.150s' in %.100s %s.",
                         first.name, dso_base_name(first.dso), refusals[first.refusal]);
    if (kept < count)
        warnings_add(&search->ctx->warnings, "notProbed",
                     "%zu of %zu matches cannot be probed. The first, '%.100s' in %.60s, %s.",
                     count - kept, count, first.name, dso_base_name(first.dso),
                     refusals[first.refusal]);
    return 0;
}

int probe_search_find(struct probe_search *search, enum probe_match_kind kind, const char *text,
                      struct probe_matches *matches) {
    const char *colon = find_file_end(kind, text);
    const char *file = colon ? arena_copy(&search->arena, text, (size_t)(colon - text)) : NULL;
    const char *pattern = colon ? colon + 1 : text;

    if (colon && !file)
        return -ENOMEM;
    matches->count = 0;

    int searched = match_in_files(search, kind, file, pattern, matches);

    if (searched < 0)
        return searched;
    if (!matches->count)
        return refuse_unmatched(search, kind, file, pattern, searched);
    if (file_fault(search))
        warnings_add(&search->ctx->warnings, "notSearched", "Some probes may be missing: %s",
                     file_fault(search));
    return drop_refused(search, kind, matches);
}

int probe_search_refuse_many(struct probe_search *search) {
    return error_set(search->error, ERROR_INVALID_EVENT,
                     "Use a narrower pattern, or put a file's name and a colon before it.",
                     "That takes more than %d probes. Timing a function takes one at its entry and "
                     "one at each return.",
                     PROBE_SITES_MAX);
}

static int explain_definition(int r, const struct dso *dso, struct error *error) {
    switch (r) {
    case -ENODEV:
    case -ENOENT:
        return error_set(
            error, ERROR_UNSUPPORTED,
            "Have the administrator mount tracefs and restart kperfd, as its service does. The "
            "kernel needs CONFIG_UPROBE_EVENTS, and must not be locked down.",
            "Probes need " PROBE_TRACEFS
            "/uprobe_events, which the daemon could not open when it started.");
    case -EMEDIUMTYPE:
        return error_set(error, ERROR_UNSUPPORTED, "Run a copy from another file system.",
                         "%.200s is on FUSE, where a probe could hold up every fork on the host.",
                         dso->path);
    case -EDQUOT:
        return error_set(error, ERROR_BUSY, "Close sessions that you no longer need.",
                         "Your sessions have %d probes already.", PROBES_PER_WORKER_MAX);
    case -ESTALE:
        return error_set(error, ERROR_BUSY, "Try again.", "%.200s has just been overwritten.",
                         dso->path);
    default:
        return error_set(error, ERROR_UNSUPPORTED,
                         "Look in " PROBE_TRACEFS
                         "/error_log, and check that no other tool probes the same site.",
                         "The kernel does not accept a probe in %.200s: %s.", dso->path,
                         strerror(-r));
    }
}

int probe_search_define(struct probe_search *search, struct event_list *list, const char *name,
                        const struct probe_match *site, struct probe_tag tag) {
    uint64_t key;

    if (search->defined++ == PROBE_SITES_MAX)
        return probe_search_refuse_many(search);

    int id = resolver_define_probe(search->resolver, site->dso, site->offset, site->semaphore, tag,
                                   &key);

    if (id < 0)
        return explain_definition(id, site->dso, search->error);

    const char *definition = arena_printf(&list->arena, PROBE_NAME_FORMAT, key);
    int r = definition ? event_list_add_traced(list, name, EVENT_PROBE, (uint64_t)id, search->error)
                       : -ENOMEM;

    if (r < 0) {
        opener_remove_probe(key);
        return r;
    }
    list->events.items[list->events.count - 1].tracepoint = definition;
    list->events.items[list->events.count - 1].parts->attr.sample_type = search->sample_type;
    return 0;
}
