#include "daemon/symbolizer/serve.h"

#include "daemon/ipc/sandbox.h"
#include "daemon/symbolizer/request.h"

#include "lib/base/clock.h"
#include "lib/base/file.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define CACHE_BYTES_MAX (512 * MIB)
#define TRIM_INTERVAL_NS NS_PER_S

/* The address space that the executable and its libraries take is not the user's to pay for. */
static uint64_t inherited_bytes(void) {
    char text[128];

    if (file_read_line(AT_FDCWD, "/proc/self/statm", text, sizeof(text)) < 0)
        return 64 * MIB;
    return strtoul(text, NULL, 10) * (uint64_t)getpagesize();
}

static int confine(uint64_t memory_limit) {
    struct rlimit space;

    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "kperfd-symbols") < 0)
        return negative_errno();
    /* With a fixed threshold, large blocks are unmapped when freed, and leave RLIMIT_AS. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    if (!SANITIZED && memory_limit < UINT64_MAX / 2) {
        if (getrlimit(RLIMIT_AS, &space) < 0)
            return negative_errno();
        space.rlim_cur = space.rlim_max =
            MIN(space.rlim_cur, inherited_bytes() + sizeof(struct exchange) + memory_limit);
        if (setrlimit(RLIMIT_AS, &space) < 0)
            return negative_errno();
    }
    return sandbox_enter(SANDBOX_SYMBOLIZER);
}

static int map_exchange(struct symbolizer *symbolizer) {
    CLEANUP(buffer_deinit) struct buffer body = {0};
    CLEANUP(closep) int fd = -1;

    if (channel_receive(&symbolizer->channel, &body, &fd) != MESSAGE_HELLO)
        return -EPROTO;
    symbolizer->exchange =
        mmap(NULL, sizeof(struct exchange), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return symbolizer->exchange == MAP_FAILED ? negative_errno() : 0;
}

static int answer(struct symbolizer *symbolizer, int type, const struct buffer *in,
                  struct buffer *out) {
    static int (*const handlers[MESSAGE_FILE + 1])(struct symbolizer_request *) = {
        [MESSAGE_NAME] = request_name,
        [MESSAGE_UNWIND] = request_unwind,
        [MESSAGE_FRAME_POINTERS] = request_frame_pointers,
    };
    struct symbolizer_request request = {
        .symbolizer = symbolizer,
        .in = cursor_over(in->data, in->size),
        .out = out,
    };
    int r = handlers[type] ? request_read_subjects(&request) : -EPROTO;

    symbolizer->cache.request++;
    buffer_clear(out);
    if (r >= 0)
        r = handlers[type](&request);
    for (size_t i = 0; i < request.subject_count; i++)
        buffer_byte(out, (uint8_t)subject_findings(&request.subjects[i]));
    free(request.subjects);
    return r < 0 ? r : channel_send(&symbolizer->channel, MESSAGE_REPLY, out, -1);
}

static int serve(struct symbolizer *symbolizer) {
    CLEANUP(buffer_deinit) struct buffer in = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    uint64_t trimmed = 0;
    int r = map_exchange(symbolizer);

    if (r < 0)
        return r;
    for (;;) {
        int type = channel_receive(&symbolizer->channel, &in, NULL);

        if (type < 0)
            return type;
        r = answer(symbolizer, type, &in, &out);
        if (r < 0)
            return r;
        if (clock_now_ns() - trimmed > TRIM_INTERVAL_NS) {
            cache_trim(&symbolizer->cache, symbolizer->cache.budget);
            trimmed = clock_now_ns();
        }
    }
}

void symbolizer_main(int socket, uint64_t memory_limit) {
    struct symbolizer symbolizer = {
        .channel.socket = socket,
        .cache.budget = MIN(memory_limit / 2, CACHE_BYTES_MAX),
    };
    int r = confine(memory_limit);

    if (r >= 0)
        r = serve(&symbolizer);
    _exit(r == -EPIPE ? EXIT_SUCCESS : EXIT_FAILURE);
}
