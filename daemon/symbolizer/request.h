/* One request inside the symbolizer, and the modules that it is about. */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"
#include "daemon/symbolizer/cache.h"
#include "lib/record/resolver.h"

struct symbolizer {
    struct channel channel;
    struct exchange *exchange;
    struct cache cache;
};

struct subject {
    struct file_source source; /* first, for the way back from it */
    struct symbolizer *symbolizer;
    uint32_t index;
    enum dso_kind kind;
    uint64_t key;
    unsigned barred;
    unsigned findings;
    struct entry *entry; /* NULL until it is needed */
};

struct symbolizer_request {
    struct symbolizer *symbolizer;
    struct cursor in;
    struct buffer *out;
    struct subject *subjects;
    size_t subject_count;
};

/* Each appends its reply. An error means that the request made no sense. */
MUST_CHECK int request_name(struct symbolizer_request *request);
MUST_CHECK int request_unwind(struct symbolizer_request *request);
MUST_CHECK int request_frame_pointers(struct symbolizer_request *request);

/* Reads the list of modules. */
MUST_CHECK int request_read_subjects(struct symbolizer_request *request);
/* Reads the index of a module. NULL if there is no such module. */
struct subject *request_take_subject(struct symbolizer_request *request);

/* Tells the server whom to blame if this process now dies or hangs. False if `task` is barred. */
static inline bool subject_begin(struct subject *subject, enum task task) {
    struct exchange *exchange = subject->symbolizer->exchange;
    uint32_t progress = atomic_load_explicit(&exchange->progress, memory_order_relaxed);

    atomic_store_explicit(&exchange->progress, progress + 1, memory_order_relaxed);
    atomic_store_explicit(&exchange->dso, subject->index + 1, memory_order_relaxed);
    atomic_store_explicit(&exchange->task, task, memory_order_relaxed);
    return !(subject->barred & (task | TASK_LOAD));
}

/* These read what is needed if the cache lacks it. With NULL, the findings say why. */
struct image *subject_image(struct subject *subject);
struct jit_state *subject_jit(struct subject *subject);
/* Reads kallsyms again if `address` is in code that may have come since. */
struct kallsyms *subject_kallsyms(struct subject *subject, uint64_t address);

/* What the server should hear of the module, at the end of the request. */
unsigned subject_findings(const struct subject *subject);

/* Looks an address up, and remembers the answer so as to notice when it becomes wrong. */
bool jit_state_answer(struct jit_state *jit, uint64_t address, struct symbol *found);
