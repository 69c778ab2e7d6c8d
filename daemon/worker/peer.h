/* Who is at the other end of a connection, as the kernel vouches. */
#pragma once

#include "daemon/worker/access.h"
#include "daemon/worker/user.h"
#include "lib/target/client_creds.h"

struct peer {
    struct credentials credentials;
    pid_t pid; /* 0 if it is outside the daemon's pid namespace */
    struct user *user;
    struct client_creds *creds; /* NULL until identified, and if that failed */
    int identify_result;
    unsigned rights;
};

/* Takes the ids from the socket. Never blocks. */
MUST_CHECK int peer_init(struct peer *peer, struct users *users, int socket);
void peer_apply_policy(struct peer *peer);
void peer_deinit(struct peer *peer);
/* Finds the peer's namespaces and capabilities. Blocks. */
void peer_identify(struct peer *peer, int socket);
/* Refuses a peer that could not be identified. */
MUST_CHECK int peer_check_identified(const struct peer *peer, struct error *error);

/* What the policy's `rights` come to for this client, on this daemon. */
struct access access_for(const struct users *users, const struct client_creds *creds,
                         unsigned rights);
