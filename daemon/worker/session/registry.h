/* This worker's sessions, by id and by name. Main thread only. */
#pragma once

#include "daemon/worker/session/session.h"

struct registry {
    ARRAY(struct session *) sessions; /* by rising serial, from reservation until freed */
    struct table by_id;
    struct symbolizer_client *symclient;
    struct session_notifier notifier;
};

#define REGISTRY_NONE ((struct registry){.notifier.fd = -1})

MUST_CHECK int registry_init(struct registry *registry, struct symbolizer_client *symclient);
void registry_deinit(struct registry *registry);

/* A session that has its id, name and slot, but is not yet open or listed. */
MUST_CHECK int registry_reserve(struct registry *registry, const struct peer *peer,
                                const struct open_request *request, struct session **session,
                                struct error *error);
MUST_CHECK int registry_insert(struct registry *registry, struct session *session, uint32_t id,
                               uint64_t serial);
void registry_remove(struct registry *registry, struct session *session);

/* A listed session, or NULL. */
struct session *registry_find(const struct registry *registry, const char *id_or_name);
struct session *registry_get(const struct registry *registry, uint32_t id);
/* False for a name. */
bool session_id_parse(const char *text, uint32_t *id);
