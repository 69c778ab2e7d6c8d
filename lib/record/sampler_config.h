/* What the parts of a sampler work with. All is borrowed, and must outlive the sampler. */
#pragma once

#include "lib/event/event.h"
#include "lib/record/options.h"
#include "lib/record/resolver.h"
#include "lib/target/target.h"

struct sampler_config {
    struct sampling_options *options; /* sampler_new fills in the defaults */
    const struct event_list *events;  /* each has either its period or its frequency set */
    const struct target *target;
    const struct topology *topology;
    const struct quotas *quotas;
    struct warnings *warnings;
    struct resolver *resolver;
    struct store *store;
    void (*stored)(void *context); /* there is more to read; called from any thread */
    void *context;
};
