/* Brings back the sessions among the fds that the service manager passed. */
#pragma once

#include "daemon/worker/session/maintenance.h"

/* Blocks. */
void sessions_restore(struct maintenance *maintenance, struct users *users, char *const *fd_names,
                      int fd_count);
