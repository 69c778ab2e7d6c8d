/* The server's side of one user's symbolizer, and the resolvers that sessions reach it through. */
#pragma once

#include "lib/base/warnings.h"
#include "lib/record/resolver.h"

#include <sys/types.h>

struct symbolizer_client;
struct user;

/* Never blocks: the process is started when first needed, and again if it dies. */
MUST_CHECK int symbolizer_client_new(struct user *user, struct symbolizer_client **symclient);
/* Ends the process, and never blocks. Its resolvers must have been freed. Takes NULL. */
void symbolizer_client_free(struct symbolizer_client *symclient);

/* Safe from any thread. `notes` must outlive the resolver. */
MUST_CHECK int resolver_new(struct symbolizer_client *symclient, struct warnings *warnings,
                            struct resolver **resolver);
/* Every module must have been released. Takes NULL. */
void resolver_free(struct resolver *resolver);
