#include "client/libkperf-client/internal.h"

#include <sys/eventfd.h>

#define DEFAULT_TIMEOUT_MS 30000

const char *kperf_version(void) {
    return KPERF_VERSION;
}

void kperf_free(struct kperf *client) {
    if (!client)
        return;
    conn_deinit(&client->conn);
    closep(&client->interrupt_fd);
    decoder_free(client->decoder);
    buffer_deinit(&client->outgoing);
    arena_deinit(&client->error_texts);
    free(client->path);
    free(client);
}

DEFINE_CLEANUP(struct kperf, kperf_free)

int kperf_new(struct kperf **client) {
    CLEANUP(kperf_freep) struct kperf *made = calloc(1, sizeof(*made));

    if (!made)
        return -ENOMEM;
    made->conn = CONN_INIT;
    made->timeout_ms = DEFAULT_TIMEOUT_MS;
    made->interrupt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (made->interrupt_fd < 0)
        return negative_errno();
    if (decoder_new(&made->decoder) < 0)
        return -ENOMEM;
    *client = TAKE_PTR(made);
    return 0;
}

int kperf_connect(struct kperf *client, const char *socket_path) {
    const char *named = secure_getenv("KPERF_SOCKET");
    char *path = strdup(socket_path ?: named && *named ? named : PROTO_DEFAULT_SOCKET);

    if (!path)
        return client_fail_errno(client, -ENOMEM);
    free(client->path);
    client->path = path;

    int r = conn_open(client, &client->conn);
    conn_apply_timeout(client, &client->conn);
    return r;
}

void kperf_set_timeout(struct kperf *client, int timeout_ms) {
    client->timeout_ms = timeout_ms;
    conn_apply_timeout(client, &client->conn);
}

void kperf_interrupt(struct kperf *client) {
    int saved = errno;

    eventfd_write(client->interrupt_fd, 1);
    errno = saved;
}
