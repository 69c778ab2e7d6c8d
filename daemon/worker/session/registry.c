/* Finding, adding and removing sessions. upkeep.c has what happens to them in between. */
#include "daemon/worker/rpc/streams.h"
#include "daemon/worker/server.h"
#include "daemon/worker/session/session.h"
#include "proto/bounds.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>

#define ID_DIGITS 8

static int registry_on_wake(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct registry *registry = context;
    eventfd_t count;

    eventfd_read(fd, &count);
    streams_advance(registry->server);
    return 0;
}

void registry_wake(struct registry *registry) {
    eventfd_write(registry->wake_fd, 1);
}

int registry_init(struct registry *registry, struct server *server) {
    registry->server = server;
    registry->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (registry->wake_fd < 0)
        return negative_errno();

    int r = sd_event_add_io(server->event, &registry->wake_source, registry->wake_fd, EPOLLIN,
                            registry_on_wake, registry);

    if (r >= 0)
        r = sd_event_add_time_relative(server->event, &registry->tick_source, CLOCK_MONOTONIC, 0,
                                       20000, registry_on_tick, registry);
    return r < 0 ? r : sd_event_source_set_enabled(registry->tick_source, SD_EVENT_OFF);
}

void registry_deinit(struct registry *registry) {
    sd_event_source_disable_unref(registry->wake_source);
    sd_event_source_disable_unref(registry->tick_source);
    closep(&registry->wake_fd);
    array_deinit(&registry->sessions);
    table_deinit(&registry->by_id);
}

int registry_insert(struct registry *registry, struct session *session, uint32_t id) {
    if (array_reserve(&registry->sessions, 1) < 0 ||
        table_put(&registry->by_id, id, (uintptr_t)session) < 0)
        return -ENOMEM;
    session->id = id;
    snprintf(session->id_text, sizeof(session->id_text), "%0*x", ID_DIGITS, id);
    return array_push(&registry->sessions, session);
}

void registry_remove(struct registry *registry, struct session *session) {
    struct session **items = registry->sessions.items;
    size_t i = 0;

    while (items[i] != session)
        i++;
    memmove(items + i, items + i + 1, (--registry->sessions.count - i) * sizeof(struct session *));
    table_remove(&registry->by_id, session->id, 0);
}

struct session *registry_get(const struct registry *registry, uint32_t id) {
    return table_pointer(table_get(&registry->by_id, id));
}

static bool looks_like_id(const char *text) {
    return strspn(text, "0123456789abcdef") == ID_DIGITS && !text[ID_DIGITS];
}

/* Names are the user's own, and apart for each container. */
static struct session *registry_named(const struct registry *registry,
                                      const struct client_creds *owner, const char *name) {
    ARRAY_FOREACH (each, &registry->sessions) {
        struct session *session = *each;

        if (session->name && !((session->chores | session->chores_due) & CHORE_CLOSE) &&
            session->creds->uid == owner->uid && strcmp(session->name, name) == 0 &&
            client_creds_same_namespaces(session->creds, owner))
            return session;
    }
    return NULL;
}

int registry_find(struct registry *registry, const struct peer *peer, const char *id_or_name,
                  struct session **session, struct error *error) {
    static const struct error refusal = {ERROR_PERMISSION_DENIED,
                                         .cause = "The session is another's."};
    struct session *found = looks_like_id(id_or_name)
                                ? registry_get(registry, (uint32_t)strtoul(id_or_name, NULL, 16))
                                : registry_named(registry, peer->creds, id_or_name);

    if (found && session_visible_to(found, peer)) {
        *session = found;
        return 0;
    }
    if (found && found->listed)
        log_audit(&peer->user->log_limit, &(struct audit){"refuse", peer->user->uid, peer->pid,
                                                          found->id_text, .refusal = &refusal});
    return error_set(error, ERROR_NO_SUCH_SESSION, "'kperfctl sessions' lists yours.",
                     "You have no session '%.100s'.", id_or_name);
}

static int check_name(const struct registry *registry, const struct client_creds *owner,
                      const char *name, struct error *error) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-:@+/";

    if (!*name || *name == '-' || strlen(name) > PROTO_NAME_MAX || name[strspn(name, allowed)])
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Use up to 64 letters, digits and _.-:@+/, and do not begin with '-'.",
                         "'%.100s' cannot be a session's name.", name);
    if (looks_like_id(name))
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Choose one that is not eight hexadecimal digits.",
                         "The name '%s' could be taken for a session's id.", name);
    if (registry_named(registry, owner, name))
        return error_set(error, ERROR_NAME_TAKEN, "Close that session, or choose another name.",
                         "You already have a session named '%s'.", name);
    return 0;
}

static uint32_t registry_fresh_id(const struct registry *registry) {
    for (;;) {
        uint32_t id = (uint32_t)random_u64();

        if (!registry_get(registry, id))
            return id;
    }
}

int registry_reserve(struct registry *registry, const struct peer *peer,
                     const struct open_request *request, struct connection *connection,
                     struct session **session, struct error *error) {
    int r = request->name ? check_name(registry, peer->creds, request->name, error) : 0;

    if (r < 0)
        return r;

    struct session *made = session_new(registry, peer->user);

    if (!made)
        return -ENOMEM;
    made->creds = client_creds_ref(peer->creds);
    made->serial = ++registry->last_serial;
    made->detached = request->detached;
    made->owner = request->detached ? NULL : connection;
    r = charge_set(&made->slot_charge, 1, error);
    r = r ?: credentials_copy(&made->credentials, &peer->credentials);
    if (r == 0 && request->name && !(made->name = strdup(request->name)))
        r = -ENOMEM;
    r = r ?: registry_insert(registry, made, registry_fresh_id(registry));
    if (r < 0)
        session_free(made);
    else
        *session = made;
    return r;
}

static int session_revive(struct registry *registry, const struct fdstore_entry *stored) {
    CLEANUP(fdstore_content_deinit) struct fdstore_content content = {0};
    int r = fdstore_read(stored, &content);

    if (r < 0)
        return r;

    struct user *user = user_get(registry->server, saved_session_uid(content.reader));
    struct session *session = user ? session_new(registry, user) : NULL;

    user_unref(user);
    if (!session)
        return -ENOMEM;
    r = session_restore(session, &content.reader) ?: registry_insert(registry, session, stored->id);
    if (r < 0) {
        session_release(session, false);
        session_free(session);
        return r;
    }
    session->stored = *stored;
    session->chores_due = CHORE_UPDATE | CHORE_CPUS | CHORE_CHECK;
    registry->last_serial = MAX(registry->last_serial, session->serial);
    if (registry_admit(registry, session) < 0)
        registry_close(registry, session, NULL);
    return 0;
}

static int compare_newest_first(const void *a, const void *b) {
    uint64_t left = ((const struct fdstore_entry *)a)->serial;
    uint64_t right = ((const struct fdstore_entry *)b)->serial;

    return (left < right) - (left > right);
}

static int compare_serials(const void *a, const void *b) {
    uint64_t left = (*(struct session *const *)a)->serial;
    uint64_t right = (*(struct session *const *)b)->serial;

    return (left > right) - (left < right);
}

void registry_restore(struct registry *registry, char *const *fd_names, int fd_count) {
    CLEANUP(array_cleanup) ARRAY(struct fdstore_entry) entries = {0};
    CLEANUP(table_deinit) struct table seen = {0};
    struct fdstore_entry found;

    for (int i = 0; i < fd_count; i++)
        if (fdstore_adopt(&found, SD_LISTEN_FDS_START + i, fd_names[i]) &&
            array_push(&entries, found) < 0)
            fdstore_deinit(&found);
    array_sort(&entries, compare_newest_first);
    ARRAY_FOREACH (stored, &entries) {
        int r = table_get(&seen, stored->id) ? -ENODATA : table_put(&seen, stored->id, 1);

        r = r ?: session_revive(registry, stored);

        if (r < 0 && r != -ENODATA)
            log_message(LOG_ERR, "Could not restore session %08x, which stays in the store: %s.",
                        stored->id, strerrordesc_np(-r));
        if (r == -ENODATA)
            fdstore_discard(stored);
        else if (r < 0)
            fdstore_deinit(stored);
    }
    array_sort(&registry->sessions, compare_serials);
    ARRAY_FOREACH (session, &registry->sessions)
        registry_settle(registry, *session);
    if (registry->sessions.count)
        log_message(LOG_INFO, "Restored %zu session%s.", registry->sessions.count,
                    registry->sessions.count == 1 ? "" : "s");
}
