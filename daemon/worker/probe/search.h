/* Finds what a user's patterns name in the files of a target, and defines probes there. */
#pragma once

#include "daemon/worker/session/session_ops.h"
#include "daemon/worker/symclient/probes.h"

struct probe_search {
    struct session_ctx *ctx;
    struct error *error;
    struct resolver *resolver;
    struct warnings file_warnings; /* the resolver's */
    ARRAY(struct dso *) files;     /* the target's, and then those that patterns gave paths to */
    size_t target_files;
    size_t defined;
    uint64_t sample_type; /* of each probe */
    struct arena arena;
};

/* Checks the right and the target, and lists its files. Deinitialize it even after a failure. */
MUST_CHECK int probe_search_init(struct probe_search *search, struct session_ctx *ctx,
                                 const struct open_request *request, struct error *error);
void probe_search_deinit(struct probe_search *search);
/*
 * Sets `matches` to what [FILE:]GLOB or [FILE:]PROVIDER:NAME names. What cannot be probed is left
 * out with a warning, and it is an error if nothing is left.
 */
MUST_CHECK int probe_search_find(struct probe_search *search, enum probe_match_kind kind,
                                 const char *text, struct probe_matches *matches);
/* Appends a probe to `list`. */
MUST_CHECK int probe_search_define(struct probe_search *search, struct event_list *list,
                                   const char *name, const struct probe_match *site,
                                   struct probe_tag tag);
/* Sets the error for more than PROBE_SITES_MAX. */
int probe_search_refuse_many(struct probe_search *search);

static inline const char *dso_base_name(const struct dso *dso) {
    return strrchr(dso->path, '/') ? strrchr(dso->path, '/') + 1 : dso->path;
}
