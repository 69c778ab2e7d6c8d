/* Takes over the sessions among the fds that the service manager passed, and starts their workers.
 */
#pragma once

#include "daemon/broker/broker.h"

void broker_restore(struct broker *broker, char *const *fd_names, int fd_count);
