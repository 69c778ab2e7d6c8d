/* One request inside the symbolizer, and the DSOs that it is about. */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"
#include "daemon/symbolizer/cache.h"
#include "daemon/symbolizer/runtime/processes.h"
#include "lib/record/resolver.h"

struct symbolizer {
    struct symbolizer_channel channel;
    struct symbolizer_shm *shm;
    struct dso_cache cache;
    struct runtime_processes runtimes;
};

struct request_dso {
    struct file_source source; /* first, so that `open` can cast it back */
    struct symbolizer *symbolizer;
    uint32_t index;
    struct dso_key key;
    unsigned denylisted;
    unsigned status;
    struct cache_entry *entry; /* NULL until it is needed */
    bool may_be_library;       /* of a runtime, by its name */
    bool is_examined;          /* for a runtime, in this request */
};

struct symbolizer_request {
    struct symbolizer *symbolizer;
    struct cursor in;
    struct buffer *out;
    struct request_dso *dsos;
    size_t dso_count;
};

/* Each appends its reply. An error means that the request is malformed. */
MUST_CHECK int request_name(struct symbolizer_request *request);
MUST_CHECK int request_unwind(struct symbolizer_request *request);
MUST_CHECK int request_frame_pointers(struct symbolizer_request *request);
MUST_CHECK int request_probe_match(struct symbolizer_request *request);
MUST_CHECK int request_probe_body(struct symbolizer_request *request);

/* Reads the list of DSOs. */
MUST_CHECK int request_read_dsos(struct symbolizer_request *request);
/* Reads the index of a DSO. NULL if there is no such DSO. */
struct request_dso *request_take_dso(struct symbolizer_request *request);

/* Records the DSO and phase, in case this process crashes or hangs. False if denylisted. */
static inline bool request_dso_begin(struct request_dso *dso, enum symbolizer_phase phase) {
    struct symbolizer_shm *shm = dso->symbolizer->shm;
    uint32_t progress = atomic_load_explicit(&shm->progress, memory_order_relaxed);

    atomic_store_explicit(&shm->progress, progress + 1, memory_order_relaxed);
    atomic_store_explicit(&shm->dso, dso->index + 1, memory_order_relaxed);
    atomic_store_explicit(&shm->phase, phase, memory_order_relaxed);
    return !(dso->denylisted & (phase | PHASE_LOAD));
}

/* These load what the cache lacks. After NULL, the status says why. */
struct elf_image *request_dso_image(struct request_dso *dso);
struct jit_state *request_dso_jit(struct request_dso *dso);
/* NULL unless it is the file of a runtime. */
const struct runtime_file *request_dso_runtime(struct request_dso *dso);
/* Rereads kallsyms if `address` is in code that may have been loaded since. */
struct kallsyms *request_dso_kallsyms(struct request_dso *dso, uint64_t address);

/* An fd of the memory of the process of an UNWIND query. */
int request_memory(struct symbolizer *symbolizer, uint64_t query);

/* The bits of enum dso_status for the reply. */
unsigned request_dso_status(const struct request_dso *dso);

/* As jit_map_find_at, and remembers the answer so as to notice when it becomes wrong. */
uint32_t jit_state_answer(struct jit_state *jit, uint64_t address, uint64_t time,
                          struct symbol *found);
