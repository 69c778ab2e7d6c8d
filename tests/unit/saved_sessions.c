#include "tests/unit/saved_sessions.h"

#include "daemon/worker/broker_client.h"
#include "daemon/worker/session/session.h"
#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/fake_kernel.h"
#include "tests/unit/fake_resolver.h"
#include "tests/unit/fake_ring.h"

#include <sys/mman.h>
#include <sys/stat.h>

#define REGION_BYTES_MAX 1024

/* The header, the table entries and the rows. */
static const uint64_t store_regions[] = {0, MIB, UINT64_C(1) << 54};

static struct quota quotas[5];
static struct grant only_grant = {
    .engine = {quotas, quotas + 1, quotas + 2, quotas + 3, quotas + 4}};
static struct session_notifier notifier = {.fd = -1};
static void (*on_saved)(const struct buffer *saved);

struct grant *grant_ref(struct grant *grant) {
    return grant;
}

void grant_unref(struct grant *grant) {
}

bool grant_has_groups_of(const struct grant *grant, const struct grant *other) {
    return true;
}

void log_message(int priority, const char *format, ...) {
}

int broker_call(struct control_request request, int timeout_ms, struct broker_answer *answer) {
    abort();
}

void broker_answer_deinit(struct broker_answer *answer) {
}

void fdstore_discard(struct fdstore_entry *stored) {
}

void fdstore_deinit(struct fdstore_entry *stored) {
}

static void append_section(struct buffer *out, const uint8_t *bytes, size_t size) {
    buffer_varint(out, size);
    buffer_append(out, bytes, size);
}

static bool is_store(int fd) {
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_size != FAKE_EVENT_BYTES;
}

int fdstore_store(struct fdstore_entry *stored, const struct snapshot *snapshot, bool keep_old) {
    CLEANUP(buffer_deinit) struct buffer out = {0};
    size_t store = 0;

    if (!on_saved)
        return 0;
    while (store < snapshot->fds.count && !is_store(snapshot->fds.items[store]))
        store++;
    buffer_append(&out, (uint8_t[]){(uint8_t)snapshot->fds.count, (uint8_t)store}, 2);
    append_section(&out, snapshot->bytes.data, snapshot->bytes.size);
    for (size_t i = 0; store < snapshot->fds.count && i < COUNT_OF(store_regions); i++) {
        uint8_t bytes[REGION_BYTES_MAX];
        ssize_t size =
            pread(snapshot->fds.items[store], bytes, sizeof(bytes), (off_t)store_regions[i]);

        while (size > 0 && !bytes[size - 1])
            size--;
        append_section(&out, bytes, (size_t)size);
    }
    on_saved(&out);
    return 0;
}

static void session_close(struct session *session) {
    session_release(session, false);
    session_free(session);
    for (size_t i = 0; i < COUNT_OF(quotas); i++)
        REQUIRE(quota_used(&quotas[i]) == 0);
    REQUIRE(fake_dsos == 0);
}

static void write_sample(void) {
    uint64_t type = fake_kernel_attr.sample_type, kernel = UINT64_C(0xffffffff81000000);
    const struct {
        uint64_t flag, count, words[6];
    } parts[] = {
        {PERF_SAMPLE_IP, 1, {kernel}},
        {PERF_SAMPLE_TID, 1, {(uint64_t)getpid() << 32 | (uint64_t)getpid()}},
        {PERF_SAMPLE_TIME, 1, {clock_now_ns()}},
        {PERF_SAMPLE_PERIOD, 1, {1000}},
        {PERF_SAMPLE_CALLCHAIN, 6, {5, PERF_CONTEXT_KERNEL, kernel, PERF_CONTEXT_USER, 64, 96}},
        {PERF_SAMPLE_RAW, 5, {36, 0, 'a', 1, 2}},
    };
    uint64_t words[16];
    size_t count = 0;

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        for (size_t j = 0; type & parts[i].flag && j < parts[i].count; j++)
            words[count++] = parts[i].words[j];
    REQUIRE(fake_ring_record(&fake_kernel_ring, PERF_RECORD_SAMPLE, 0, words, count));
}

/* A session is saved whenever its state changes. */
static void run_session(const char *events, struct open_request request) {
    struct session *session = session_new(&notifier, NULL, &only_grant);
    struct error error = {0};

    request.events = (struct string_list){.items = &events, .count = 1};
    request.cpus = "0";
    request.start = session->detached = true;
    if (session_open(session, &request, (struct access){.held = RIGHTS_ALL}, &error) < 0)
        fprintf(stderr, "%s: %s\n", events, error.cause);
    REQUIRE(session->state == KPERF_STATE_RUNNING);
    for (int i = 0; request.kind == KPERF_KIND_SAMPLING && i < 2; i++)
        write_sample();
    REQUIRE(session_stop(session, &error) == 0);
    session_do_work(session, WORK_REVOKE);
    session_close(session);
}

void saved_sessions_make(void (*see)(const struct buffer *saved)) {
    const enum kperf_kind count = KPERF_KIND_COUNTING, sample = KPERF_KIND_SAMPLING;
    int32_t pid = getpid();
    const struct int_list self = {.items = &pid, .count = 1};

    for (size_t i = 0; i < COUNT_OF(quotas); i++)
        quotas[i] = (struct quota){.label = quota_label(QUOTA_FDS, false), .limit = GIB};
    only_grant.creds = (struct client_creds){.uid = getuid(), .gid = getgid()};
    on_saved = see;
    run_session("{task-clock,cs},page-faults",
                (struct open_request){.kind = count, .per = KPERF_PER_CPU});
    run_session("task-clock", (struct open_request){.kind = count, .pids = self});
    run_session("task-clock,cs",
                (struct open_request){.kind = count, .pids = self, .per = KPERF_PER_THREAD});
    run_session("cpu-clock",
                (struct open_request){.kind = sample, .call_graph = KPERF_CALL_GRAPH_FP});
    run_session("cpu-clock",
                (struct open_request){.kind = sample, .pids = self, .aggregate = true});
    run_session("sched:sched_switch",
                (struct open_request){.kind = sample, .keep_bytes = MIB, .ring_bytes = MIB});
    on_saved = NULL;
}

static void read_samples(struct session *session, bool packed) {
    CLEANUP(buffer_deinit) struct buffer reply = {0};
    struct samples_request request = {.packed = packed};
    struct samples_call call = {&request, packed ? RIGHTS_ALL : RIGHT_OWN, .first = true,
                                .reply = &reply};
    struct error error = {0};

    for (int i = 0; i < 4 && !call.end; i++, request.cursor = call.cursor)
        if (session_read_samples(session, &call, &error) < 0)
            return;
    if (packed)
        (void)session->ops->release(session->priv, call.cursor, &error);
}

static void read_all(struct session *session, enum kperf_per per, bool packed) {
    CLEANUP(counts_pages_deinit) struct counts_pages pages = {0};
    CLEANUP(arena_deinit) struct arena arena = {0};
    CLEANUP(buffer_deinit) struct buffer reply = {0};
    struct kperf_session_info info = {0};
    struct error error = {0};

    REQUIRE(session_describe(session, &info, &arena) == 0);
    if (session_read_counts(session, per, false, &pages, &error) == 0)
        (void)!counts_pages_reply(&pages, 0, packed, &reply, &error);
    if (session->ops->read_samples)
        read_samples(session, packed);
}

static void serve(struct session *session, enum kperf_per per) {
    struct error error = {0};

    session_do_work(session, WORK_CHECK_EXIT | WORK_CHECK_HOTPLUG | WORK_CHECK_ACCESS);
    read_all(session, KPERF_PER_DEFAULT, false);
    (void)!session_start(session, &error);
    (void)!session_stop(session, &error);
    read_all(session, per, true);
    (void)!session_reset(session, &error);
    session_do_work(session, WORK_REVOKE);
}

static int make_store(struct cursor *in) {
    int fd = memfd_create("store", 0);

    REQUIRE(ftruncate(fd, (off_t)(store_regions[2] + MIB)) == 0);
    for (size_t i = 0; i < COUNT_OF(store_regions); i++) {
        struct cursor bytes = cursor_section(in);

        REQUIRE(file_pwrite_all(fd, bytes.at, bytes.left, store_regions[i]) == 0);
    }
    return fd;
}

struct snapshot_reader saved_session_unpack(struct cursor saved, int fds[static SAVED_FDS_MAX]) {
    uint8_t head[2];

    cursor_copy(&saved, head, sizeof(head));

    struct snapshot_reader reader = {cursor_section(&saved), fds, head[0] % SAVED_FDS_MAX,
                                     .version = SNAPSHOT_VERSION};

    for (size_t i = 0; i < reader.fd_count; i++)
        fds[i] = i == head[1] ? make_store(&saved) : fake_kernel_event();
    return reader;
}

int saved_session_restore(struct snapshot_reader *reader, enum kperf_per per) {
    struct session *session = session_new(&notifier, NULL, &only_grant);
    int r = session_restore(session, reader);

    if (r == 0)
        serve(session, per);
    session_close(session);
    return r;
}
