/* The worker's side of one user's symbolizer, and the resolvers by which sessions use it. */
#pragma once

#include "lib/base/quota.h"
#include "lib/base/warnings.h"
#include "lib/record/resolver.h"

#include <sys/types.h>

struct symbolizer_client;

/*
 * Never blocks: the process is started when first needed, and again if it dies. It may use all the
 * room in `memory`. The quotas must outlive the client.
 */
MUST_CHECK int symbolizer_client_new(uid_t uid, struct quota *fds, struct quota *stored_bytes,
                                     struct quota *memory, struct symbolizer_client **symclient);
/* Ends the process, and never blocks. Its resolvers must have been freed. Takes NULL. */
void symbolizer_client_free(struct symbolizer_client *symclient);

/* Safe from any thread. `warnings` must outlive the resolver. */
MUST_CHECK int resolver_new(struct symbolizer_client *symclient, struct warnings *warnings,
                            struct resolver **resolver);
/* Every DSO must have been released. Takes NULL. */
void resolver_free(struct resolver *resolver);
