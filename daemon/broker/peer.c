#include "daemon/broker/peer.h"

#include "lib/proc/proc.h"
#include "lib/proc/proc_path.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#ifndef SO_PEERPIDFD /* Linux 6.5 */
#define SO_PEERPIDFD 77
#endif

/* The broker has the privilege already. */
int privileged_proc_open(int32_t tid, enum proc_file file) {
    return proc_path_open(tid, file);
}

int peer_read_ids(struct peer_identity *peer, int socket) {
    struct ucred ids;
    socklen_t size = 0;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &ids, &(socklen_t){sizeof(ids)}) < 0 ||
        (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE))
        return negative_errno();
    peer->creds.uid = ids.uid;
    peer->pid = ids.pid;
    peer->grant = calloc(1, sizeof(*peer->grant) + sizeof(gid_t) + size);
    if (!peer->grant)
        return -ENOMEM;
    if (size && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, peer->grant->groups + 1, &size) < 0)
        return negative_errno();
    peer->grant->groups[0] = ids.gid;
    peer->grant->group_count = (uint32_t)MIN(1 + size / sizeof(gid_t), GRANT_GROUPS_MAX);
    return 0;
}

/* Opens a namespace of `pid`. Returns 1 if it is not the daemon's. */
static int namespace_adopt(int32_t pid, enum proc_file file, int *fd, struct namespace_id *id) {
    struct stat own;

    if (stat(file == PROC_PID_NAMESPACE ? "/proc/self/ns/pid" : "/proc/self/ns/user", &own) < 0)
        return negative_errno();
    *fd = proc_open(pid, file);

    int r = *fd < 0 ? *fd : namespace_identify(*fd, id);

    return r < 0 ? r : !namespace_equal(*id, (struct namespace_id){own.st_dev, own.st_ino});
}

/* `pidfd` pins the process; if that is -1, the process must still have the peer's uid. */
static int peer_read_process(struct peer_identity *peer, int pidfd) {
    struct client_creds *creds = &peer->creds;
    struct proc_status status;
    /*
     * Before the namespaces: unshare gives a process every capability, and it cannot return. In the
     * other order, those could be taken for capabilities in the daemon's user namespace.
     */
    int r = proc_read_status(peer->pid, &status);

    if (r < 0)
        return r;

    /* Capabilities gained by an exec, before or during that read, have made it non-dumpable. */
    bool dumpable =
        status.file_owner == creds->uid && (!creds->uid || client_still_owns(creds, peer->pid));
    int other_pids = namespace_adopt(peer->pid, PROC_PID_NAMESPACE, &creds->pid_namespace_fd,
                                     &creds->pid_namespace);

    if (other_pids < 0)
        return other_pids;

    int other_users = namespace_adopt(peer->pid, PROC_USER_NAMESPACE, &creds->user_namespace_fd,
                                      &creds->user_namespace);

    if (other_users < 0)
        return other_users;
    /* A pidfd gets POLLIN when its process exits; until then, all that was read was its own. */
    if (pidfd >= 0 ? poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, 0) != 0
                   : status.uids[1] != creds->uid)
        return -ESRCH;
    if (status.uids[1] == creds->uid && dumpable)
        peer->grant->capabilities = status.capabilities;
    creds->pid_level = status.levels - 1;
    creds->confined = other_pids || other_users;
    return 0;
}

void peer_identify(struct peer_identity *peer, int socket) {
    CLEANUP(closep) int pidfd = -1;

    if (peer->pid <= 0)
        peer->error = -ESRCH;
    else if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){sizeof(pidfd)}) <
                 0 &&
             errno != ENOPROTOOPT)
        peer->error = negative_errno();
    else
        peer->error = peer_read_process(peer, pidfd);
    if (peer->error || !peer->creds.confined) {
        closep(&peer->creds.pid_namespace_fd);
        closep(&peer->creds.user_namespace_fd);
    }
    if (!peer->error)
        return;
    peer->creds.confined = true;
    peer->creds.pid_namespace = peer->creds.user_namespace = (struct namespace_id){0};
}

void peer_identity_deinit(struct peer_identity *peer) {
    closep(&peer->creds.pid_namespace_fd);
    closep(&peer->creds.user_namespace_fd);
    free(TAKE_PTR(peer->grant));
}
