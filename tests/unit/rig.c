#include "tests/unit/rig.h"

#include "lib/base/clock.h"
#include "lib/base/compat.h"
#include "lib/event/pmu.h"
#include "lib/perf/spe_clock.h"
#include "lib/profile/batch_decoder.h"
#include "proto/samples_reply.h"
#include "proto/varlink.h"
#include "tests/unit/fake_resolver.h"
#include "tests/unit/tree.h"

#include <check.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct rig rig;

static const char *sysfs;
static struct buffer lines_read;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(pmus_init) __real_pmus_init, __wrap_pmus_init;
__typeof__(ring_init) __real_ring_init, __wrap_ring_init;
__typeof__(ring_add_aux) __real_ring_add_aux, __wrap_ring_add_aux;
__typeof__(poll) __real_poll, __wrap_poll;
__typeof__(spe_clock_now) __wrap_spe_clock_now;
int __wrap_ioctl(int fd, unsigned long request, void *argument);

struct spe_clock __wrap_spe_clock_now(void) {
    return (struct spe_clock){.ticks = 0, .ns = 0, .hertz = NS_PER_S / RIG_TICK_NS};
}

int __wrap_pmus_init(struct pmus *pmus, const char *ignored) {
    return __real_pmus_init(pmus, sysfs);
}

int __wrap_ring_init(struct ring *ring, int fd, uint64_t size, struct quota *quota,
                     struct error *error) {
    int r = ftruncate(fd, GIB) < 0 ? -errno : __real_ring_init(ring, fd, size, quota, error);

    return r < 0 ? r : array_push(&rig.rings, *ring);
}

int __wrap_ring_add_aux(struct ring *ring, int fd, uint64_t size, struct error *error) {
    int r = __real_ring_add_aux(ring, fd, size, error);

    rig.rings.items[rig.rings.count - 1] = *ring;
    return r;
}

/* A memfd is always readable, so the rings are looked at every millisecond instead. */
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout) {
    return __real_poll(fds, 1, MIN(timeout, 1));
}

static uint64_t fd_identity(int fd) {
    struct stat status;

    return fstat(fd, &status) < 0 ? 0 : status.st_ino;
}

int __wrap_ioctl(int fd, unsigned long request, void *argument) {
    if (request == PERF_EVENT_IOC_SET_OUTPUT &&
        fd_identity(fd) == fd_identity((int)(intptr_t)argument)) {
        errno = EINVAL;
        return -1;
    }
    if (request == PERF_EVENT_IOC_ID)
        *(uint64_t *)argument = fd_identity(fd);
    ARRAY_FOREACH (event, &rig.events)
        if (request == PERF_EVENT_IOC_ENABLE && event->id == fd_identity(fd))
            event->enables++;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* As exclusive_event_init and exclusive_event_installable. A pid of 0 is the daemon's own task. */
static bool exclusive_pmu_is_busy(const struct perf_request *request) {
    ARRAY_FOREACH (event, &rig.events) {
        const struct perf_request *other = &event->request;

        if (rig.exclusive_type && request->attr.type == rig.exclusive_type &&
            other->attr.type == rig.exclusive_type &&
            ((request->pid < 0) != (other->pid < 0) ||
             (request->pid == other->pid && request->cpu == other->cpu)))
            return true;
    }
    return false;
}

int privileged_perf_open(struct perf_request *requests, size_t count, int cgroup_fd) {
    for (struct perf_request *request = requests; request < requests + count; request++) {
        request->result = exclusive_pmu_is_busy(request)
                              ? -EBUSY
                              : privileged_perf_try(&request->attr, true, request->cpu, -1)
                                    ?: memfd_create("event", MFD_CLOEXEC);
        if (request->result >= 0 && (request->pid || request->attr.type == rig.exclusive_type) &&
            array_push(&rig.events, (struct rig_event){*request, dup(request->result),
                                                       fd_identity(request->result), 0}) < 0)
            return -ENOMEM;
    }
    return 0;
}

int privileged_perf_try(const struct perf_event_attr *attr, bool on_task, int cpu, int cgroup_fd) {
    if (rig.lacks_format_lost && attr->read_format & PERF_FORMAT_LOST)
        return -EINVAL;
    if (attr->precise_ip > (rig.has_ibs ? 2 : rig.max_precise))
        return -EOPNOTSUPP;
    /* PERF_PMU_CAP_NO_EXCLUDE */
    if (attr->precise_ip && rig.has_ibs &&
        (attr->exclude_user || attr->exclude_kernel || attr->exclude_hv || attr->exclude_guest))
        return -EINVAL;
    return rig.lacks_pmu && attr->type == PERF_TYPE_HARDWARE ? -ENOENT : 0;
}

int privileged_perf_filter(int fd, const char *filter) {
    return -EINVAL;
}

int privileged_proc_open(int32_t tid, enum proc_file file) {
    return -ESRCH;
}

int event_describe(const struct event *event, struct kperf_event_info *info, struct arena *arena) {
    info->name = event->name;
    return 0;
}

static void count_wake(struct session_ctx *ctx) {
    rig.wakes++;
}

void rig_init(unsigned rights) {
    struct quota *quotas = rig.quotas;

    sysfs = tree_new();
    rig.cpus = rig.cpus ?: 2;
    tree_add_cpus(1, 1, rig.cpus, 1);
    for (size_t i = 0; i < QUOTA_COUNT; i++)
        quotas[i] = (struct quota){.label = quota_label((enum quota_kind)i, false), .limit = GIB};
    rig.engine =
        (struct quotas){&quotas[QUOTA_FDS], &quotas[QUOTA_RING_BYTES], &quotas[QUOTA_STORED_BYTES],
                        &quotas[QUOTA_SAMPLE_RATE], &quotas[QUOTA_THREADS]};
    rig.ctx = (struct session_ctx){
        .quotas = &rig.engine,
        .access.held = rights,
        .target = {.kind = TARGET_SYSTEM, .cpus_given = true, .any_process = true},
        .warnings = WARNINGS_INIT,
        .wake = count_wake,
    };
    ck_assert_int_eq(topology_init(&rig.ctx.topology, sysfs), 0);
    rig.ctx.target.cpus = rig.ctx.topology.present;
}

enum error_kind rig_open(const char *events, struct open_request request) {
    request.kind = request.kind ?: KPERF_KIND_SAMPLING;
    event_list_deinit(&rig.ctx.events);
    rig.ctx.events = (struct event_list){0};
    rig.error = (struct error){0};
    if (events)
        ck_assert_int_eq(event_list_parse(&rig.ctx.events, events, sysfs, 0, NULL), 0);
    if (events && rig.has_ibs)
        ck_assert_int_eq(access_check_events(&rig.ctx.access, &rig.ctx.events, true, NULL,
                                             &rig.ctx.warnings, NULL),
                         0);
    if (sampling_ops.open(&rig.ctx, &request, &rig.session, &rig.error) < 0)
        return rig.error.kind;
    ck_assert_int_eq(sampling_ops.start(rig.session, NULL), 0);
    rig.time = clock_now_ns();
    return ERROR_NONE;
}

void rig_close(void) {
    if (rig.session)
        sampling_ops.close(TAKE_PTR(rig.session));
    ck_assert_int_eq(fake_dsos, 0);
    for (size_t i = 0; i < QUOTA_COUNT; i++)
        ck_assert_msg(!rig.quotas[i].own.used, "quota %zu is still charged", i);
}

struct rig_event *rig_spec(size_t n) {
    ARRAY_FOREACH (event, &rig.events)
        if (event->enables && event->request.cpu == 0 && event->request.attr.sample_period && !n--)
            return event;
    ck_abort_msg("there is no such event");
    return NULL;
}

void rig_set_reading(const struct rig_event *event, uint64_t count, uint64_t running_ns,
                     uint64_t lost) {
    uint64_t reading[] = {count, running_ns, lost};
    size_t size = event->request.attr.read_format & PERF_FORMAT_LOST ? 24 : 16;

    /* Each read() takes the next reading. */
    for (off_t i = 0, at = lseek(event->fd, 0, SEEK_CUR); i < 100; i++)
        ck_assert_int_eq(pwrite(event->fd, reading, size, at + i * (off_t)size), (ssize_t)size);
}

void rig_set_lost(size_t n, uint64_t lost) {
    rig_set_reading(rig_spec(n), 0, 0, lost);
}

struct record_words {
    uint64_t items[RING_RECORD_MAX / 8];
    size_t count;
};

static void put(struct record_words *words, uint64_t word) {
    words->items[words->count++] = word;
}

static void put_bytes(struct record_words *words, const void *bytes, size_t size) {
    words->items[words->count + size / 8] = 0;
    if (size)
        memcpy(words->items + words->count, bytes, size);
    words->count += (size + 7) / 8;
}

static uint64_t pair(int32_t low, int32_t high) {
    return (uint32_t)low | (uint64_t)(uint32_t)high << 32;
}

static void write_waiting(size_t ring, uint32_t type, uint16_t misc,
                          const struct record_words *words) {
    while (!fake_ring_record(&rig.rings.items[rig.rings.count - 2 * (size_t)rig.cpus + ring], type,
                             misc, words->items, words->count))
        clock_sleep_ns(NS_PER_MS);
}

static void write_sideband(size_t ring, int32_t pid, uint32_t type, uint16_t misc,
                           const uint64_t *body, size_t count, const char *text) {
    static struct record_words words;

    words.count = 0;
    put_bytes(&words, body, 8 * count);
    if (text)
        put_bytes(&words, text, strlen(text) + 1);
    put(&words, pair(pid, pid));
    put(&words, ++rig.time);
    if (rig_spec(0)->request.attr.sample_type & PERF_SAMPLE_IDENTIFIER)
        put(&words, 0);
    write_waiting(ring, type, misc, &words);
}

void rig_record(int cpu, int32_t pid, uint32_t type, uint16_t misc, const uint64_t *words,
                size_t count) {
    write_sideband((size_t)cpu, pid, type, misc, words, count, NULL);
}

void rig_map(int cpu, int32_t pid, uint64_t start, uint64_t end, const char *path) {
    uint64_t body[] = {pair(pid, pid), start, end - start, 0, 0, 1, 0, 0};

    write_sideband((size_t)rig.cpus + (size_t)cpu, pid, PERF_RECORD_MMAP2, rig.map_misc, body,
                   COUNT_OF(body), path);
}

void rig_exec(int cpu, int32_t pid, const char *comm) {
    write_sideband((size_t)rig.cpus + (size_t)cpu, pid, PERF_RECORD_COMM,
                   PERF_RECORD_MISC_COMM_EXEC, (uint64_t[]){pair(pid, pid)}, 1, comm);
}

void rig_fork(int cpu, int32_t parent, int32_t child) {
    uint64_t body[] = {pair(child, parent), pair(child, parent), 0};

    write_sideband((size_t)rig.cpus + (size_t)cpu, parent, PERF_RECORD_FORK, 0, body,
                   COUNT_OF(body), NULL);
}

static void put_chain(struct record_words *words, const struct rig_sample *sample) {
    uint64_t *length = &words->items[words->count++];

    if (sample->kernel_ip)
        put_bytes(words, (uint64_t[]){PERF_CONTEXT_KERNEL, sample->kernel_ip, RIG_KERNEL_TEXT + 9},
                  24);
    put(words, PERF_CONTEXT_USER);
    for (size_t i = 0; i < COUNT_OF(sample->user) && sample->user[i]; i++)
        put(words, sample->user[i]);
    *length = (uint64_t)(words->items + words->count - length - 1);
}

static void put_stack(struct record_words *words, const struct rig_sample *sample) {
    size_t size = sizeof(sample->user) - 8 + sample->stack_padding;

    put_bytes(words, (uint64_t[]){PERF_SAMPLE_REGS_ABI_64, sample->user[0], size}, 24);
    put_bytes(words, sample->user + 1, sizeof(sample->user) - 8);
    words->count += sample->stack_padding / 8;
    put(words, size);
}

bool rig_write_sample(const struct rig_sample *sample, bool try) {
    static struct record_words words;
    const struct rig_event *spec = rig_spec(sample->spec);
    uint64_t type = spec->request.attr.sample_type;

    words.count = 0;
    if (type & PERF_SAMPLE_IDENTIFIER)
        put(&words, spec->id);
    if (type & PERF_SAMPLE_IP)
        put(&words, sample->precise_ip ?: sample->kernel_ip ?: sample->user[0]);
    put(&words, pair(sample->pid, sample->pid));
    put(&words, ++rig.time);
    if (type & PERF_SAMPLE_PERIOD)
        put(&words, 1000);
    if (type & PERF_SAMPLE_CALLCHAIN)
        put_chain(&words, sample);
    if (type & PERF_SAMPLE_BRANCH_STACK) {
        put(&words, sample->branch_count);
        put_bytes(&words, sample->branches, sample->branch_count * sizeof(*sample->branches));
    }
    if (type & PERF_SAMPLE_STACK_USER)
        put_stack(&words, sample);
    if (try)
        return fake_ring_record(&rig.rings.items[sample->cpu], PERF_RECORD_SAMPLE, sample->misc,
                                words.items, words.count);
    write_waiting((size_t)sample->cpu, PERF_RECORD_SAMPLE, sample->misc, &words);
    return true;
}

static uint64_t decode_batch(struct batch_decoder *batch_decoder, struct buffer *message,
                             void (*see)(const struct kperf_sample *sample)) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    const struct kperf_sample *sample;
    struct batch_envelope envelope;
    struct varlink_reply reply;
    struct decoder *decoder;
    uint64_t count = 0;
    int r;

    ck_assert_int_eq(decoder_new(&decoder), 0);
    ck_assert_int_eq(varlink_decode_reply(decoder, (char *)message->data, message->size - 1,
                                          METHOD_READ_SAMPLES, &arena, &envelope, &reply),
                     0);
    ck_assert_int_eq(batch_decoder_load(batch_decoder, envelope.generation, reply.packed), 0);
    for (; (r = batch_decoder_next(batch_decoder, &sample)) > 0; count += sample->count)
        if (see)
            see(sample);
    ck_assert_int_eq(r, 0);
    decoder_free(decoder);
    return count;
}

uint64_t rig_read(unsigned rights, bool consume, void (*see)(const struct kperf_sample *sample)) {
    CLEANUP(buffer_deinit) struct buffer message = {0};
    struct samples_request request = {.packed = true};
    struct samples_call call = {&request, rights, .first = true, .reply = &message};
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct kperf_session_info info;
    struct batch_decoder *batch_decoder;
    uint64_t count = 0;

    ck_assert_int_eq(sampling_ops.describe(rig.session, &info, &arena), 0);
    ck_assert_int_eq(batch_decoder_new(info.events, info.event_count, &batch_decoder), 0);
    for (; !call.end; request.cursor = call.cursor) {
        buffer_clear(&message);
        ck_assert_int_eq(sampling_ops.read_samples(rig.session, &call, NULL), 0);
        count += decode_batch(batch_decoder, &message, see);
    }
    if (consume)
        ck_assert_int_eq(sampling_ops.release(rig.session, call.cursor, NULL), 0);
    batch_decoder_free(batch_decoder);
    return count;
}

static void print_sample(const struct kperf_sample *sample) {
    buffer_printf(&lines_read, "%s:", sample->comm);
    for (const struct kperf_stack *stack = sample->stack; stack; stack = stack->caller)
        for (const struct kperf_frame *frame = stack->frame; frame; frame = frame->inlined_in)
            buffer_printf(&lines_read, " %s", frame->name);
    if (sample->cut)
        buffer_text(&lines_read, " (cut)");
    if (sample->kind == KPERF_SAMPLE_BLOCKED || sample->kind == KPERF_SAMPLE_PREEMPTED)
        buffer_printf(&lines_read, " (%s %" PRIu64 ")",
                      sample->kind == KPERF_SAMPLE_BLOCKED ? "blocked" : "preempted",
                      sample->period);
    buffer_byte(&lines_read, '\n');
}

void rig_expect(unsigned rights, const char *lines) {
    buffer_clear(&lines_read);
    rig_read(rights, false, print_sample);
    ck_assert_str_eq(buffer_cstring(&lines_read), lines);
}

struct kperf_summary rig_summary(void) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct kperf_session_info info;

    ck_assert_int_eq(sampling_ops.describe(rig.session, &info, &arena), 0);
    return *info.summary;
}

bool rig_has_warning(const char *code) {
    ARRAY_FOREACH (warning, &rig.ctx.warnings.list)
        if (strcmp(warning->code, code) == 0)
            return true;
    return false;
}
