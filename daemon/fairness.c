#include "daemon/fairness.h"

#include "base/clock.h"
#include "daemon/connection.h"
#include "daemon/server.h"

#define HALF_LIFE_NS (100 * NS_PER_MS)
#define FREE_NS (2 * NS_PER_MS)

/* sd-event serves the lowest first. Each doubling of a user's time is a step. */
static int64_t priority_of(const struct user *user) {
    uint64_t excess = user->loop_ns / FREE_NS;

    return excess ? 64 - __builtin_clzll(excess) : SD_EVENT_PRIORITY_NORMAL;
}

static void forget_by_halves(struct server *server, uint64_t now) {
    uint64_t halvings = (now - server->fairness_epoch) / HALF_LIFE_NS;

    if (!halvings)
        return;
    server->fairness_epoch = now;
    TABLE_FOREACH (slot, &server->users) {
        struct user *user = table_pointer(slot->value);

        user->loop_ns >>= MIN(halvings, 63);
    }
    ARRAY_FOREACH (connection, &server->connections)
        sd_event_source_set_priority((*connection)->source, priority_of((*connection)->peer.user));
}

bool fairness_admit(struct connection *connection, uint64_t now) {
    int64_t held = 0;

    forget_by_halves(connection->server, now);
    sd_event_source_get_priority(connection->source, &held);

    int64_t deserved = priority_of(connection->peer.user);

    return held >= deserved || sd_event_source_set_priority(connection->source, deserved) < 0;
}
