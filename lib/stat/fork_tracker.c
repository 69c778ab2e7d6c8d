#include "lib/stat/fork_tracker.h"

#include "lib/base/clock.h"
#include "lib/perf/record.h"
#include "lib/target/sideband.h"
#include "lib/target/thread_map.h"

#include <poll.h>
#include <sys/eventfd.h>

#define SIDEBAND_RINGS_BYTES (2 * MIB)
#define READ_RINGS_BYTES (4 * MIB)
#define READ_RING_MAX (256 * KIB)
#define READ_RINGS_MAX 1024
#define PAUSE_NS (100 * NS_PER_US)

/* A FORK, EXIT, COMM or READ record. */
struct task_record {
    uint32_t type;
    struct record_sideband record; /* its `text` is in `comm` */
    char comm[16];
    size_t spec; /* of a READ */
};

struct task_records {
    ARRAY(struct task_record) list;
    struct record_layout layout; /* of the ring being read */
    size_t spec;
    bool lost;
};

static void collect_record(const struct perf_event_header *header, void *context) {
    struct task_records *events = context;
    struct task_record event = {.type = header->type, .spec = events->spec};

    if (event.type != PERF_RECORD_FORK && event.type != PERF_RECORD_EXIT &&
        event.type != PERF_RECORD_COMM && event.type != PERF_RECORD_READ)
        return;
    if (record_decode_sideband(&events->layout, header, &event.record) < 0) {
        events->lost = true;
        return;
    }
    if (event.record.text)
        memcpy(event.comm, event.record.text, strnlen(event.record.text, sizeof(event.comm) - 1));
    event.record.text = NULL;
    /* A READ has no time, and is sorted after the EXIT of its thread, in its ring's order. */
    if (event.type == PERF_RECORD_READ)
        event.record.time = UINT64_MAX / 2 + events->list.count;
    events->lost |= array_push(&events->list, event) < 0;
}

static struct thread_counts *find_thread(const struct per_thread_counts *set, int32_t tid) {
    return table_pointer(table_get(&set->by_tid, (uint32_t)tid));
}

/* After a failure, the caller closes the thread's fds. */
static int open_thread(struct per_thread_counts *set, struct thread_counts *thread) {
    const struct target *target = set->request->target;
    CLEANUP(closep) int stat_fd = proc_open(thread->tid, PROC_STAT);
    CLEANUP(freep) struct event_spec *specs = calloc(set->spec_count, sizeof(*specs));
    CLEANUP(freep) int *fds = calloc(set->spec_count, sizeof(*fds));
    struct proc_stat stat;

    if (stat_fd < 0 || !specs || !fds)
        return stat_fd < 0 ? stat_fd : -ENOMEM;
    for (size_t i = 0; i < set->spec_count; i++) {
        specs[i] = set->evlist.specs.items[set->spec_count + i];
        specs[i].attr.disabled = 0;
        specs[i].attr.enable_on_exec = 0;
    }

    int r = may_access_task(target->creds, thread->tid, target->any_process, NULL);

    if (r < 0)
        return r;
    r = charge_add(&set->fd_charge, set->spec_count, NULL);
    if (r < 0)
        return r;
    thread->fds = TAKE_PTR(fds);
    r = event_specs_open(specs, set->spec_count, thread->tid, -1, thread->fds, NULL);
    if (r < 0)
        return r;
    r = may_access_task(target->creds, thread->tid, target->any_process, NULL);
    if (r < 0)
        return r;
    r = proc_reread_stat(stat_fd, &stat);
    if (r < 0)
        return r;
    memcpy(thread->comm, stat.comm, sizeof(thread->comm));
    return 0;
}

static void process_fork(struct per_thread_counts *set, const struct task_record *event) {
    const struct thread_counts *parent = find_thread(set, event->record.parent.tid);
    struct thread_counts *earlier = find_thread(set, event->record.tid);

    /* The listing after the attach may have found it first. */
    if (earlier && earlier->point < 0 && !earlier->exited)
        return;

    struct thread_counts *thread = thread_counts_add(set, event->record.pid, event->record.tid);

    if (!thread)
        return;
    /* After a loss, the earlier one's PERF_RECORD_READs may never come. */
    if (earlier && earlier->point < 0 && earlier->exit_reads < set->spec_count &&
        !set->records_lost)
        thread->earlier = earlier;
    if (parent)
        memcpy(thread->comm, parent->comm, sizeof(thread->comm));
    thread->pending_exit_read = set->running;
}

/* The kernel has stopped the thread's counters by the time that it reports the exit. */
static void process_exit(struct per_thread_counts *set, struct thread_counts *thread) {
    CLEANUP(freep) struct counter_value *own = calloc(set->spec_count, sizeof(*own));

    if (!own || thread_counts_apply(set, thread, own, COUNT_ADD) < 0)
        return;
    for (size_t i = 0; i < set->spec_count; i++) {
        counter_value_apply(&thread->values[set->spec_count + i], &own[i], COUNT_SUBTRACT);
        if (set->running)
            counter_value_apply(&thread->values[i], &own[i], COUNT_ADD);
    }
    thread->exited = true;
    thread_counts_close(set, thread);
}

static uint64_t unless_negative(uint64_t difference) {
    return (int64_t)difference < 0 ? 0 : difference;
}

static bool *has_exit_read(const struct per_thread_counts *set, struct thread_counts *thread,
                           size_t spec) {
    return (bool *)(thread->values + 2 * set->spec_count) + spec;
}

static void process_read(struct per_thread_counts *set, struct thread_counts *thread,
                         const struct task_record *event) {
    /* A tid can be reused between two looks at the rings. */
    while (thread->earlier && !*has_exit_read(set, thread->earlier, event->spec))
        thread = thread->earlier;
    *has_exit_read(set, thread, event->spec) = true;

    struct counter_value *early = thread->values + set->spec_count;
    const struct counter_value value = {event->record.read.value, event->record.read.enabled_ns,
                                        event->record.read.running_ns};

    counter_value_apply(&early[event->spec], &value, COUNT_ADD);
    if (++thread->exit_reads < set->spec_count || !thread->exited || !thread->pending_exit_read)
        return;
    for (size_t i = 0; i < set->spec_count; i++)
        counter_value_apply(&thread->values[i],
                            &(struct counter_value){unless_negative(early[i].value),
                                                    unless_negative(early[i].enabled_ns),
                                                    unless_negative(early[i].running_ns)},
                            COUNT_ADD);
    thread->pending_exit_read = thread->no_fds = false;
}

static void process_task_record(struct per_thread_counts *set, const struct task_record *event) {
    struct thread_counts *thread = find_thread(set, event->record.tid);

    if (event->type == PERF_RECORD_FORK)
        process_fork(set, event);
    else if (!thread)
        set->records_lost = true;
    else if (event->type == PERF_RECORD_COMM)
        memcpy(thread->comm, event->comm, sizeof(thread->comm));
    else if (thread->point < 0 && event->type == PERF_RECORD_READ)
        process_read(set, thread, event);
    else if (thread->point < 0 && !thread->exited)
        process_exit(set, thread);
}

static int compare_by_time(const void *a, const void *b) {
    uint64_t left = ((const struct task_record *)a)->record.time;
    uint64_t right = ((const struct task_record *)b)->record.time;

    return (left > right) - (left < right);
}

/* Opens counters on the threads from `first` on that are still alive. */
static void open_new_threads(struct per_thread_counts *set, size_t first) {
    for (size_t i = first; i < set->threads.count; i++) {
        struct thread_counts *thread = set->threads.items[i];
        int r = thread->exited ? -ESRCH : open_thread(set, thread);

        if (r < 0)
            thread_counts_close(set, thread);
        if (r == -EDQUOT)
            warnings_add(
                set->request->warnings, "threadsOverQuota",
                "Some new threads have no counters of their own, because the quota 'fds' was "
                "used up; the total is still right. 'kperfctl doctor' shows the limit.");
        /* One that came and went while counting was stopped has missed nothing. */
        thread->no_fds = r < 0 && (r != -ESRCH || thread->pending_exit_read);
    }
}

void fork_tracker_drain(struct fork_tracker *tracker) {
    if (!tracker->read_rings)
        return;

    struct per_thread_counts *set = tracker->set;
    const struct event_spec *specs = set->evlist.specs.items;
    struct task_records events = {.layout = record_layout_of(&specs[0].attr)};
    size_t known = set->threads.count;

    /* READs first: the FORK of any thread whose READ is seen is then sure to be seen too. */
    for (size_t i = 0; i < set->point_count * set->spec_count; i++) {
        events.spec = i % set->spec_count;
        if (tracker->read_rings[i].page &&
            !ring_drain(&tracker->read_rings[i], collect_record, &events))
            events.lost = true;
    }
    events.layout = record_layout_of(&specs[set->evlist.specs.count - 1].attr);
    if (!ring_set_drain(&tracker->sideband, collect_record, &events) || events.lost)
        set->records_lost = true;
    array_sort(&events.list, compare_by_time);
    ARRAY_FOREACH (event, &events.list)
        process_task_record(set, event);
    array_deinit(&events.list);
    open_new_threads(set, known);
}

static void *tracker_thread(void *context) {
    struct fork_tracker *tracker = context;
    size_t count = tracker->sideband.rings.count;
    CLEANUP(freep) struct pollfd *watches = calloc(count + 1, sizeof(*watches));

    if (!watches)
        return NULL;
    for (size_t i = 0; i <= count; i++)
        watches[i] = (struct pollfd){.fd = i < count ? tracker->sideband.rings.items[i].fd
                                                     : tracker->stop_fd,
                                     .events = POLLIN};
    while (poll(watches, count + 1, -1) >= 0 && !watches[count].revents) {
        pthread_mutex_lock(&tracker->set->lock);
        fork_tracker_drain(tracker);
        pthread_mutex_unlock(&tracker->set->lock);
        clock_sleep_ns(PAUSE_NS);
    }
    return NULL;
}

/*
 * An exiting child writes PERF_RECORD_READ from whichever CPU it is on, and a ring is safe for only
 * one writer at a time. The kernel does serialize those of one event, so each event gets its own
 * ring. Without such a ring, a child's early counts stay unattributed.
 */
static void map_read_rings(struct fork_tracker *tracker, size_t point, uint64_t ring_size) {
    const struct per_thread_counts *set = tracker->set;
    const int *fds = set->evlist.points.items[point].fds;

    for (size_t i = 0; i < set->spec_count; i++)
        if (fds[i] < 0 || ring_init(&tracker->read_rings[point * set->spec_count + i], fds[i],
                                    ring_size, set->request->quotas->ring_bytes, NULL) < 0)
            return;
}

/* Finds the children that were forked before there was a ring for their PERF_RECORD_FORK. */
static int add_early_children(struct per_thread_counts *set) {
    const struct target *target = set->request->target;
    CLEANUP(thread_map_deinit) struct thread_map thread_map = {0};
    size_t known = set->threads.count;
    int r = thread_map_take(&thread_map, target);

    if (r < 0)
        return r;
    ARRAY_FOREACH (thread, &thread_map.threads)
        if (!find_thread(set, thread->tid) &&
            may_access_task(target->creds, thread->tid, target->any_process, NULL) == 0)
            thread_counts_add(set, thread->pid, thread->tid);
    open_new_threads(set, known);
    return 0;
}

int fork_tracker_init(struct fork_tracker *tracker, struct per_thread_counts *set,
                      struct error *error) {
    *tracker = (struct fork_tracker){.set = set,
                                     .stop_fd = -1,
                                     .thread_charge.quota = set->request->quotas->threads,
                                     .fd_charge.quota = set->request->quotas->fds};
    charge_force(&tracker->fd_charge, 1);

    int r = charge_set(&tracker->thread_charge, 1, error);

    return r < 0 ? r
                 : sideband_init(&tracker->sideband, SIDEBAND_RINGS_BYTES, set->request->quotas,
                                 error);
}

int fork_tracker_start(struct fork_tracker *tracker) {
    struct per_thread_counts *set = tracker->set;
    size_t count = set->point_count * set->spec_count;
    uint64_t ring_size = ring_size_for(MIN(READ_RINGS_BYTES / count / 2, READ_RING_MAX));
    uint64_t room = quota_room(set->request->quotas->ring_bytes) / 4;
    uint64_t most = MIN(room / MAX(ring_size, RING_CHARGE_MIN), READ_RINGS_MAX);

    tracker->read_rings = calloc(count, sizeof(*tracker->read_rings));
    if (!tracker->read_rings)
        return -ENOMEM;
    for (size_t i = 0; i < set->point_count && (i + 1) * set->spec_count <= most; i++)
        map_read_rings(tracker, i, ring_size);
    ARRAY_FOREACH (point, &set->evlist.points)
        for (size_t i = 2 * set->spec_count; i < set->evlist.specs.count; i++)
            if (ring_set_redirect(&tracker->sideband, point->fds[i],
                                  set->evlist.specs.items[i].cpu) < 0)
                set->records_lost = true;

    /* After an incomplete attach, a thread in the listing may have inherited nothing. */
    int r = set->attach_incomplete || set->running ? 0 : add_early_children(set);

    if (r < 0)
        return r;
    tracker->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (tracker->stop_fd < 0)
        return negative_errno();
    return thread_start(&tracker->thread, "kperfd-forks", tracker_thread, tracker);
}

void fork_tracker_deinit(struct fork_tracker *tracker) {
    if (!tracker->set)
        return;
    if (tracker->stop_fd >= 0)
        eventfd_write(tracker->stop_fd, 1);
    thread_join(&tracker->thread);
    charge_deinit(&tracker->thread_charge);
    closep(&tracker->stop_fd);
    charge_deinit(&tracker->fd_charge);
    for (size_t i = 0;
         tracker->read_rings && i < tracker->set->point_count * tracker->set->spec_count; i++)
        ring_deinit(&tracker->read_rings[i]);
    free(TAKE_PTR(tracker->read_rings));
    ring_set_deinit(&tracker->sideband);
}
