/*
 * The error convention: a function returns a negative errno. One that can fail for a reason that a
 * user must hear also takes a `struct error *` (NULL is allowed) and fills it in.
 */
#pragma once

#include "lib/base/macro.h"

/* The kind, its stable name in the protocol, and the errno that goes with it. */
#define ERROR_KINDS(X)                                     \
    X(ERROR_INVALID_ARGUMENT, "InvalidArgument", EINVAL)   \
    X(ERROR_INVALID_EVENT, "InvalidEvent", EINVAL)         \
    X(ERROR_INVALID_CPU, "InvalidCpu", EINVAL)             \
    X(ERROR_INVALID_RATE, "InvalidRate", ERANGE)           \
    X(ERROR_INVALID_STATE, "InvalidState", EBADFD)         \
    X(ERROR_NO_SUCH_PROCESS, "NoSuchProcess", ESRCH)       \
    X(ERROR_NO_SUCH_CGROUP, "NoSuchCgroup", ENOENT)        \
    X(ERROR_NO_SUCH_SESSION, "NoSuchSession", ENOENT)      \
    X(ERROR_NAME_TAKEN, "NameTaken", EEXIST)               \
    X(ERROR_PERMISSION_DENIED, "PermissionDenied", EACCES) \
    X(ERROR_QUOTA_EXCEEDED, "QuotaExceeded", EDQUOT)       \
    X(ERROR_UNSUPPORTED, "Unsupported", EOPNOTSUPP)        \
    X(ERROR_CANNOT_SPLIT, "CannotSplit", EINVAL)           \
    X(ERROR_BUSY, "Busy", EBUSY)                           \
    X(ERROR_OUT_OF_RESOURCES, "OutOfResources", ENOMEM)    \
    X(ERROR_FAILED, "Failed", EIO)

enum error_kind {
    ERROR_NONE,
#define X(kind, name, number) kind,
    ERROR_KINDS(X)
#undef X
    ERROR_KIND_COUNT,
};

struct error {
    enum error_kind kind;
    char cause[512];  /* what is wrong, as a sentence */
    char remedy[384]; /* what the user can do about it, as a sentence */
};

const char *error_kind_name(enum error_kind kind);
/* Negative. */
int error_kind_errno(enum error_kind kind);

/* Sets the kind, the remedy and a formatted cause. Returns the kind's negative errno. */
int error_set(struct error *error, enum error_kind kind, const char *remedy, const char *cause, ...)
    PRINTF_LIKE(4, 5);
/* Replaces the remedy with a formatted one. */
void error_remedy(struct error *error, const char *remedy, ...) PRINTF_LIKE(2, 3);
/* Unless `error` is set, explains negative errno `r` as "Could not ACTION: ...". Returns `r`. */
int error_from_errno(struct error *error, int r, const char *action);
