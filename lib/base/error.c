#include "lib/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    int number;
} kinds[ERROR_KIND_COUNT] = {
#define X(kind, name, number) [kind] = {name, number},
    ERROR_KINDS(X)
#undef X
};

const char *error_kind_name(enum error_kind kind) {
    return kinds[kind].name;
}

int error_kind_errno(enum error_kind kind) {
    return -kinds[kind].number;
}

int error_set(struct error *error, enum error_kind kind, const char *remedy, const char *cause,
              ...) {
    if (error) {
        va_list arguments;

        error->kind = kind;
        va_start(arguments, cause);
        vsnprintf(error->cause, sizeof(error->cause), cause, arguments);
        va_end(arguments);
        snprintf(error->remedy, sizeof(error->remedy), "%s", remedy);
    }
    return error_kind_errno(kind);
}

void error_remedy(struct error *error, const char *remedy, ...) {
    va_list arguments;

    if (!error)
        return;
    va_start(arguments, remedy);
    vsnprintf(error->remedy, sizeof(error->remedy), remedy, arguments);
    va_end(arguments);
}

int error_from_errno(struct error *error, int r, const char *action) {
    bool exhausted = r == -ENOMEM || r == -EMFILE || r == -ENFILE || r == -ENOBUFS || r == -EAGAIN;
    char text[128];

    /* See lib/privileged.h. */
    if (error && error->kind == ERROR_NONE && r == -ETIME)
        error_set(
            error, ERROR_FAILED,
            "Try again: an opener that hangs is replaced. If it persists, see the daemon's log.",
            "Could not %s: the daemon's opener did not answer in time.", action);
    if (error && error->kind == ERROR_NONE)
        error_set(error, exhausted ? ERROR_OUT_OF_RESOURCES : ERROR_FAILED,
                  exhausted ? "Close sessions that you no longer need, or try again later."
                            : "Try again; if it persists, see the daemon's log.",
                  "Could not %s: %s.", action, strerror_r(-r, text, sizeof(text)));
    return r;
}
