/* The system calls that the daemon cannot do without. */
#pragma once

#include "lib/base/error.h"

/*
 * Fails, naming the call, if the kernel lacks one, a seccomp filter forbids it, or libseccomp
 * cannot allow it. No version is compared, as vendors backport calls and containers take them away.
 */
int kernel_features_check(struct error *error);
