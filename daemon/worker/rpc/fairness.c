#include "daemon/worker/rpc/fairness.h"

#include "daemon/worker/rpc/connection.h"
#include "daemon/worker/server.h"
#include "lib/base/clock.h"

#define HALF_LIFE_NS (100 * NS_PER_MS)
#define FREE_NS (2 * NS_PER_MS)

bool fairness_is_modest(uint64_t loop_ns) {
    return loop_ns < FREE_NS;
}

/* sd-event serves the lowest first. Each doubling of the time is a step. */
static int64_t priority_for(uint64_t loop_ns) {
    return fairness_is_modest(loop_ns) ? SD_EVENT_PRIORITY_NORMAL
                                       : 64 - __builtin_clzll(loop_ns / FREE_NS);
}

static void forget_by_halves(struct server *server) {
    uint64_t now = clock_now_ns();
    uint64_t halvings = MIN((now - server->fairness_epoch) / HALF_LIFE_NS, 63);

    if (!halvings)
        return;
    server->fairness_epoch = now;
    server->listener.loop_ns >>= halvings;
    TABLE_FOREACH (slot, &server->users)
        ((struct user *)table_pointer(slot->value))->loop_ns >>= halvings;
    if (server->listener.source)
        sd_event_source_set_priority(server->listener.source,
                                     priority_for(server->listener.loop_ns));
    ARRAY_FOREACH (connection, &server->connections)
        sd_event_source_set_priority((*connection)->source,
                                     priority_for((*connection)->peer.user->loop_ns));
}

bool fairness_admit(struct server *server, sd_event_source *source, const uint64_t *loop_ns) {
    int64_t held = 0;

    forget_by_halves(server);
    sd_event_source_get_priority(source, &held);
    return held >= priority_for(*loop_ns) ||
           sd_event_source_set_priority(source, priority_for(*loop_ns)) < 0;
}
