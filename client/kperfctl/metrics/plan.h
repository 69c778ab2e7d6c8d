/* From -M, --topdown and -d to the events that a session needs, and where each metric finds its. */
#pragma once

#include "client/kperfctl/metrics/groups.h"

#define METRIC_DETAIL_MAX 3

/* The flags. All zeros asks for nothing. */
struct metric_request {
    ARRAY(const char *) names; /* each a list of metrics and groups, with commas */
    ARRAY(const char *) files;
    bool topdown;
    unsigned detail;
};

static inline bool metric_request_is_empty(const struct metric_request *request) {
    return !request->names.count && !request->files.count && !request->topdown && !request->detail;
}

/* What else the session is. */
struct metric_scope {
    bool has_events;  /* of -e, which come first */
    bool whole_cores; /* each row covers all the threads of its cores */
};

struct metric {
    const struct metric_definition *definition;
    const char *name;
    bool optional; /* -d's: shown as unsupported, where one that was asked for is refused */
    struct formula formula;
    struct formula threshold; /* empty if it has none, or needs events that are not counted */
};

struct metric_plan {
    struct metric_definitions definitions;
    struct metric_events events;
    ARRAY(struct metric) metrics;
    struct metric_groups groups;
    bool only_for_metrics; /* nobody asked for the counts themselves */
};

/* Ours, and then the request's files. */
MUST_CHECK int metric_request_load(const struct metric_request *request,
                                   const struct machine *machine,
                                   struct metric_definitions *definitions, struct error *error);
/* Asks the daemon about the events, and tries the groups. `request` must outlive the plan. */
MUST_CHECK int metric_plan_new(const struct metric_request *request, struct metric_scope scope,
                               struct kperf *client, struct metric_plan **plan,
                               struct error *error);
/* Takes NULL. */
void metric_plan_free(struct metric_plan *plan);
/* Adds its events, which must be the config's last. */
MUST_CHECK int metric_plan_configure(const struct metric_plan *plan, struct kperf_config *config);
/* Refuses a metric whose event the session cannot count. */
MUST_CHECK int metric_plan_check(const struct metric_plan *plan,
                                 const struct kperf_session_info *info, struct error *error);
/* If the daemon's refusal of the session names a metric's event, makes it name the metric too. */
void metric_plan_explain(const struct metric_plan *plan, struct error *error);
