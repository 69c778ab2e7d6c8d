/*
 * Warnings that travel with a result: what was narrowed, lost or left out. Safe from any thread.
 * There is one warning per code, and the latest text wins.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"

#include <pthread.h>

#define WARNINGS_MAX 32
#define WARNING_CODE_MAX 32
#define WARNING_MESSAGE_MAX 480

struct warning {
    char code[WARNING_CODE_MAX];       /* stable and camelCase */
    char message[WARNING_MESSAGE_MAX]; /* the cause, and the remedy if there is one */
};

struct warnings {
    pthread_mutex_t lock;
    ARRAY(struct warning) list; /* under `lock` */
};

#define WARNINGS_INIT ((struct warnings){.lock = PTHREAD_MUTEX_INITIALIZER})

void warnings_deinit(struct warnings *warnings);
/* NULL `warnings` discards the warning. */
void warnings_add(struct warnings *warnings, const char *code, const char *format, ...)
    PRINTF_LIKE(3, 4);
void warnings_remove(struct warnings *warnings, const char *code);
void warnings_save(struct warnings *warnings, struct buffer *out);
void warnings_restore(struct warnings *warnings, struct cursor *in);
