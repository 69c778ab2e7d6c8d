#include "client/libkperf-client/internal.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    const char *remedy;
} failures[] = {
    [FAILURE_ARGUMENT] = {"io.kperf.InvalidArgument", "Correct the request and try again."},
    [FAILURE_NO_DAEMON] = {"io.kperf.NoDaemon",
                           "Start it with 'sudo systemctl start kperfd.socket', or set "
                           "KPERF_SOCKET to the socket that it listens on."},
    [FAILURE_DISCONNECTED] = {"io.kperf.Disconnected",
                              "Connect again; only detached sessions outlive a connection. "
                              "'journalctl -u kperfd' says why the daemon went away."},
    [FAILURE_TIMED_OUT] = {"io.kperf.TimedOut",
                           "See whether it is stopped or overloaded with 'systemctl status "
                           "kperfd', then connect again."},
    [FAILURE_BAD_REPLY] = {"io.kperf.BadReply", "Check that the socket is kperfd's."},
    [FAILURE_INTERRUPTED] = {"io.kperf.Interrupted", "Call again to go on."},
    [FAILURE_RESOURCES] = {"io.kperf.OutOfResources",
                           "Free some memory or file descriptors, and try again."},
    [FAILURE_FORKED] = {"io.kperf.Forked",
                        "Close them, and open the child's own on a new connection."},
    [FAILURE_COUNTERS_LOST] = {"io.kperf.CountersLost", "Close them, and open others."},
};

void client_set_error(struct kperf *client, const struct kperf_error *error) {
    struct arena texts = {0};

    if (client->keep_error)
        return;
    client->error = (struct kperf_error){
        .name = arena_strdup(&texts, error->name) ?: failures[FAILURE_RESOURCES].name,
        .cause = arena_strdup(&texts, error->cause) ?: "This program is out of memory.",
        .remedy = arena_strdup(&texts, error->remedy) ?: failures[FAILURE_RESOURCES].remedy,
    };
    arena_deinit(&client->error_texts);
    client->error_texts = texts;
}

int client_fail(struct kperf *client, enum client_failure failure, int r, const char *cause, ...) {
    char text[512];
    va_list arguments;

    va_start(arguments, cause);
    vsnprintf(text, sizeof(text), cause, arguments);
    va_end(arguments);
    client_set_error(client,
                     &(struct kperf_error){failures[failure].name, text, failures[failure].remedy});
    return r;
}

int client_fail_errno(struct kperf *client, int r) {
    char text[128];

    switch (r) {
    case -ECONNRESET:
        return client_fail(client, FAILURE_DISCONNECTED, r, "The connection to kperfd was lost.");
    case -ENOTCONN:
        return client_fail(client, FAILURE_DISCONNECTED, r, "This client has not connected.");
    case -ETIMEDOUT:
        return client_fail(client, FAILURE_TIMED_OUT, r, "kperfd did not answer within %d ms.",
                           client->timeout_ms);
    case -EBADMSG:
        return client_fail(client, FAILURE_BAD_REPLY, r, "The reply from %s is malformed.",
                           client->path);
    case -EINTR:
        return client_fail(client, FAILURE_INTERRUPTED, r, "The wait was interrupted.");
    default:
        return client_fail(client, FAILURE_RESOURCES, r, "This program could not go on: %s.",
                           strerror_r(-r, text, sizeof(text)));
    }
}

const struct kperf_error *kperf_last_error(const struct kperf *client) {
    static const struct kperf_error none = {"", "", ""};

    return client && client->error.name ? &client->error : &none;
}
