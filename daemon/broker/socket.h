/* The listening socket of a daemon that the service manager has not given one. */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>

/* Binds a socket that everyone may use. A stale one is replaced; a live one, or a file, is not. */
MUST_CHECK int socket_bind(int *fd, const char *path, uid_t owner, struct error *error);
