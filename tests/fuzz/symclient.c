/*
 * A symbolizer that has been taken over, as the worker reads it. Each section of the input is what
 * it does about one request: the DSO and phase that it claims to be in, and its messages.
 */
#include "daemon/worker/broker_client.h"
#include "daemon/worker/symclient/request.h"
#include "daemon/worker/symclient/symbolizer_client.h"
#include "lib/base/clock.h"
#include "lib/perf/arch_regs.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/local_opener.h"

#include <linux/openat2.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define MESSAGES_MAX 16       /* so that their answers fit in the socket */
#define UNFRAMED 0x80         /* in place of a type: the bytes bring their own header */
#define STEP_CHANGE_JIT_MAP 0 /* in place of a request's type */
#define CODE_START 0x1000
#define CODE_END 0x9000

static struct cursor script;
static int root_fd, jit_fd, peer_fd = -1;

typeof(broker_call) __wrap_broker_call;
typeof(broker_tell) __wrap_broker_tell;
typeof(opener_find_jit_map) __wrap_opener_find_jit_map;
typeof(opener_find_path) __wrap_opener_find_path;
typeof(symbolizer_process_begin) __wrap_symbolizer_process_begin, __real_symbolizer_process_begin;

/* Whatever the path, it stays within the tree that seeds.py made. */
struct opener_file __wrap_opener_find_path(int timeout_ms, uint64_t root, const char *path) {
    struct open_how how = {.flags = O_PATH, .resolve = RESOLVE_IN_ROOT};
    int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));

    return (struct opener_file){fd < 0 ? negative_errno() : fd, fd < 0 ? 0 : (uint64_t)fd + 1};
}

struct opener_file __wrap_opener_find_jit_map(int timeout_ms, uint64_t tmp, int32_t own_pid) {
    return __wrap_opener_find_path(timeout_ms, 0, "jit.map");
}

/* The process has ended: looks at all that it was sent. */
static void peer_close(void) {
    CLEANUP(buffer_deinit) struct buffer body = {0};
    struct symbolizer_channel channel = {.socket = peer_fd};

    for (int type = 0; peer_fd >= 0 && type >= 0;) {
        CLEANUP(closep) int fd = -1;

        type = channel_receive(&channel, &body, &fd);
        /* It has either an errno or an fd. */
        if (type == MESSAGE_FILE_REPLY)
            REQUIRE((body.data[0] == 0) == (fd >= 0));
    }
    closep(&peer_fd);
}

int __wrap_broker_call(struct control_request request, int timeout_ms,
                       struct broker_answer *answer) {
    peer_close();
    if (!script.left)
        return -EAGAIN;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, answer->fds) == 0);
    peer_fd = answer->fds[1];
    /* Readable, like the pidfd of a process that has exited. */
    answer->fds[1] = open("/dev/null", O_RDONLY);
    return 0;
}

void __wrap_broker_tell(struct control_request request) {
}

void __wrap_symbolizer_process_begin(struct symbolizer_process *process, uint64_t deadline) {
    CLEANUP(buffer_deinit) struct buffer out = {0};
    struct cursor in = cursor_section(&script);

    __real_symbolizer_process_begin(process, deadline);
    process->shm->dso = (uint32_t)cursor_varint(&in);
    process->shm->phase = (uint32_t)cursor_varint(&in);
    for (unsigned i = 0; i < MESSAGES_MAX && in.left; i++) {
        uint8_t type = *cursor_take(&in, 1);
        struct cursor body = cursor_section(&in);

        if (type != UNFRAMED)
            buffer_append(&out, (uint32_t[]){type, (uint32_t)body.left}, 2 * sizeof(uint32_t));
        buffer_append(&out, body.at, body.left);
    }
    REQUIRE(write(peer_fd, out.data, out.size) == (ssize_t)out.size);
    REQUIRE(shutdown(peer_fd, SHUT_WR) == 0);
}

static void check_string(const char *text) {
    REQUIRE(!text || strlen(text) <= RESOLVER_STRING_MAX);
}

static void ask_names(struct resolver *resolver, struct dso *const dsos[4], struct arena *arena) {
    struct frame_query queries[4];

    for (size_t i = 0; i < COUNT_OF(queries); i++)
        queries[i] = (struct frame_query){dsos[i], .offset = i};
    resolver_name(resolver, queries, COUNT_OF(queries), true, arena);
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        const struct frame_query *query = &queries[i];

        REQUIRE(query->dso == dsos[i] && query->offset == i);
        REQUIRE(query->function_count <= INLINE_DEPTH_MAX);
        REQUIRE(!query->build_id || !query->build_id[strspn(query->build_id, "0123456789abcdef")]);
        check_string(query->kernel_module);
        for (size_t j = 0; j < query->function_count; j++) {
            REQUIRE(query->functions[j].name);
            check_string(query->functions[j].name);
            check_string(query->functions[j].symbol);
            check_string(query->functions[j].file);
        }
    }
}

static void ask_stacks(struct resolver *resolver, struct dso *const dsos[4], struct arena *arena) {
    const struct mapping mappings[] = {{CODE_START, 0x2000, 0, dsos[0]},
                                       {0x2000, CODE_END, 0, dsos[1]}};
    const uint64_t chain[] = {UINT64_MAX, CODE_START};
    uint64_t registers[UNWIND_REGISTERS_MAX] = {0};
    struct unwind_query queries[2] = {
        {mappings, 2, registers, (const uint8_t *)chain, sizeof(chain), chain, .chain_length = 2},
        {mappings, 2, .registers = registers},
    };

    registers[arch_regs_pc_index(arch_regs_native())] = CODE_START;
    resolver_unwind(resolver, queries, COUNT_OF(queries), arena);
    for (const struct unwind_query *query = queries; query < queries + 2; query++) {
        REQUIRE(query->depth >= 1 && query->depth <= STACK_DEPTH_MAX);
        REQUIRE(query->addresses[0] == CODE_START && !query->is_return[0]);
        for (size_t i = 0; i < query->depth; i++)
            REQUIRE(query->addresses[i] <= CODE_END && query->is_return[i] <= 1);
    }
}

static void ask(struct resolver *resolver) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct mapping_event events[] = {
        local_event("root/bin/program"),
        {DSO_JIT, getpid(), .time = clock_now_ns(), .path = "[jit]"},
        {DSO_KERNEL, .path = "[kernel]"},
        {DSO_VDSO, INT32_MAX, .path = "[vdso]"},
    };
    struct dso *dsos[COUNT_OF(events)];
    off_t jit_size = 1;

    REQUIRE(ftruncate(jit_fd, jit_size) == 0);
    events[0].path = "/bin/program";
    for (size_t i = 0; i < COUNT_OF(dsos); i++)
        REQUIRE(resolver_map(resolver, &events[i], &dsos[i]) == 0);
    REQUIRE(dso_priv(dsos[0])->error == 0);
    for (unsigned i = 0; i < 4 && script.left; i++) {
        uint8_t type = *cursor_take(&script, 1);

        if (type == STEP_CHANGE_JIT_MAP)
            REQUIRE(ftruncate(jit_fd, ++jit_size) == 0);
        else if (type == MESSAGE_UNWIND)
            ask_stacks(resolver, dsos, &arena);
        else if (type == MESSAGE_FRAME_POINTERS)
            resolver_has_frame_pointers(resolver, dsos[0]);
        else
            ask_names(resolver, dsos, &arena);
        resolver_poll(resolver);
    }
    for (size_t i = 0; i < COUNT_OF(dsos); i++)
        dso_unref(dsos[i]);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    root_fd = open("root", O_PATH);
    jit_fd = creat("root/jit.map", 0644);
    REQUIRE(root_fd >= 0 && jit_fd >= 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct quota fds = {.limit = 100}, bytes = {.limit = MIB}, memory = {.limit = GIB};
    struct warnings warnings = WARNINGS_INIT;
    struct symbolizer_client *symclient;
    struct resolver *resolver;
    unsigned open_fds = count_low_fds();

    script = cursor_over(data, size);
    REQUIRE(symbolizer_client_new(getuid(), &fds, &bytes, &memory, &symclient) == 0);
    REQUIRE(resolver_new(symclient, &warnings, &resolver) == 0);
    ask(resolver);
    resolver_free(resolver);
    symbolizer_client_free(symclient);
    warnings_deinit(&warnings);
    peer_close();
    REQUIRE(!quota_used(&fds) && !quota_used(&bytes) && !quota_used(&memory));
    REQUIRE(count_low_fds() == open_fds);
    return 0;
}
