/* The server's side of one user's symbolizer, and the resolvers that sessions reach it through. */
#pragma once

#include "lib/base/notes.h"
#include "lib/record/resolver.h"

#include <sys/types.h>

struct namer;
struct user;

/* Never blocks: the process is started when first needed, and again if it dies. */
MUST_CHECK int namer_new(struct user *user, struct namer **namer);
/* Ends the process, and never blocks. Its resolvers must have been freed. Takes NULL. */
void namer_free(struct namer *namer);

/* Safe from any thread. `notes` must outlive the resolver. */
MUST_CHECK int resolver_new(struct namer *namer, struct notes *notes, struct resolver **resolver);
/* Every module must have been released. Takes NULL. */
void resolver_free(struct resolver *resolver);
