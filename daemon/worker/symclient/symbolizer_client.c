#include "daemon/worker/symclient/call.h"
#include "daemon/worker/user.h"
#include "lib/base/clock.h"

#define PATIENCE_NS (60 * NS_PER_S)

int symbolizer_client_new(struct user *user, struct symbolizer_client **out) {
    struct symbolizer_client *symclient = malloc(sizeof(*symclient));

    if (!symclient)
        return -ENOMEM;
    *symclient = (struct symbolizer_client){
        .user = user,
        .patience = PATIENCE_NS,
        .link_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    dsos_init(&symclient->dsos, user->uid, &user->quotas[QUOTA_FDS],
              &user->quotas[QUOTA_STORED_BYTES]);
    link_init(&symclient->link);
    *out = symclient;
    return 0;
}

void symbolizer_client_free(struct symbolizer_client *symclient) {
    if (!symclient)
        return;
    link_deinit(&symclient->link);
    dsos_deinit(&symclient->dsos);
    free(symclient);
}

int resolver_new(struct symbolizer_client *symclient, struct warnings *warnings,
                 struct resolver **out) {
    struct resolver *resolver = malloc(sizeof(*resolver));

    if (!resolver)
        return -ENOMEM;
    *resolver =
        (struct resolver){.symclient = symclient, .warnings = warnings, .id = naming_next_id()};
    *out = resolver;
    return 0;
}

void resolver_free(struct resolver *resolver) {
    free(resolver);
}

int resolver_map(struct resolver *resolver, const struct mapping_event *event, struct dso **dso) {
    return dsos_map(&resolver->symclient->dsos, resolver->id, event, dso);
}
