#include "daemon/worker/session/registry.h"

#include "proto/bounds.h"

#include <stdio.h>
#include <sys/eventfd.h>

#define ID_DIGITS 8

int registry_init(struct registry *registry) {
    registry->notifier.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return registry->notifier.fd < 0 ? negative_errno() : 0;
}

void registry_deinit(struct registry *registry) {
    closep(&registry->notifier.fd);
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

        if (session->name && !((session->work | session->work_pending) & WORK_CLOSE) &&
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

DEFINE_CLEANUP(struct session, session_free)

int registry_reserve(struct registry *registry, const struct peer *peer,
                     const struct open_request *request, struct session **session,
                     struct error *error) {
    int r = request->name ? check_name(registry, peer->creds, request->name, error) : 0;

    if (r < 0)
        return r;

    CLEANUP(session_freep) struct session *made = session_new(&registry->notifier, peer->user);

    if (!made || (request->name && !(made->name = strdup(request->name))) ||
        credentials_copy(&made->credentials, &peer->credentials) < 0)
        return -ENOMEM;
    made->creds = client_creds_ref(peer->creds);
    made->serial = ++registry->last_serial;
    made->detached = request->detached;
    made->owner = request->detached ? NULL : peer;
    r = charge_set(&made->slot_charge, 1, error);
    if (r < 0)
        return r;
    r = registry_insert(registry, made, registry_fresh_id(registry));
    if (r < 0)
        return r;
    *session = TAKE_PTR(made);
    return 0;
}
