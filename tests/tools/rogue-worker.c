/*
 * Takes kperfd-worker's place for the uid in $ROGUE_UID, and execs $REAL_WORKER for any other.
 *
 * It gives each client its grant's id, the size of a perf_event_attr, and the worker's own fds: the
 * request and reply channels and the opener's control socket. It answers pings with a seq of 0.
 */
#include "daemon/ipc/control.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(3 * sizeof(int))];
};

static void hand_over(int client, uint32_t grant, int opener) {
    const int fds[] = {CONTROL_FD_REQUESTS, CONTROL_FD_REPLIES, opener};
    uint32_t words[] = {grant, sizeof(struct perf_event_attr)};
    union rights rights = {.header = {.cmsg_len = CMSG_LEN(sizeof(fds)),
                                      .cmsg_level = SOL_SOCKET,
                                      .cmsg_type = SCM_RIGHTS}};

    memcpy(CMSG_DATA(&rights.header), fds, sizeof(fds));
    sendmsg(client,
            &(struct msghdr){.msg_iov = &(struct iovec){words, sizeof(words)},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights)},
            MSG_NOSIGNAL);
}

int main(int argc, char **argv) {
    const char *uid = getenv("ROGUE_UID");
    const char *real = getenv("REAL_WORKER");

    if (argc < 2 || !uid || !real)
        return EXIT_FAILURE;
    if (strcmp(argv[1], uid) != 0)
        return fexecve(open(real, O_PATH | O_CLOEXEC), argv, environ);
    for (int opener = -1;;) {
        struct notice notice;
        union rights rights = {.room = {0}};
        struct msghdr message = {.msg_iov = &(struct iovec){&notice, sizeof(notice)},
                                 .msg_iovlen = 1,
                                 .msg_control = &rights,
                                 .msg_controllen = sizeof(rights)};
        int fd;

        if (recvmsg(CONTROL_FD_NOTICES, &message, 0) <= 0)
            return EXIT_SUCCESS;
        memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
        if (notice.type == NOTICE_OPENER)
            opener = fd;
        if (notice.type == NOTICE_CONNECTION)
            hand_over(fd, notice.connection.grant, opener);
        if (notice.type == NOTICE_PING &&
            write(CONTROL_FD_REQUESTS,
                  &(struct control_request){REQUEST_PONG, .amount = notice.ping.policy_seq},
                  sizeof(struct control_request)) < 0)
            return EXIT_FAILURE;
    }
}
