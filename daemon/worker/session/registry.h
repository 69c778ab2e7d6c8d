/* All the sessions, and what the main thread does for them between calls. Main thread only. */
#pragma once

#include "lib/base/array.h"
#include "lib/base/error.h"
#include "lib/base/table.h"

#include <systemd/sd-event.h>

struct connection;
struct open_request;
struct peer;
struct server;
struct session;

struct registry {
    struct server *server;
    ARRAY(struct session *) sessions; /* by rising serial, from reservation until freed */
    struct table by_id;
    uint64_t last_serial;

    _Atomic uint32_t changes; /* of any session's state, and closes */
    int wake_fd;
    sd_event_source *wake_source;
    sd_event_source *tick_source; /* on only while a session is running */
    size_t tick_position;
    int64_t uevents_seen;
    uint64_t cpus_seen;
};

#define REGISTRY_NONE ((struct registry){.wake_fd = -1})

MUST_CHECK int registry_init(struct registry *registry, struct server *server);
void registry_deinit(struct registry *registry);
/* Brings back the sessions among the fds that the service manager passed. Blocks. */
void registry_restore(struct registry *registry, char *const *fd_names, int fd_count);
/* Closes every session, or suspends it if it is saved. They are gone when the jobs are idle. */
void registry_stop(struct registry *registry);

/* A session that has its id, name and slot, but is not yet open or listed. */
MUST_CHECK int registry_reserve(struct registry *registry, const struct peer *peer,
                                const struct open_request *request, struct connection *connection,
                                struct session **session, struct error *error);
/* Lists a session that has been opened. */
MUST_CHECK int registry_admit(struct registry *registry, struct session *session);
/* Unlists a session at once, to be closed when it next settles. `closer`'s call is then finished.
 */
void registry_close(struct registry *registry, struct session *session, struct connection *closer);
void registry_close_attached(struct registry *registry, const struct connection *connection);
/* Follows up whatever a job or a request has changed. Call it after each. */
void registry_settle(struct registry *registry, struct session *session);
/* Ends the collection that the policy no longer allows. */
void registry_apply_policy(struct registry *registry);

/* Another user's session is as absent as one that never was. */
MUST_CHECK int registry_find(struct registry *registry, const struct peer *peer,
                             const char *id_or_name, struct session **session, struct error *error);
struct session *registry_get(const struct registry *registry, uint32_t id);
/* Has the streams look for news. Safe from any thread. */
void registry_wake(struct registry *registry);

/* For the registry's own files. */
MUST_CHECK int registry_insert(struct registry *registry, struct session *session, uint32_t id);
void registry_remove(struct registry *registry, struct session *session);
int registry_on_tick(sd_event_source *source, uint64_t now, void *context);
