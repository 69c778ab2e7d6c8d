/*
 * Counters that their own thread reads. The daemon opens one group and sends copies of its fds;
 * after that it is needed only to close the session. The group always counts, so a region is the
 * difference of two readings.
 */
#include "client/libkperf-client/internal.h"
#include "client/libkperf-client/perf_page.h"
#include "lib/base/scale.h"

#include <pthread.h>
#include <sys/mman.h>

/* The kernel's read format for a group. */
struct group_reading {
    uint64_t count;
    uint64_t enabled_ns;
    uint64_t running_ns;
    uint64_t values[PROTO_FDS_MAX];
};

struct kperf_self {
    struct kperf *client;
    const struct kperf_session_info *info; /* in `arena` */
    struct arena arena;
    struct received_fds fds;
    /* On a page that a fork clears. A child has the fds, but of another thread, and no `pages`. */
    bool *is_original;
    pthread_t thread;
    struct perf_event_mmap_page *pages[PROTO_FDS_MAX];
    size_t page_count; /* that of the fds, or 0 if the registers cannot be read */
    bool used_registers;
    struct group_reading opened, begun;
    struct kperf_count *rows;
    struct kperf_counts counts;
};

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void self_unmap_pages(struct kperf_self *self) {
    while (self->page_count)
        munmap(self->pages[--self->page_count], page_size());
}

void kperf_self_close(struct kperf_self *self) {
    if (!self)
        return;
    if (self->is_original && *self->is_original) {
        self_unmap_pages(self);
        /* If the daemon has gone, so has the session. */
        self->client->keep_error = true;
        if (self->info)
            client_command(self->client, METHOD_CLOSE, &(struct session_request){self->info->id});
        self->client->keep_error = false;
    }
    if (self->is_original)
        munmap(self->is_original, page_size());
    while (self->fds.count)
        close(self->fds.items[--self->fds.count]);
    arena_deinit(&self->arena);
    free(self);
}

DEFINE_CLEANUP(struct kperf_self, kperf_self_close)

static int self_watch_for_fork(struct kperf_self *self) {
    void *page =
        mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (page == MAP_FAILED)
        return negative_errno();
    self->is_original = page;
    *self->is_original = true;
    return madvise(page, page_size(), MADV_WIPEONFORK) < 0 ? negative_errno() : 0;
}

/* One event without a register, such as a software one, makes a system call needed anyway. */
static void self_map_pages(struct kperf_self *self) {
    while (HAVE_COUNTER_REGISTERS && self->page_count < self->fds.count) {
        struct perf_event_mmap_page *page =
            mmap(NULL, page_size(), PROT_READ, MAP_SHARED, self->fds.items[self->page_count], 0);

        if (page != MAP_FAILED)
            self->pages[self->page_count++] = page;
        if (page == MAP_FAILED || !page->cap_user_rdpmc) {
            self_unmap_pages(self);
            return;
        }
    }
}

static int self_prepare_rows(struct kperf_self *self) {
    const struct kperf_session_info *info = self->info;
    const struct kperf_count **list = arena_alloc(&self->arena, info->event_count, sizeof(void *));

    self->rows = arena_alloc(&self->arena, info->event_count, sizeof(*self->rows));
    if (!list || !self->rows)
        return -ENOMEM;
    for (uint32_t i = 0; i < info->event_count; i++) {
        self->rows[i] = (struct kperf_count){
            .event = info->events[i]->name,
            .event_index = i,
            .cpu = -1,
            .core = -1,
            .numa = -1,
            .socket = -1,
            .pid = getpid(),
            .tid = gettid(),
        };
        list[i] = &self->rows[i];
    }
    self->counts = (struct kperf_counts){
        .counts = list,
        .count = info->event_count,
        .per = KPERF_PER_THREAD,
        .state = KPERF_STATE_RUNNING,
        .warnings = info->warnings,
        .warning_count = info->warning_count,
    };
    return 0;
}

static bool self_read_registers(const struct kperf_self *self, struct group_reading *reading) {
    struct page_reading one = {0};

    for (size_t i = 0; i < self->page_count; i++) {
        if (!perf_page_read(self->pages[i], &one))
            return false;
        reading->values[i] = one.value;
        if (i == 0) {
            reading->enabled_ns = one.enabled_ns;
            reading->running_ns = one.running_ns;
        }
    }
    return true;
}

static int self_take_reading(struct kperf_self *self, struct group_reading *reading) {
    size_t size = offsetof(struct group_reading, values) + self->fds.count * sizeof(uint64_t);

    if (UNLIKELY(!*self->is_original))
        return client_fail(self->client, FAILURE_FORKED, -ECHILD,
                           "These counters are of a thread of the parent process.");
    self->used_registers = self->page_count && pthread_equal(self->thread, pthread_self()) &&
                           self_read_registers(self, reading);
    if (self->used_registers)
        return 0;

    ssize_t got = read(self->fds.items[0], reading, size);

    if (UNLIKELY(got != (ssize_t)size))
        return client_fail(self->client, FAILURE_COUNTERS_LOST, -EBADFD,
                           "The counters can no longer be read: their thread has exited, their fds "
                           "were closed, or a pinned event lost its counter.");
    return 0;
}

/* The times of the two ways of reading may differ a little; the time that was missed does not. */
static void self_subtract(struct kperf_self *self, const struct group_reading *now,
                          const struct group_reading *before) {
    int64_t missed =
        (int64_t)((now->enabled_ns - now->running_ns) - (before->enabled_ns - before->running_ns));
    uint64_t running_ns = now->running_ns - MIN(now->running_ns, before->running_ns);
    uint64_t enabled_ns = running_ns + (uint64_t)MAX(missed, 0);
    enum kperf_status status = missed <= 0  ? KPERF_STATUS_EXACT
                               : running_ns ? KPERF_STATUS_SCALED
                                            : KPERF_STATUS_NOT_COUNTED;

    for (size_t i = 0; i < self->fds.count; i++) {
        struct kperf_count *row = &self->rows[i];

        row->status = status;
        row->value = row->raw = now->values[i] - before->values[i];
        row->enabled_ns = enabled_ns;
        row->running_ns = running_ns;
        if (UNLIKELY(status != KPERF_STATUS_EXACT))
            row->value = running_ns ? scale_count(row->raw, enabled_ns, running_ns) : 0;
    }
    self->counts.elapsed_ns = enabled_ns;
}

static int self_count_since(struct kperf_self *self, const struct group_reading *before,
                            const struct kperf_counts **counts) {
    struct group_reading now;
    int r = self_take_reading(self, &now);

    if (r < 0)
        return r;
    self_subtract(self, &now, before);
    *counts = &self->counts;
    return 0;
}

static int self_open_session(struct kperf_self *self, const char *events) {
    struct open_request request = {.events = {&events, 1}, .tids = {&(int32_t){gettid()}, 1}};
    struct session_reply reply = {0};
    int r = client_call(self->client, &request,
                        &(struct call_reply){.method = METHOD_OPEN_SELF,
                                             .arena = &self->arena,
                                             .result = &reply,
                                             .fds = &self->fds});

    if (r < 0)
        return r;
    self->info = reply.session;
    if (self->fds.truncated)
        return client_fail_errno(self->client, -EMFILE);
    if (!self->fds.count || self->fds.count != self->info->event_count)
        return client_fail_errno(self->client, -EBADMSG);
    return 0;
}

int kperf_self_open(struct kperf *client, const char *events, struct kperf_self **self) {
    if (!events)
        return client_fail(client, FAILURE_ARGUMENT, -EINVAL, "There are no events to count.");

    CLEANUP(kperf_self_closep) struct kperf_self *made = calloc(1, sizeof(*made));

    if (!made)
        return client_fail_errno(client, -ENOMEM);
    made->client = client;
    made->thread = pthread_self();

    int r = self_watch_for_fork(made);

    if (r < 0)
        return client_fail_errno(client, r);
    r = self_open_session(made, events);
    if (r < 0)
        return r;
    if (self_prepare_rows(made) < 0)
        return client_fail_errno(client, -ENOMEM);
    self_map_pages(made);
    r = self_take_reading(made, &made->opened);
    if (r < 0)
        return r;
    made->begun = made->opened;
    *self = TAKE_PTR(made);
    return 0;
}

const struct kperf_session_info *kperf_self_info(const struct kperf_self *self) {
    return self->info;
}

int kperf_self_read(struct kperf_self *self, const struct kperf_counts **counts) {
    return self_count_since(self, &self->opened, counts);
}

int kperf_self_begin(struct kperf_self *self) {
    return self_take_reading(self, &self->begun);
}

int kperf_self_end(struct kperf_self *self, const struct kperf_counts **counts) {
    return self_count_since(self, &self->begun, counts);
}

int kperf_self_used_registers(const struct kperf_self *self) {
    return self->used_registers;
}
