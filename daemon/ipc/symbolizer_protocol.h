/*
 * What the server and a symbolizer say to each other, on a stream socket. The server sends one
 * request at a time. Before its REPLY, the symbolizer may ask for files: each NEED gets a FILE.
 * Numbers are varints.
 *
 * A request begins with its modules: their number, and the kind, key, era and barred tasks of each.
 * The rest refers to them by index. A reply ends with a byte of findings for each, and may answer
 * only the first queries.
 *
 *   NAME            lines, then to the end: module, offset, is a return address
 *     reply         per query: build id, kernel module, address, symbol start, symbol size, and the
 *                   number of functions with the name, symbol, file and line of each
 *   UNWIND          to the end: the number of an earlier list of mappings, or 0 and a new one (its
 *                   length, and the start, end, offset and module of each); raw registers; the
 *                   stack's offset and size in the exchange; the chain's length, and it raw
 *     reply         per query: whole, depth, raw addresses, raw is_return
 *   FRAME_POINTERS  nothing
 *     reply         whether the first module keeps them
 *   NEED            module, role, place, name
 *   FILE            errno, next place, size, mtime. With it comes the fd of
 *                   kallsyms, or a socket on which the opener has put the file's.
 */
#pragma once

#include "lib/base/buffer.h"

#include <stdatomic.h>

#define MESSAGE_BYTES_MAX (16 * MIB)
#define REPLY_BYTES_ENOUGH (4 * MIB)
#define EXCHANGE_STACK_BYTES (512 * KIB)

enum message_type {
    MESSAGE_HELLO, /* carries the memfd of the exchange; not answered */
    MESSAGE_NAME,
    MESSAGE_UNWIND,
    MESSAGE_FRAME_POINTERS,
    MESSAGE_REPLY,
    MESSAGE_NEED,
    MESSAGE_FILE,
};

/* What can be barred for a module that has brought a symbolizer down. */
enum task {
    TASK_LOAD = 1 << 0, /* and with it, all */
    TASK_SYMBOLS = 1 << 1,
    TASK_LINES = 1 << 2,
    TASK_UNWIND = 1 << 3,
};

enum finding {
    FINDING_DAMAGED = 1 << 0,
    FINDING_TOO_BIG = 1 << 1,
    FINDING_CHANGED = 1 << 2,
    FINDING_UNREADABLE = 1 << 3,
    FINDING_FRESH = 1 << 4,    /* nothing is remembered of earlier answers from this JIT map */
    FINDING_OUTDATED = 1 << 5, /* one of those no longer holds */
};

/* Memory that both share. The server believes none of it, and reads only the first three. */
struct exchange {
    _Atomic uint32_t progress; /* changes while work goes on */
    _Atomic uint32_t dso;      /* 1 + the index of the one being worked on; or 0 */
    _Atomic uint32_t task;
    _Alignas(64) uint8_t stacks[EXCHANGE_STACK_BYTES];
};

/* One end of the socket. */
struct channel {
    int socket;
    /* Called in place of blocking; an error ends the transfer. NULL just blocks. */
    int (*wait)(struct channel *channel, short events);
};

/* `fd` may be -1. */
MUST_CHECK int channel_send(struct channel *channel, enum message_type type,
                            const struct buffer *body, int fd);
/* Returns the type; -EPIPE at the end. A passed fd goes to `fd`, which is NULL if none may come. */
MUST_CHECK int channel_receive(struct channel *channel, struct buffer *body, int *fd);
/* The fd that comes with the next byte. */
int channel_receive_fd(struct channel *channel);
