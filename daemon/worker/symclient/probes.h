/* What the symbolizer finds in a file for probes. These block; the answers are in `arena`. */
#pragma once

#include "daemon/ipc/symbolizer_protocol.h"
#include "lib/base/array.h"
#include "lib/record/probe_tag.h"
#include "lib/record/resolver.h"

struct probe_match {
    struct dso *dso;
    const char *name;
    uint64_t address, offset;
    uint64_t semaphore; /* its offset; or 0 */
    uint64_t frame;     /* equal for USDT sites with the same stack pointer in a call; or 0 */
    enum probe_refusal refusal;
};

struct probe_matches {
    struct probe_match *items; /* as ARRAY(struct probe_match) */
    size_t count;
    size_t capacity;
};

struct body_site {
    uint64_t offset;
    uint16_t roles;
    uint64_t target;    /* a tail call's address */
    const char *import; /* or the name of the function in another file; else NULL */
};

struct function_body {
    enum probe_refusal refusal;
    unsigned flags;
    uint64_t counted_at; /* an offset */
    const struct body_site *sites;
    size_t site_count;
};

/* Appends at most one more than PROBE_SITES_MAX. */
MUST_CHECK int resolver_match_probes(struct resolver *resolver, struct dso *dso,
                                     enum probe_match_kind kind, const char *pattern,
                                     struct arena *arena, struct probe_matches *matches);
MUST_CHECK int resolver_read_body(struct resolver *resolver, struct dso *dso, uint64_t address,
                                  struct arena *arena, struct function_body *body);
/* As opener_define_probe. */
int resolver_define_probe(struct resolver *resolver, struct dso *dso, uint64_t offset,
                          uint64_t semaphore, struct probe_tag tag, uint64_t *key);
