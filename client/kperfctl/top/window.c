#include "client/kperfctl/top/window.h"

#include "lib/base/clock.h"

#define SWAP_NS (10 * NS_PER_S)

static int window_empty(struct window *window, size_t index, const struct kperf_session_info *info,
                        uint64_t now_ns) {
    profile_deinit(&window->profiles[index]);
    window->since_ns[index] = now_ns;
    return profile_init(&window->profiles[index], info, window->keys);
}

int window_reset(struct window *window, const struct kperf_session_info *info, unsigned keys,
                 uint64_t now_ns) {
    window->keys = keys;

    int r = window_empty(window, 0, info, now_ns);

    return r < 0 ? r : window_empty(window, 1, info, now_ns);
}

void window_deinit(struct window *window) {
    profile_deinit(&window->profiles[0]);
    profile_deinit(&window->profiles[1]);
}

int window_add(struct window *window, const struct kperf_sample *sample) {
    int r = profile_add(&window->profiles[0], sample);

    return r < 0 ? r : profile_add(&window->profiles[1], sample);
}

int window_advance(struct window *window, const struct kperf_session_info *info, uint64_t now_ns) {
    size_t emptied = window->older;

    if (now_ns - window->since_ns[!emptied] < SWAP_NS)
        return 0;
    window->older = !emptied;
    return window_empty(window, emptied, info, now_ns);
}
