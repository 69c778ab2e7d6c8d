/*
 * The callers of a Python function within one native frame, from 3.11. The thread's frames are read
 * soon after a sample, and remembered. A chain is used for a sample only if it ended in the same
 * code, in a frame at the same address, under a native frame at the same address. As frames are
 * allocated end to end, that address stands for the sizes of all the callers. So where an outer
 * native frame has not kept those two pointers, the chain of its callee goes on in it.
 */
#pragma once

#include "daemon/symbolizer/runtime/cpython_code.h"
#include "lib/base/intern.h"

#define WORDS_MAX 160 /* of a native frame, with its registers */

/* What a native frame of the interpreter holds. Registers come first: they are never stale. */
struct eval_words {
    uint64_t words[WORDS_MAX];
    size_t registers, own, count; /* the words from `own` on are its caller's too */
    uint64_t bottom, top;         /* of the frame */
    const struct frame_state *state;
    uint64_t trampoline; /* its return address in one of -X perf, which inlines no call; or 0 */
};

/* A frame that was seen as a caller. */
struct chain_node {
    uint64_t function, code_serial;
    uint64_t anchor; /* as below */
    uint64_t caller; /* the number of a node, or 0 */
};

/* A Python frame that was seen, under the hash of its code and address. */
struct seen_frame {
    uint64_t anchor; /* an address within the native frame that ran its chain */
    uint64_t caller;
};

struct python_chains {
    struct python_codes *codes; /* borrowed */
    uint64_t runtime;           /* &_PyRuntime */
    struct table threads;       /* a tid to its PyThreadState */
    struct table read_in;       /* a tid to the request in which it was last read */
    struct table still_in;      /* a tid to the request in which it was found not to move */
    unsigned rereads;           /* not yet earned back */
    uint64_t frames_walked;
    struct intern nodes;
    struct table seen;
    struct arena arena;
};

/* Forgets every thread and frame. */
void python_chains_clear(struct python_chains *chains);
/* The number of entries in its largest table. */
size_t python_chains_size(const struct python_chains *chains);
/* Reads the thread whose native frame this is, unless that has been done in this request. */
void python_chains_read(struct python_chains *chains, struct runtime_process *process, int32_t tid,
                        const struct eval_words *eval);
/* The frame in which this native frame was running `code`, if that has been seen; else NULL. */
const struct seen_frame *python_chains_find(const struct python_chains *chains,
                                            const struct python_code *code,
                                            const struct eval_words *eval);
/* The same, by reading the thread again and again, within limits. */
const struct seen_frame *python_chains_reread(struct python_chains *chains,
                                              struct runtime_process *process, int32_t tid,
                                              const struct python_code *code,
                                              const struct eval_words *eval);
/* The node with that number, if this native frame ran it; else NULL. */
const struct chain_node *python_chains_node(const struct python_chains *chains, uint64_t number,
                                            const struct eval_words *eval);
