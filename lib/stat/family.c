#include "lib/stat/kin.h"
#include "lib/target/attach_point.h"

#define NEWS_RINGS_BYTES (2 * MIB)

DEFINE_CLEANUP(struct family, family_free)

static size_t sheet_bytes(const struct family *family) {
    return family->width * sizeof(struct reading);
}

static size_t kin_bytes(const struct family *family) {
    return sizeof(struct kin) + 2 * sheet_bytes(family);
}

struct kin *family_add_kin(struct family *family, int32_t pid, int32_t tid) {
    const struct client_creds *creds = family->request->target->creds;
    CLEANUP(freep) struct kin *kin = calloc(1, kin_bytes(family));

    if (!kin || family->kin.count == FAMILY_THREADS_MAX || array_reserve(&family->kin, 1) < 0 ||
        charge_set(&family->memory_charge, (family->kin.count + 1) * kin_bytes(family), NULL) < 0 ||
        table_put(&family->by_tid, (uint32_t)tid, (uintptr_t)kin) < 0) {
        family->doubtful = true;
        return NULL;
    }
    kin->tid = tid;
    kin->seen_pid = pid_to_client(creds, pid);
    kin->seen_tid = pid_to_client(creds, tid);
    kin->point = -1;
    family->kin.items[family->kin.count++] = kin;
    return TAKE_PTR(kin);
}

void kin_close(struct family *family, struct kin *kin) {
    if (!kin->fds)
        return;
    event_specs_close(kin->fds, family->width);
    free(TAKE_PTR(kin->fds));
    charge_force(&family->fd_charge, family->fd_charge.amount - family->width);
}

static int family_apply(const struct family *family, const int *fds, struct reading *sheet,
                        enum edge edge) {
    return sheet_apply(sheet, &family->evlist, fds, family->tap.leaders.items,
                       family->tap.leaders.count, edge);
}

int kin_apply(const struct family *family, const struct kin *kin, struct reading *sheet,
              enum edge edge) {
    const int *fds =
        kin->point >= 0 ? family->evlist.points.items[kin->point].fds + family->width : kin->fds;

    return fds ? family_apply(family, fds, sheet, edge) : 0;
}

static struct family *family_alloc(const struct count_request *request) {
    struct family *family = malloc(sizeof(*family));

    if (family)
        *family = (struct family){
            .request = request,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .fd_charge.quota = request->quotas->fds,
            .memory_charge.quota = request->quotas->stored_bytes,
            .stop_fd = -1,
        };
    return family;
}

static int family_attach(struct family *family, const struct layout *layout, struct error *error) {
    const struct count_request *request = family->request;
    size_t count = 2 * family->width + family->sideband.rings.count;
    CLEANUP(freep) struct event_spec *specs = calloc(count, sizeof(*specs));

    if (!specs)
        return -ENOMEM;
    for (size_t i = 0; i < 2 * family->width; i++) {
        struct event_spec *spec = &specs[i];

        *spec = layout->list.items[i < family->width ? i : i - family->width].spec;
        spec->attr.disabled = !spec->leader && request->target->awaits_exec;
        spec->attr.enable_on_exec = spec->attr.disabled;
        spec->own_thread_only = i >= family->width;
        spec->attr.inherit_stat = !spec->own_thread_only;
    }
    for (size_t i = 0; i < family->sideband.rings.count; i++) {
        struct event_spec *spec = &specs[2 * family->width + i];

        *spec =
            (struct event_spec){.attr = dummy_attr(), .cpu = family->sideband.rings.items[i].cpu};
        spec->attr.task = 1;
        spec->attr.comm = 1;
        spec->attr.sample_id_all = 1;
        spec->attr.sample_type = PERF_SAMPLE_TIME;
    }
    return evlist_init(&family->evlist, request->target, specs, count, request->quotas,
                       request->warnings, error);
}

int family_new(const struct count_request *request, struct layout *layout, struct family **family,
               struct error *error) {
    CLEANUP(family_freep) struct family *made = family_alloc(request);

    if (!made)
        return -ENOMEM;
    made->width = layout->list.count;
    made->tap = layout->tap;
    layout->tap = (struct tap){0};

    int r = sideband_init(&made->sideband, NEWS_RINGS_BYTES, request->quotas, error);

    r = r ?: family_attach(made, layout, error);

    r = r ?: tap_find_leaders(&made->tap, &made->evlist);
    if (r < 0)
        return r;
    made->point_count = made->evlist.points.count;
    made->unsure = !made->evlist.attach_complete;
    made->running = request->target->awaits_exec;
    made->totals = calloc(made->point_count, sheet_bytes(made));
    r = made->totals ? charge_set(&made->memory_charge, made->point_count * kin_bytes(made), error)
                     : -ENOMEM;
    for (size_t i = 0; i < made->point_count && r == 0; i++) {
        const struct attach_point *point = &made->evlist.points.items[i];
        struct kin *kin = family_add_kin(made, point->pid, point->tid);

        if (!kin)
            return -ENOMEM;
        kin->point = (int32_t)i;
        memcpy(kin->comm, point->comm, sizeof(kin->comm));
    }
    r = r ?: births_begin(made);
    if (r == 0)
        *family = TAKE_PTR(made);
    return r;
}

static void family_close(struct family *family) {
    births_end(family);
    ARRAY_FOREACH (kin, &family->kin)
        kin_close(family, *kin);
    evlist_deinit(&family->evlist);
}

void family_finish(struct family *family) {
    pthread_mutex_lock(&family->lock);
    births_catch_up(family);
    pthread_mutex_unlock(&family->lock);
    family_close(family);
}

void family_free(struct family *family) {
    if (!family)
        return;
    family_close(family);
    ARRAY_FOREACH (kin, &family->kin)
        free(*kin);
    array_deinit(&family->kin);
    table_deinit(&family->by_tid);
    tap_deinit(&family->tap);
    charge_deinit(&family->memory_charge);
    free(family->totals);
    free(family);
}

/* A copy of the sheets of the sites and then of the threads; NULL if out of memory. */
static struct reading *family_copy_sheets(const struct family *family) {
    struct reading *sheets = calloc(family->point_count + family->kin.count, sheet_bytes(family));

    if (!sheets)
        return NULL;
    memcpy(sheets, family->totals, family->point_count * sheet_bytes(family));
    for (size_t i = 0; i < family->kin.count; i++)
        memcpy(sheets + (family->point_count + i) * family->width, family->kin.items[i]->sums,
               sheet_bytes(family));
    return sheets;
}

/* The totals' period encloses the threads', so the totals are never the smaller. */
static int family_apply_all(const struct family *family, struct reading *sheets, enum edge edge) {
    size_t count = family->point_count + family->kin.count;
    int r = 0;

    for (size_t step = 0; step < count && r == 0; step++) {
        size_t i = edge == EDGE_BEGIN ? step : count - 1 - step;
        struct reading *sheet = sheets + i * family->width;

        r = i < family->point_count
                ? family_apply(family, family->evlist.points.items[i].fds, sheet, edge)
                : kin_apply(family, family->kin.items[i - family->point_count], sheet, edge);
    }
    return r;
}

static int family_pass_edge(struct family *family, enum edge edge) {
    CLEANUP(freep) struct reading *sheets = family_copy_sheets(family);
    int r = sheets ? family_apply_all(family, sheets, edge) : -ENOMEM;

    if (r < 0)
        return r;
    memcpy(family->totals, sheets, family->point_count * sheet_bytes(family));
    for (size_t i = 0; i < family->kin.count; i++)
        memcpy(family->kin.items[i]->sums, sheets + (family->point_count + i) * family->width,
               sheet_bytes(family));
    family->running = edge == EDGE_BEGIN;
    return 0;
}

int family_start(struct family *family) {
    LOCK_SCOPE(&family->lock);

    births_catch_up(family);
    return family_pass_edge(family, EDGE_BEGIN);
}

int family_stop(struct family *family) {
    LOCK_SCOPE(&family->lock);

    births_catch_up(family);
    return family_pass_edge(family, EDGE_END);
}

int family_reset(struct family *family) {
    LOCK_SCOPE(&family->lock);
    bool was_running = family->running;

    births_catch_up(family);
    family->running = false;
    memset(family->totals, 0, family->point_count * sheet_bytes(family));
    for (size_t i = family->kin.count; i-- > 0;) {
        struct kin *kin = family->kin.items[i];

        memset(kin->sums, 0, sheet_bytes(family));
        kin->owed = false;
        if (!kin->exited)
            continue;
        table_remove(&family->by_tid, (uint32_t)kin->tid, (uintptr_t)kin);
        array_swap_remove(&family->kin, i);
        free(kin);
    }
    charge_force(&family->memory_charge, family->kin.count * kin_bytes(family));
    return was_running ? family_pass_edge(family, EDGE_BEGIN) : 0;
}

void family_doubt(struct family *family) {
    LOCK_SCOPE(&family->lock);

    family->doubtful = true;
}

static struct aggr_id kin_origin(const struct kin *kin, int32_t cpu) {
    return (struct aggr_id){cpu, kin->seen_pid, kin->seen_tid,
                            kin->seen_tid ? kin->comm : "(exited)", -1};
}

/* Puts what the total has over the threads' own counts where it belongs, as far as that is known.
 */
static int family_place_rest(const struct family *family, const struct feed *feed,
                             struct scaled_count rest, struct count_table *rows) {
    struct scaled_count *home = NULL;
    bool scattered = family->doubtful;

    ARRAY_FOREACH (kin, &family->kin) {
        struct aggr_id origin = kin_origin(*kin, feed->cpu);
        struct scaled_count *tallies = home;
        int r = (*kin)->owed || (*kin)->blind ? count_table_find(rows, &origin, &tallies) : 0;

        if (r < 0)
            return r;
        scattered |= home && tallies != home;
        home = tallies;
    }

    int r = scattered ? count_table_find(
                            rows, &(struct aggr_id){feed->cpu, 0, 0, "(unattributed)", -1}, &home)
                      : 0;

    if (r < 0 || !home)
        return r;
    scaled_count_add(&home[feed->event], &rest);
    if (!scattered || (rows->split != AGGR_THREAD && rows->split != AGGR_PROCESS))
        return 0;
    warnings_add(
        family->request->warnings, "unattributed",
        "The row with pid 0 holds what threads born during the session counted before they "
        "had counters of their own, so "
        "their rows are lower bounds. Each gets its share when it exits, if the kernel "
        "reports that.");
    ARRAY_FOREACH (kin, &family->kin) {
        struct aggr_id origin = kin_origin(*kin, feed->cpu);
        struct scaled_count *tallies;

        if (((*kin)->owed || (*kin)->blind) && count_table_find(rows, &origin, &tallies) == 0)
            tallies[feed->event].partial = true;
    }
    return 0;
}

static int family_add_feed(const struct family *family, const struct feed *feed,
                           const struct reading *sheets, struct count_table *rows) {
    struct scaled_count total = {0};
    struct scaled_count placed = {0};

    for (size_t i = 0; i < family->point_count + family->kin.count; i++) {
        struct scaled_count tally = sheet_tally(sheets + i * family->width, &feed->source);

        scaled_count_add(i < family->point_count ? &total : &placed, &tally);
        if (i < family->point_count)
            continue;

        struct aggr_id origin = kin_origin(family->kin.items[i - family->point_count], feed->cpu);
        struct scaled_count *tallies;
        int r = count_table_find(rows, &origin, &tallies);

        if (r < 0)
            return r;
        tally.partial |= family->unsure;
        scaled_count_add(&tallies[feed->event], &tally);
    }
    if (total.value <= placed.value)
        return 0;
    total.value -= placed.value;
    total.raw -= MIN(placed.raw, total.raw);
    total.enabled_ns -= MIN(placed.enabled_ns, total.enabled_ns);
    total.running_ns = total.scaled ? total.running_ns - MIN(placed.running_ns, total.running_ns)
                                    : total.enabled_ns;
    return family_place_rest(family, feed, total, rows);
}

int family_read(struct family *family, struct count_table *rows) {
    LOCK_SCOPE(&family->lock);

    births_catch_up(family);
    warnings_remove(family->request->warnings, "unattributed");

    CLEANUP(freep) struct reading *sheets = family_copy_sheets(family);
    int r = !sheets ? -ENOMEM : family->running ? family_apply_all(family, sheets, EDGE_END) : 0;

    if (r == 0)
        r = sheets_settle(sheets, family->point_count + family->kin.count, family->width,
                          &family->tap);
    ARRAY_FOREACH (feed, &family->tap.feeds)
        r = r ?: family_add_feed(family, feed, sheets, rows);
    return r;
}

void family_save(struct family *family, struct snapshot *out) {
    LOCK_SCOPE(&family->lock);
    struct buffer *bytes = &out->bytes;

    births_catch_up(family);
    buffer_varint(bytes, family->width);
    buffer_varint(bytes, family->point_count);
    buffer_varint(bytes, family->running);
    buffer_varint(bytes, family->unsure);
    buffer_varint(bytes, family->doubtful);
    buffer_append(bytes, family->totals, family->point_count * sheet_bytes(family));
    tap_save(&family->tap, bytes);
    evlist_save(&family->evlist, out);
    buffer_varint(bytes, family->kin.count);
    ARRAY_FOREACH (each, &family->kin) {
        const struct kin *kin = *each;

        buffer_varint(bytes, (uint32_t)kin->tid);
        buffer_varint(bytes, (uint32_t)kin->seen_pid);
        buffer_varint(bytes, (uint32_t)kin->seen_tid);
        buffer_append(bytes, kin->comm, sizeof(kin->comm));
        buffer_varint(bytes, zigzag(kin->point));
        buffer_varint(bytes, kin->owed);
        buffer_varint(bytes, kin->blind);
        buffer_varint(bytes, kin->exited);
        buffer_append(bytes, kin->sums, sheet_bytes(family));
        buffer_varint(bytes, kin->fds != NULL);
        for (size_t i = 0; kin->fds && i < family->width; i++)
            snapshot_put_fd(out, kin->fds[i]);
    }
}

static int kin_restore(struct family *family, struct snapshot_reader *in) {
    struct cursor *bytes = &in->bytes;
    int32_t tid = (int32_t)cursor_varint(bytes);
    struct kin *kin = family_add_kin(family, tid, tid);

    if (!kin)
        return -ENOMEM;
    kin->seen_pid = (int32_t)cursor_varint(bytes);
    kin->seen_tid = (int32_t)cursor_varint(bytes);
    cursor_copy(bytes, kin->comm, sizeof(kin->comm));
    kin->point = (int32_t)unzigzag(cursor_varint(bytes));
    kin->owed = cursor_varint(bytes);
    kin->blind = cursor_varint(bytes);
    kin->exited = cursor_varint(bytes);
    cursor_copy(bytes, kin->sums, sheet_bytes(family));
    if (cursor_varint(bytes)) {
        kin->fds = calloc(family->width, sizeof(*kin->fds));
        if (!kin->fds)
            return -ENOMEM;
        charge_force(&family->fd_charge, family->fd_charge.amount + family->width);
        for (size_t i = 0; i < family->width; i++)
            kin->fds[i] = snapshot_take_fd(in);
    }
    return bytes->failed || kin->point >= (int64_t)family->point_count ? -EBADMSG : 0;
}

int family_restore(const struct count_request *request, struct snapshot_reader *in,
                   struct family **family) {
    CLEANUP(family_freep) struct family *made = family_alloc(request);
    struct cursor *bytes = &in->bytes;

    if (!made)
        return -ENOMEM;
    made->width = (uint32_t)cursor_varint(bytes);
    made->point_count = (uint32_t)cursor_varint(bytes);
    made->running = cursor_varint(bytes);
    made->unsure = cursor_varint(bytes);
    made->doubtful = cursor_varint(bytes);
    if (!made->width || !made->point_count || made->point_count * made->width > bytes->left)
        return -EBADMSG;
    made->totals = calloc(made->point_count, sheet_bytes(made));
    if (!made->totals)
        return -ENOMEM;
    cursor_copy(bytes, made->totals, made->point_count * sheet_bytes(made));

    int r = tap_restore(&made->tap, bytes, request->events->events.count, made->width);

    r = r ?: evlist_restore(&made->evlist, in, request->quotas);

    for (uint64_t left = cursor_varint(bytes); left && r == 0; left--)
        r = kin_restore(made, in);
    /* Nobody was listening for births while the daemon was away. */
    if (r == 0 && made->evlist.points.count) {
        made->doubtful = true;
        r = tap_find_leaders(&made->tap, &made->evlist);
        r = r ?: sideband_init(&made->sideband, NEWS_RINGS_BYTES, request->quotas, NULL);
        r = r ?: births_begin(made);
    }
    if (r == 0)
        *family = TAKE_PTR(made);
    return r;
}
