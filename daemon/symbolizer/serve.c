#include "daemon/symbolizer/serve.h"

#include "daemon/ipc/privileges.h"
#include "daemon/symbolizer/request.h"

#include "lib/base/clock.h"
#include "lib/base/file.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define CACHE_BYTES_MAX (512 * MIB)
#define TRIM_INTERVAL_NS NS_PER_S

/* The address space of the executable and its libraries does not count against the quota. */
static uint64_t startup_vm_bytes(void) {
    char text[128];

    if (file_read_line(AT_FDCWD, "/proc/self/statm", text, sizeof(text)) < 0)
        return 64 * MIB;
    return strtoul(text, NULL, 10) * (uint64_t)getpagesize();
}

static int confine(uint64_t memory_limit) {
    struct rlimit space;

    /* With a fixed threshold, large blocks are unmapped when freed, and leave RLIMIT_AS. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    if (!SANITIZED && memory_limit < UINT64_MAX / 2) {
        if (getrlimit(RLIMIT_AS, &space) < 0)
            return negative_errno();
        space.rlim_cur = space.rlim_max =
            MIN(space.rlim_cur, startup_vm_bytes() + sizeof(struct symbolizer_shm) + memory_limit);
        if (setrlimit(RLIMIT_AS, &space) < 0)
            return negative_errno();
    }
    process_confine("kperfd-symbols", 0, SANDBOX_SYMBOLIZER);
    return 0;
}

static int map_shm(struct symbolizer *symbolizer) {
    CLEANUP(buffer_deinit) struct buffer body = {0};
    CLEANUP(closep) int fd = -1;

    if (channel_receive(&symbolizer->channel, &body, &fd) != MESSAGE_HELLO)
        return -EPROTO;
    symbolizer->shm =
        mmap(NULL, sizeof(struct symbolizer_shm), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return symbolizer->shm == MAP_FAILED ? negative_errno() : 0;
}

static int serve_request(struct symbolizer *symbolizer, int type, const struct buffer *in,
                         struct buffer *out) {
    static int (*const handlers[MESSAGE_COUNT])(struct symbolizer_request *) = {
        [MESSAGE_NAME] = request_name,
        [MESSAGE_UNWIND] = request_unwind,
        [MESSAGE_FRAME_POINTERS] = request_frame_pointers,
        [MESSAGE_PROBE_MATCH] = request_probe_match,
        [MESSAGE_PROBE_BODY] = request_probe_body,
    };
    struct symbolizer_request request = {
        .symbolizer = symbolizer,
        .in = cursor_over(in->data, in->size),
        .out = out,
    };

    if (!handlers[type])
        return -EPROTO;

    int r = request_read_dsos(&request);
    CLEANUP(freep) struct request_dso *dsos = request.dsos;

    if (r < 0)
        return r;
    symbolizer->cache.request++;
    buffer_clear(out);
    r = handlers[type](&request);
    if (r < 0)
        return r;
    for (size_t i = 0; i < request.dso_count; i++)
        buffer_byte(out, (uint8_t)request_dso_status(&dsos[i]));
    return channel_send(&symbolizer->channel, MESSAGE_REPLY, out, -1);
}

static int serve(struct symbolizer *symbolizer) {
    CLEANUP(buffer_deinit) struct buffer in = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    uint64_t trimmed = 0;
    int r = map_shm(symbolizer);

    if (r < 0)
        return r;
    for (;;) {
        int type = channel_receive(&symbolizer->channel, &in, NULL);

        if (type < 0)
            return type;
        r = serve_request(symbolizer, type, &in, &out);
        if (r < 0)
            return r;
        if (clock_now_ns() - trimmed > TRIM_INTERVAL_NS) {
            cache_trim(&symbolizer->cache, symbolizer->cache.budget);
            runtime_processes_trim(&symbolizer->runtimes);
            trimmed = clock_now_ns();
        }
    }
}

void symbolizer_main(int socket, uint64_t memory_limit) {
    static struct symbolizer symbolizer;

    symbolizer.channel.socket = socket;
    symbolizer.cache.budget = MIN(memory_limit / 2, CACHE_BYTES_MAX);
    if (confine(memory_limit) < 0)
        _exit(EXIT_FAILURE);
    _exit(serve(&symbolizer) == -EPIPE ? EXIT_SUCCESS : EXIT_FAILURE);
}
