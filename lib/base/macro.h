/* Small helpers for ownership and arithmetic, used by every other folder. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define CLEANUP(function) __attribute__((cleanup(function)))
#define PRINTF_LIKE(format_at, arguments_at) \
    __attribute__((format(printf, format_at, arguments_at)))
#define MUST_CHECK __attribute__((warn_unused_result))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#endif
#ifndef SANITIZED
#define SANITIZED 0
#endif

/* Moves ownership out of a variable that has a cleanup attribute. */
#define TAKE_PTR(variable)                        \
    ({                                            \
        __typeof__(variable) taken_ = (variable); \
        (variable) = NULL;                        \
        taken_;                                   \
    })
#define TAKE_FD(variable)        \
    ({                           \
        int taken_ = (variable); \
        (variable) = -1;         \
        taken_;                  \
    })

#define SWAP(a, b)                    \
    do {                              \
        __typeof__(a) swapped_ = (a); \
        (a) = (b);                    \
        (b) = swapped_;               \
    } while (0)

/* Defines `functionp`, for CLEANUP on a pointer that `function` frees. */
#define DEFINE_CLEANUP(type, function)              \
    static inline void function##p(type **object) { \
        if (*object)                                \
            function(*object);                      \
    }

static inline void freep(void *pointer) {
    free(*(void **)pointer);
}

/* Closes *fd if it is open, and leaves -1 there. errno is kept. */
static inline void closep(int *fd) {
    if (*fd >= 0) {
        int saved = errno;
        close(TAKE_FD(*fd));
        errno = saved;
    }
}

/* -errno after a failed call; never 0. */
static inline int negative_errno(void) {
    int saved = errno;
    return saved > 0 ? -saved : -EIO;
}
