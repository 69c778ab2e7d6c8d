/* What the symbolizer has read, by the keys that the server gives to versions of files. */
#pragma once

#include "daemon/symbolizer/elf/jit_map.h"
#include "daemon/symbolizer/elf/kallsyms.h"
#include "daemon/symbolizer/unwind/rules.h"

#define CACHE_KEYS_MAX 8192

struct jit_state {
    struct jit_map map;
    struct table answers; /* an address to a hash of what was said of it */
    uint64_t tail_hash;   /* of the last bytes read, to tell growth from rewriting */
};

/* Only the part for its kind of module is in use. */
struct entry {
    struct image *image;
    struct rules rules;
    enum {
        FRAME_POINTERS_UNKNOWN,
        FRAME_POINTERS_KEPT,
        FRAME_POINTERS_OMITTED
    } frame_pointers;
    struct jit_state jit;
    struct kallsyms kallsyms;
    uint64_t read_at; /* of kallsyms */

    int error;      /* of the last attempt to read it */
    uint64_t tried; /* the era of that attempt */
    uint64_t used;  /* the number of the last request */
    ARRAY(uint64_t) keys;
};

struct cache {
    struct table by_key;
    ARRAY(struct entry *) entries;
    uint64_t budget; /* for the whole heap */
    uint64_t request;
};

/* The entry under `key`, which is made if need be. NULL when out of memory. */
struct entry *cache_get(struct cache *cache, uint64_t key);
/* Moves the key of the empty `entry` to one that holds a copy of `file`, if any. Returns its own.
 */
struct entry *cache_share(struct cache *cache, struct entry *entry, const struct elf_file *file);
/*
 * Drops the least recently used until the heap is within `budget`, but none that this request has
 * used. Returns whether it dropped any.
 */
bool cache_trim(struct cache *cache, uint64_t budget);
