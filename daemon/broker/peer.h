/* Who is at the other end of a connection, as the kernel reports it. */
#pragma once

#include "daemon/ipc/client_creds.h"
#include "daemon/ipc/rights.h"

struct peer_identity {
    struct client_creds creds; /* owns its fds */
    struct grant_info *grant;  /* only the groups and the capabilities are set */
    pid_t pid;                 /* 0 if it is outside the daemon's pid namespace */
    int error;                 /* why its namespaces are unknown; it is then in none */
};

#define PEER_IDENTITY_NONE \
    ((struct peer_identity){.creds = {.pid_namespace_fd = -1, .user_namespace_fd = -1}})

/* Takes the ids from the socket. */
MUST_CHECK int peer_read_ids(struct peer_identity *peer, int socket);
/* Finds the namespaces and capabilities, or sets `error`. */
void peer_identify(struct peer_identity *peer, int socket);
void peer_identity_deinit(struct peer_identity *peer);
