/* The daemon's side of lib/target/client_creds.h, which the worker and the opener both apply. */
#pragma once

#include "lib/target/client_creds.h"

bool namespace_equal(struct namespace_id a, struct namespace_id b);
MUST_CHECK int namespace_identify(int fd, struct namespace_id *id);
