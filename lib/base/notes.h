/*
 * Warnings that travel with a result: what was narrowed, lost or left out. Safe from any thread.
 * There is one note per code, and the latest text wins.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"

#include <pthread.h>

#define NOTES_MAX 32
#define NOTE_CODE_MAX 32
#define NOTE_MESSAGE_MAX 480

struct note {
    char code[NOTE_CODE_MAX];       /* stable and camelCase */
    char message[NOTE_MESSAGE_MAX]; /* the cause, and the remedy if there is one */
};

struct notes {
    pthread_mutex_t lock;
    ARRAY(struct note) list; /* under `lock` */
};

#define NOTES_INIT ((struct notes){.lock = PTHREAD_MUTEX_INITIALIZER})

void notes_deinit(struct notes *notes);
/* NULL `notes` discards the note. */
void notes_add(struct notes *notes, const char *code, const char *format, ...) PRINTF_LIKE(3, 4);
void notes_remove(struct notes *notes, const char *code);
void notes_save(struct notes *notes, struct buffer *out);
void notes_restore(struct notes *notes, struct cursor *in);
