#include "daemon/worker/symclient/symbolizer_client.h"

#include "daemon/worker/symclient/request.h"
#include "lib/base/clock.h"

#define RESOLVER_TIMEOUT_NS (60 * NS_PER_S)

int symbolizer_client_new(uid_t uid, struct quota *fds, struct quota *stored_bytes,
                          struct quota *memory, struct symbolizer_client **out) {
    struct symbolizer_client *symclient = malloc(sizeof(*symclient));

    if (!symclient)
        return -ENOMEM;
    *symclient = (struct symbolizer_client){
        .timeout_ns = RESOLVER_TIMEOUT_NS,
        .process_lock = PTHREAD_MUTEX_INITIALIZER,
        .hung.client = uid,
    };
    dsos_init(&symclient->dsos, uid, fds, stored_bytes);
    symbolizer_process_init(&symclient->process, memory);
    *out = symclient;
    return 0;
}

void symbolizer_client_free(struct symbolizer_client *symclient) {
    if (!symclient)
        return;
    symbolizer_process_deinit(&symclient->process);
    hung_memory_deinit(&symclient->hung);
    dsos_deinit(&symclient->dsos);
    free(symclient);
}

int resolver_new(struct symbolizer_client *symclient, struct warnings *warnings,
                 struct resolver **out) {
    struct resolver *resolver = malloc(sizeof(*resolver));

    if (!resolver)
        return -ENOMEM;
    *resolver =
        (struct resolver){.symclient = symclient, .warnings = warnings, .id = symclient_next_id()};
    *out = resolver;
    return 0;
}

void resolver_free(struct resolver *resolver) {
    if (resolver)
        dso_unref(resolver->functions);
    free(resolver);
}

int resolver_map(struct resolver *resolver, const struct mapping_event *event, struct dso **dso) {
    return dsos_map(&resolver->symclient->dsos, resolver->id, event, dso);
}

void resolver_map_dump(struct resolver *resolver, struct dso *jit,
                       const struct mapping_event *event) {
    if (!jit->has_dump && !dso_priv(jit)->error)
        jit->has_dump =
            jit_file_offer_dump(&dso_priv(jit)->jit, &resolver->symclient->dsos.lookups, event);
}
