#include "daemon/ipc/control.h"

int control_receive_setup(struct notice *notice) {
    struct client_creds *creds = &notice->setup.creds;

    if (TEMP_FAILURE_RETRY(read(CONTROL_FD_NOTICES, notice, sizeof(*notice))) != sizeof(*notice) ||
        notice->type != NOTICE_SETUP)
        return -EPROTO;
    creds->pid_namespace_fd = creds->confined ? CONTROL_FD_PID_NAMESPACE : -1;
    creds->user_namespace_fd = creds->confined ? CONTROL_FD_USER_NAMESPACE : -1;
    return 0;
}
