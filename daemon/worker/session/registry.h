/* All the sessions, by id and by name. Main thread only. */
#pragma once

#include "daemon/worker/session/session.h"

struct registry {
    ARRAY(struct session *) sessions; /* by rising serial, from reservation until freed */
    struct table by_id;
    uint64_t last_serial;
    struct session_notifier notifier;
};

#define REGISTRY_NONE ((struct registry){.notifier.fd = -1})

MUST_CHECK int registry_init(struct registry *registry);
void registry_deinit(struct registry *registry);

/* A session that has its id, name and slot, but is not yet open or listed. */
MUST_CHECK int registry_reserve(struct registry *registry, const struct peer *peer,
                                const struct open_request *request, struct session **session,
                                struct error *error);
MUST_CHECK int registry_insert(struct registry *registry, struct session *session, uint32_t id);
void registry_remove(struct registry *registry, struct session *session);

/* Another user's session is as absent as one that never was. */
MUST_CHECK int registry_find(struct registry *registry, const struct peer *peer,
                             const char *id_or_name, struct session **session, struct error *error);
struct session *registry_get(const struct registry *registry, uint32_t id);
