/* Follows the births and exits of a family's threads. */
#include "lib/base/clock.h"
#include "lib/stat/kin.h"
#include "lib/target/attach_point.h"
#include "lib/target/thread_map.h"

#include <poll.h>
#include <sys/eventfd.h>

#define REPORT_RINGS_BYTES (4 * MIB)
#define REPORT_RING_MAX (256 * KIB)
#define REPORT_RINGS_MAX 1024
#define NAP_NS (100 * NS_PER_US)

struct gathering {
    ARRAY(struct news) list;
    size_t spec;
    bool failed;
};

static void gather(const struct perf_event_header *header, void *context) {
    struct gathering *gathering = context;
    struct cursor in = cursor_over(header + 1, header->size - sizeof(*header));
    struct news news = {.type = header->type, .spec = gathering->spec};
    int32_t ids[4] = {0};

    switch (header->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        cursor_copy(&in, ids, 4 * sizeof(*ids));
        cursor_copy(&in, &news.time, sizeof(news.time));
        news.tid = ids[2];
        news.parent = ids[3];
        break;
    case PERF_RECORD_COMM:
        cursor_copy(&in, ids, 2 * sizeof(*ids));
        cursor_copy(&in, news.comm, MIN(in.left - sizeof(news.time), sizeof(news.comm)));
        cursor_copy(&in, &news.time, sizeof(news.time));
        news.comm[sizeof(news.comm) - 1] = 0;
        news.tid = ids[1];
        break;
    case PERF_RECORD_READ:
        cursor_copy(&in, ids, 2 * sizeof(*ids));
        cursor_copy(&in, &news.reading, sizeof(news.reading));
        news.time = UINT64_MAX;
        news.tid = ids[1];
        break;
    default:
        return;
    }
    news.pid = ids[0];
    gathering->failed |= in.failed || array_push(&gathering->list, news) < 0;
}

static struct kin *family_find(const struct family *family, int32_t tid) {
    return table_pointer(table_get(&family->by_tid, (uint32_t)tid));
}

static int kin_open(struct family *family, struct kin *kin) {
    const struct target *target = family->request->target;
    CLEANUP(closep) int stat_fd = proc_open(kin->tid, PROC_STAT);
    CLEANUP(freep) struct event_spec *specs = calloc(family->width, sizeof(*specs));
    CLEANUP(freep) int *fds = calloc(family->width, sizeof(*fds));
    struct proc_stat stat;

    if (stat_fd < 0 || !specs || !fds)
        return stat_fd < 0 ? stat_fd : -ENOMEM;
    for (size_t i = 0; i < family->width; i++) {
        specs[i] = family->evlist.specs.items[family->width + i];
        specs[i].attr.disabled = 0;
        specs[i].attr.enable_on_exec = 0;
    }

    int r = may_access_task(target->creds, kin->tid, target->any_process, NULL);

    r = r ?: charge_add(&family->fd_charge, family->width, NULL);

    if (r < 0)
        return r;
    kin->fds = TAKE_PTR(fds);
    r = event_specs_open(specs, family->width, kin->tid, -1, kin->fds, NULL);
    r = r ?: may_access_task(target->creds, kin->tid, target->any_process, NULL);
    r = r ?: proc_reread_stat(stat_fd, &stat);
    if (r < 0)
        kin_close(family, kin);
    else
        memcpy(kin->comm, stat.comm, sizeof(kin->comm));
    return r;
}

static void family_hear_birth(struct family *family, const struct news *news) {
    const struct kin *parent = family_find(family, news->parent);
    struct kin *kin = family_find(family, news->tid);

    /* The listing after the attach may have found it first. */
    if (kin && kin->point < 0 && !kin->exited)
        return;
    kin = family_add_kin(family, news->pid, news->tid);
    if (!kin)
        return;
    if (parent)
        memcpy(kin->comm, parent->comm, sizeof(kin->comm));
    kin->owed = family->running;
}

/* The kernel has stopped the thread's counters by the time that it reports the exit. */
static void kin_retire(struct family *family, struct kin *kin) {
    CLEANUP(freep) struct reading *own = calloc(family->width, sizeof(*own));

    if (!own || kin_apply(family, kin, own, EDGE_END) < 0)
        return;
    for (size_t i = 0; i < family->width; i++) {
        reading_apply(&kin->sums[family->width + i], &own[i], EDGE_BEGIN);
        if (family->running)
            reading_apply(&kin->sums[i], &own[i], EDGE_END);
    }
    kin->exited = true;
    kin_close(family, kin);
}

static uint64_t unless_negative(uint64_t difference) {
    return (int64_t)difference < 0 ? 0 : difference;
}

static void kin_take_report(struct family *family, struct kin *kin, const struct news *news) {
    struct reading *debts = kin->sums + family->width;

    reading_apply(&debts[news->spec], &news->reading, EDGE_END);
    if (++kin->reports < family->width || !kin->exited || !kin->owed)
        return;
    for (size_t i = 0; i < family->width; i++)
        reading_apply(&kin->sums[i],
                      &(struct reading){unless_negative(debts[i].value),
                                        unless_negative(debts[i].enabled_ns),
                                        unless_negative(debts[i].running_ns)},
                      EDGE_END);
    kin->owed = kin->blind = false;
}

static void family_hear(struct family *family, const struct news *news) {
    struct kin *kin = family_find(family, news->tid);

    if (news->type == PERF_RECORD_FORK)
        family_hear_birth(family, news);
    else if (!kin)
        family->doubtful = true;
    else if (news->type == PERF_RECORD_COMM)
        memcpy(kin->comm, news->comm, sizeof(kin->comm));
    else if (kin->point < 0 && news->type == PERF_RECORD_READ)
        kin_take_report(family, kin, news);
    else if (kin->point < 0 && !kin->exited)
        kin_retire(family, kin);
}

static int compare_news(const void *a, const void *b) {
    uint64_t left = ((const struct news *)a)->time;
    uint64_t right = ((const struct news *)b)->time;

    return (left > right) - (left < right);
}

/* Gives probes to the threads from `first` on that are still alive. */
static void family_equip(struct family *family, size_t first) {
    for (size_t i = first; i < family->kin.count; i++) {
        struct kin *kin = family->kin.items[i];

        int r = kin->exited ? -ESRCH : kin_open(family, kin);

        /* One that came and went while the family was stopped has missed nothing. */
        kin->blind = r < 0 && (r != -ESRCH || kin->owed);
    }
}

void births_catch_up(struct family *family) {
    struct gathering gathering = {0};
    size_t known = family->kin.count;

    if (!family->reports)
        return;
    /* Exits first: the birth of any thread whose exit is seen is then sure to be seen too. */
    for (size_t i = 0; i < family->point_count * family->width; i++) {
        gathering.spec = i % family->width;
        if (family->reports[i].page)
            gathering.failed |= !ring_drain(&family->reports[i], gather, &gathering);
    }
    gathering.failed |= !ring_set_drain(&family->sideband, gather, &gathering);
    family->doubtful |= gathering.failed;
    array_sort(&gathering.list, compare_news);
    ARRAY_FOREACH (news, &gathering.list)
        family_hear(family, news);
    array_deinit(&gathering.list);
    family_equip(family, known);
}

static void *births_follow(void *context) {
    struct family *family = context;
    size_t count = family->sideband.rings.count;
    CLEANUP(freep) struct pollfd *watches = calloc(count + 1, sizeof(*watches));

    if (!watches)
        return NULL;
    for (size_t i = 0; i <= count; i++)
        watches[i] =
            (struct pollfd){.fd = i < count ? family->sideband.rings.items[i].fd : family->stop_fd,
                            .events = POLLIN};
    while (poll(watches, count + 1, -1) >= 0 && !watches[count].revents) {
        pthread_mutex_lock(&family->lock);
        births_catch_up(family);
        pthread_mutex_unlock(&family->lock);
        clock_sleep_ns(NAP_NS);
    }
    return NULL;
}

/*
 * An exiting thread writes its reports from whichever CPU it is on, and a ring is safe for only one
 * writer at a time. The kernel does serialize those of one event, so each event gets its own ring.
 * Where there is no room for them, the site's heirs are never paid what they are owed.
 */
static void births_map_reports(struct family *family, size_t point, uint64_t ring_size) {
    const int *fds = family->evlist.points.items[point].fds;

    for (size_t i = 0; i < family->width; i++)
        if (fds[i] < 0 || ring_init(&family->reports[point * family->width + i], fds[i], ring_size,
                                    family->request->quotas->ring_bytes, NULL) < 0)
            return;
}

static void births_join_news(struct family *family, const struct attach_point *point) {
    for (size_t i = 2 * family->width; i < family->evlist.specs.count; i++)
        family->doubtful |= ring_set_redirect(&family->sideband, point->fds[i],
                                              family->evlist.specs.items[i].cpu) < 0;
}

/* Finds the heirs that were born before there was anywhere to report it. */
static int births_look_back(struct family *family) {
    const struct target *target = family->request->target;
    CLEANUP(thread_map_deinit) struct thread_map thread_map = {.target = target};
    size_t known = family->kin.count;
    int r = thread_map_take(&thread_map);

    ARRAY_FOREACH (thread, &thread_map.threads)
        if (!family_find(family, thread->tid) &&
            may_access_task(target->creds, thread->tid, target->any_process, NULL) == 0)
            family_add_kin(family, thread->pid, thread->tid);
    family_equip(family, known);
    return r;
}

int births_begin(struct family *family) {
    size_t count = family->point_count * family->width;
    uint64_t ring_size = ring_size_for(MIN(REPORT_RINGS_BYTES / count / 2, REPORT_RING_MAX));
    uint64_t room = quota_room(family->request->quotas->ring_bytes) / 4;
    uint64_t most = MIN(room / MAX(ring_size, RING_CHARGE_MIN), REPORT_RINGS_MAX);
    int r = 0;

    family->reports = calloc(count, sizeof(*family->reports));
    if (!family->reports)
        return -ENOMEM;
    for (size_t i = 0; i < family->point_count && (i + 1) * family->width <= most; i++)
        births_map_reports(family, i, ring_size);
    ARRAY_FOREACH (point, &family->evlist.points)
        births_join_news(family, point);
    /* Without assurance, a thread in the listing may have inherited nothing. */
    if (!family->unsure && !family->running)
        r = births_look_back(family);
    if (r < 0)
        return r;
    family->stop_fd = eventfd(0, EFD_CLOEXEC);
    return family->stop_fd < 0
               ? negative_errno()
               : thread_start(&family->thread, "kperfd-births", births_follow, family);
}

void births_end(struct family *family) {
    if (family->stop_fd >= 0)
        eventfd_write(family->stop_fd, 1);
    thread_join(&family->thread);
    closep(&family->stop_fd);
    for (size_t i = 0; family->reports && i < family->point_count * family->width; i++)
        ring_deinit(&family->reports[i]);
    free(TAKE_PTR(family->reports));
    ring_set_deinit(&family->sideband);
}
