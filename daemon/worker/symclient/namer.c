#include "daemon/worker/symclient/call.h"
#include "daemon/worker/user.h"
#include "lib/base/clock.h"

#define PATIENCE_NS (60 * NS_PER_S)

int namer_new(struct user *user, struct namer **out) {
    struct namer *namer = malloc(sizeof(*namer));

    if (!namer)
        return -ENOMEM;
    *namer = (struct namer){
        .user = user,
        .patience = PATIENCE_NS,
        .link_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    modules_init(&namer->modules, user->uid, &user->meters[QUOTA_FDS],
                 &user->meters[QUOTA_STORED_BYTES]);
    link_init(&namer->link);
    *out = namer;
    return 0;
}

void namer_free(struct namer *namer) {
    if (!namer)
        return;
    link_deinit(&namer->link);
    modules_deinit(&namer->modules);
    free(namer);
}

int resolver_new(struct namer *namer, struct notes *notes, struct resolver **out) {
    struct resolver *resolver = malloc(sizeof(*resolver));

    if (!resolver)
        return -ENOMEM;
    *resolver = (struct resolver){.namer = namer, .notes = notes, .id = naming_next_id()};
    namer->resolvers++;
    *out = resolver;
    return 0;
}

void resolver_free(struct resolver *resolver) {
    if (!resolver)
        return;
    /* If the lock is held, a new resolver has come, which will get here in its turn. */
    if (--resolver->namer->resolvers == 0 &&
        pthread_mutex_trylock(&resolver->namer->link_lock) == 0) {
        link_rest(&resolver->namer->link);
        pthread_mutex_unlock(&resolver->namer->link_lock);
    }
    free(resolver);
}

int resolver_map(struct resolver *resolver, const struct mapping_event *event,
                 struct module **module) {
    return modules_map(&resolver->namer->modules, resolver->id, event, module);
}
