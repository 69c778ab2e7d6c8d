#include "daemon/worker/session/registry.h"

#include "proto/bounds.h"

#include <stdio.h>
#include <sys/eventfd.h>

#define ID_DIGITS 8

int registry_init(struct registry *registry, struct symbolizer_client *symclient) {
    registry->symclient = symclient;
    registry->notifier.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return registry->notifier.fd < 0 ? negative_errno() : 0;
}

void registry_deinit(struct registry *registry) {
    closep(&registry->notifier.fd);
    array_deinit(&registry->sessions);
    table_deinit(&registry->by_id);
}

int registry_insert(struct registry *registry, struct session *session, uint32_t id,
                    uint64_t serial) {
    session->id = session->stored.id = id;
    session->serial = serial;
    snprintf(session->id_text, sizeof(session->id_text), "%0*x", ID_DIGITS, id);
    if (array_reserve(&registry->sessions, 1) < 0 ||
        table_add(&registry->by_id, id, (uintptr_t)session) < 0)
        return -ENOMEM;
    return array_push(&registry->sessions, session);
}

void registry_remove(struct registry *registry, struct session *session) {
    struct session **items = registry->sessions.items;
    size_t i = 0;

    while (items[i] != session)
        i++;
    memmove(items + i, items + i + 1, (--registry->sessions.count - i) * sizeof(struct session *));
    table_remove(&registry->by_id, session->id, (uintptr_t)session);
}

struct session *registry_get(const struct registry *registry, uint32_t id) {
    return table_pointer(table_get(&registry->by_id, id));
}

bool session_id_parse(const char *text, uint32_t *id) {
    *id = (uint32_t)strtoul(text, NULL, 16);
    return strspn(text, "0123456789abcdef") == ID_DIGITS && !text[ID_DIGITS];
}

/* Names are a worker's own, and so apart for each user and each container. */
static struct session *registry_named(const struct registry *registry, const char *name) {
    ARRAY_FOREACH (each, &registry->sessions) {
        struct session *session = *each;

        if (session->name && !((session->work | session->work_pending) & WORK_CLOSE) &&
            strcmp(session->name, name) == 0)
            return session;
    }
    return NULL;
}

struct session *registry_find(const struct registry *registry, const char *id_or_name) {
    uint32_t id;
    struct session *found = session_id_parse(id_or_name, &id)
                                ? registry_get(registry, id)
                                : registry_named(registry, id_or_name);

    return found && found->listed ? found : NULL;
}

static int check_name(const struct registry *registry, const char *name, struct error *error) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-:@+/";

    if (!*name || *name == '-' || strlen(name) > PROTO_NAME_MAX || name[strspn(name, allowed)])
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Use up to 64 letters, digits and _.-:@+/, and do not begin with '-'.",
                         "'%.100s' cannot be a session's name.", name);
    if (session_id_parse(name, &(uint32_t){0}))
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Choose one that is not eight hexadecimal digits.",
                         "The name '%s' could be taken for a session's id.", name);
    if (registry_named(registry, name))
        return error_set(error, ERROR_NAME_TAKEN, "Close that session, or choose another name.",
                         "You already have a session named '%s'.", name);
    return 0;
}

DEFINE_CLEANUP(struct session, session_free)

int registry_reserve(struct registry *registry, const struct peer *peer,
                     const struct open_request *request, struct session **session,
                     struct error *error) {
    int r = request->name ? check_name(registry, request->name, error) : 0;

    if (r < 0)
        return r;

    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;
    CLEANUP(session_freep)
    struct session *made = session_new(&registry->notifier, registry->symclient, peer->grant);

    if (!made || (request->name && !(made->name = strdup(request->name))))
        return -ENOMEM;
    made->detached = request->detached;
    made->owner = request->detached ? NULL : peer;
    r = broker_call((struct control_request){REQUEST_OPEN_SESSION, .grant = peer->notice.grant},
                    BROKER_TIMEOUT_MS, &answer);
    if (r == -EDQUOT)
        return reservations_explain(
            error, &answer.reply, &peer->grant->quotas[QUOTA_SESSIONS].quota, QUOTA_SESSIONS, 0, 1);
    if (r < 0)
        return broker_explain(error, r, "open the session");
    reservations_update(&answer.reply);
    made->has_id = true;
    r = registry_insert(registry, made, answer.reply.id, answer.reply.serial);
    if (r < 0) {
        session_release(made, false);
        return r;
    }
    *session = TAKE_PTR(made);
    return 0;
}
