/* The DSOs that the symbolizer has parsed, by struct dso_key. */
#pragma once

#include "daemon/symbolizer/elf/kallsyms.h"
#include "daemon/symbolizer/runtime/jit_map.h"
#include "daemon/symbolizer/runtime/runtime.h"
#include "daemon/symbolizer/unwind/rules.h"

#define CACHE_KEYS_MAX 8192

struct jit_state {
    struct jit_map map;
    struct table answers;  /* an address to the id, in `symbols`, of what it was named */
    struct intern symbols; /* each is a start address and a name */
    struct buffer tail;    /* the last bytes read, to tell appending from rewriting */
};

/* Only the part for its kind of DSO is in use. */
struct cache_entry {
    struct elf_image *image;
    struct cfi_rules rules;
    enum {
        FRAME_POINTERS_UNKNOWN,
        FRAME_POINTERS_KEPT,
        FRAME_POINTERS_OMITTED
    } frame_pointers;
    struct runtime_file runtime;
    struct jit_state jit;
    struct kallsyms kallsyms;
    uint64_t read_at; /* of kallsyms */

    int error;      /* of the last attempt to read it */
    uint64_t tried; /* the generation of that attempt */
    uint64_t used;  /* the number of the last request */
    ARRAY(struct dso_key) keys;
};

struct dso_cache {
    struct table by_key;
    ARRAY(struct cache_entry *) entries;
    uint64_t budget; /* for the whole heap */
    uint64_t request;
};

/* The entry under `key`, which is made if need be. NULL when out of memory. */
struct cache_entry *cache_get(struct dso_cache *cache, const struct dso_key *key);
/*
 * If another entry holds a copy of `file`, moves the key of the empty `entry` to it. Returns the
 * entry that has the key.
 */
struct cache_entry *cache_share(struct dso_cache *cache, struct cache_entry *entry,
                                const struct elf_file *file);
/*
 * Evicts the least recently used entries until the heap is within `budget`, but none that this
 * request has used. Returns whether it evicted any.
 */
bool cache_trim(struct dso_cache *cache, uint64_t budget);
