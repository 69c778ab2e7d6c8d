/*
 * The protocol between the worker and a symbolizer, on a stream socket. The worker sends one
 * request at a time. Before its REPLY, the symbolizer may send FILE_REQUESTs, each of which gets a
 * FILE_REPLY. Numbers are varints.
 *
 * A request begins with its DSOs: their number, and the raw key, generation and denylisted phases
 * of each. The rest refers to them by index. A reply ends with a byte of enum dso_status for each,
 * and may answer only the first queries.
 *
 *   NAME            lines, then to the end: DSO, offset, is a return address; for JIT code, a time
 *     reply         per query: build id, kernel module, address, symbol start, symbol size, and the
 *                   number of functions with the name, symbol, file and line of each
 *   UNWIND          to the end: the number of an earlier list of mappings, or 0 and a new one (its
 *                   length, and the start, end, offset and DSO of each); raw registers; the stack's
 *                   offset and size in shared memory; the callchain's length, and it raw;
 *                   the process image and the tid. Each mapping also has its file's base name
 *     reply         per query: complete + 2 * the bits of enum runtime_outcome; with any of those,
 *                   the runtime's name, interval and text; then cut, stack end, depth, raw
 *                   addresses, raw is_return
 *   FRAME_POINTERS  nothing
 *     reply         whether the first DSO keeps them
 *   PROBE_MATCH     enum probe_match_kind, pattern; of the first DSO, as is the next
 *     reply         to the end: name, address, offset, semaphore, frame, enum probe_refusal
 *   PROBE_BODY      a function's address
 *     reply         enum probe_refusal, enum body_flags, the offset at which to count its calls;
 *                   to the end: offset, enum probe_role, a tail call's address, its import's name
 *   FILE_REQUEST    DSO, role, candidate, name
 *   FILE_REPLY      errno, next candidate. It carries the fd of kallsyms, or a socket on which the
 *                   opener has sent the file's.
 *   MEMORY_REQUEST  the index of an UNWIND query. It gets a FILE_REPLY too, with only the errno
 *   MEMORY          nothing. The opener sends it before that reply, with the fd of /proc/PID/mem
 */
#pragma once

#include "lib/base/buffer.h"

#include <stdatomic.h>

#define MESSAGE_BYTES_MAX (16 * MIB)
#define REPLY_SOFT_LIMIT (4 * MIB)
#define SHM_STACK_BYTES (512 * KIB)
#define INLINE_DEPTH_MAX 64
#define BUILD_ID_BYTES_MAX 64
#define JIT_DUMP_MAGIC "DTiJ" /* the first bytes of a jitdump */

enum symbolizer_message {
    MESSAGE_HELLO, /* carries the memfd of struct symbolizer_shm; not answered */
    MESSAGE_NAME,
    MESSAGE_UNWIND,
    MESSAGE_FRAME_POINTERS,
    MESSAGE_PROBE_MATCH,
    MESSAGE_PROBE_BODY,
    MESSAGE_REPLY,
    MESSAGE_FILE_REQUEST,
    MESSAGE_FILE_REPLY,
    MESSAGE_MEMORY_REQUEST,
    MESSAGE_MEMORY,
    MESSAGE_COUNT,
};

struct message_header {
    uint32_t type;
    uint32_t size;
};

/* One version of a DSO, under which the symbolizer caches it. What does not apply is 0. */
struct dso_key {
    uint64_t kind; /* enum dso_kind */
    uint64_t jit_id;
    uint64_t device, inode, size;
    int64_t mtime, ctime, btime;
};

enum file_role {
    FILE_DSO,
    FILE_BY_BUILD_ID,  /* the name is hexadecimal */
    FILE_BY_DEBUGLINK, /* the name has no directory */
    FILE_BY_ALTLINK,   /* the name is a path */
    FILE_BY_SUFFIX,    /* the name is added to the DSO's own */
    FILE_ROLE_COUNT,
};

/* The parts of the work on a DSO. One in which the DSO crashed a symbolizer is denylisted. */
enum symbolizer_phase {
    PHASE_LOAD = 1 << 0, /* denylisting this denylists all */
    PHASE_SYMBOLS = 1 << 1,
    PHASE_LINES = 1 << 2,
    PHASE_UNWIND = 1 << 3,
    PHASE_RUNTIME = 1 << 4, /* reading the memory of a process that runs it */
};

enum dso_status {
    DSO_STATUS_DAMAGED = 1 << 0,
    DSO_STATUS_TOO_BIG = 1 << 1,
    DSO_STATUS_CHANGED = 1 << 2,
    DSO_STATUS_UNREADABLE = 1 << 3,
    DSO_STATUS_FRESH = 1 << 4,    /* no earlier answer from this JIT map is known */
    DSO_STATUS_OUTDATED = 1 << 5, /* an earlier answer has become wrong */
    DSO_STATUS_RUNTIME = 1 << 6,  /* it is a runtime, whose functions only unwinding names */
};

#define PROBE_SITES_MAX 256 /* in a session; a reply has at most one more */

enum probe_match_kind {
    MATCH_FUNCTION, /* a glob, for symbols and their demangled names */
    MATCH_EXPORT,   /* the function to which the dynamic linker can bind this name */
    MATCH_USDT,     /* a glob for PROVIDER:NAME */
};

enum probe_refusal {
    REFUSAL_NONE,
    REFUSAL_IFUNC,
    REFUSAL_MACHINE,
    REFUSAL_UNDECODABLE,
    REFUSAL_INSTRUCTION,
    REFUSAL_BAD_NOTE,
    REFUSAL_COUNT,
};

enum body_flags {
    BODY_GO = 1 << 0,
    BODY_ESCAPES = 1 << 1, /* it can end with a jump to code that is not known */
    BODY_LOOPS = 1 << 2,   /* one call can pass the offset at which it is counted many times */
};

/* Shared memory. The worker trusts none of it, and reads only the first three members. */
struct symbolizer_shm {
    _Atomic uint32_t progress; /* changes while work goes on */
    _Atomic uint32_t dso;      /* 1 + the index of the one being worked on; or 0 */
    _Atomic uint32_t phase;
    _Atomic uint64_t image; /* in PHASE_RUNTIME: whose memory is being read */
    _Alignas(64) uint8_t stacks[SHM_STACK_BYTES];
};

/* One end of the socket. */
struct symbolizer_channel {
    int socket;
    /* Called in place of blocking; an error ends the transfer. NULL just blocks. */
    int (*wait)(struct symbolizer_channel *channel, short events);
};

/* `fd` may be -1. */
MUST_CHECK int channel_send(struct symbolizer_channel *channel, enum symbolizer_message type,
                            const struct buffer *body, int fd);
/* Returns the type; -EPIPE at EOF. A passed fd goes to `fd`, which is NULL if none is allowed. */
MUST_CHECK int channel_receive(struct symbolizer_channel *channel, struct buffer *body, int *fd);
/* Receives one byte, and returns the fd that it carries. */
int channel_receive_fd(struct symbolizer_channel *channel);
