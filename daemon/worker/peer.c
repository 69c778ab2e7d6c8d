#include "daemon/worker/peer.h"

#include <string.h>
#include <sys/socket.h>

#ifndef SO_PEERPIDFD /* Linux 6.5 */
#define SO_PEERPIDFD 77
#endif

static int read_groups(struct credentials *credentials, int socket, gid_t primary) {
    socklen_t size = 0;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE)
        return negative_errno();
    credentials->groups = malloc(size + sizeof(gid_t));
    if (!credentials->groups)
        return -ENOMEM;
    if (size && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, credentials->groups + 1, &size) < 0)
        return negative_errno();
    credentials->groups[0] = primary;
    credentials->group_count = 1 + size / sizeof(gid_t);
    return 0;
}

int peer_init(struct peer *peer, struct users *users, int socket) {
    struct ucred ids;
    socklen_t size = sizeof(ids);

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &ids, &size) < 0)
        return negative_errno();
    *peer = (struct peer){.credentials.uid = ids.uid, .pid = ids.pid};

    int r = read_groups(&peer->credentials, socket, ids.gid);

    if (r < 0)
        return r;
    peer->user = user_get(users, ids.uid);
    if (!peer->user)
        return -ENOMEM;
    peer_apply_policy(peer);
    return 0;
}

void peer_apply_policy(struct peer *peer) {
    peer->rights = user_apply_policy(peer->user, &peer->credentials);
}

void peer_deinit(struct peer *peer) {
    client_creds_unref(TAKE_PTR(peer->creds));
    user_unref(TAKE_PTR(peer->user));
    credentials_deinit(&peer->credentials);
}

void peer_identify(struct peer *peer, int socket) {
    CLEANUP(closep) int pidfd = -1;
    socklen_t size = sizeof(pidfd);

    if (peer->pid <= 0)
        peer->identify_result = -ESRCH;
    else if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) < 0 &&
             errno != ENOPROTOOPT)
        peer->identify_result = negative_errno();
    else
        peer->identify_result =
            client_creds_new(peer->pid, pidfd, peer->credentials.uid, peer->credentials.groups[0],
                             peer->user->engine.fds, &peer->creds);
}

int peer_check_identified(const struct peer *peer, struct error *error) {
    int r = peer->identify_result;

    if (peer->creds)
        return 0;
    if (r == -ENOMEM || r == -EMFILE || r == -ENFILE || r == -EDQUOT)
        return error_set(error, ERROR_OUT_OF_RESOURCES, "Connect again in a moment.",
                         "The daemon lacked the memory or the fds to identify you.");
    return error_set(error, ERROR_PERMISSION_DENIED,
                     "Connect from a process that stays alive, within the daemon's pid namespace. "
                     "A daemon without privileges serves only its own user.",
                     "The daemon cannot tell which process made this connection (%s).",
                     strerror(-r));
}

struct access access_for(const struct users *users, const struct client_creds *creds,
                         unsigned rights) {
    struct access access = {
        .held = rights, .confined = creds->confined, .user_only = users->user_only};

    if (access.confined)
        access.held &= ~(unsigned)RIGHT_ADDRESSES;
    if (access.user_only)
        access.held &= ~(unsigned)RIGHT_KERNEL;
    return access;
}
