#include "client/kperfctl/metrics/plan.h"

#include "proto/bounds.h"

#include <strings.h>

#define LIST_REMEDY "'kperfctl metrics' lists the metrics and their groups."

/* What each -d adds, as in perf. */
static const char *const detail_events[METRIC_DETAIL_MAX] = {
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
};
#define DETAIL_METRICS \
    "ipc,branch_miss_rate,l1d_miss_rate,llc_miss_rate,l1i_miss_rate,dtlb_miss_rate,itlb_miss_rate"

struct metric_planner {
    struct metric_plan *plan;
    struct machine machine;
    struct error *error;
};

static void metric_deinit(struct metric *metric) {
    formula_deinit(&metric->formula);
    formula_deinit(&metric->threshold);
}

void metric_plan_free(struct metric_plan *plan) {
    if (!plan)
        return;
    ARRAY_FOREACH (metric, &plan->metrics)
        metric_deinit(metric);
    array_deinit(&plan->metrics);
    metric_groups_deinit(&plan->groups);
    metric_events_deinit(&plan->events);
    metric_definitions_deinit(&plan->definitions);
    free(plan);
}

DEFINE_CLEANUP(struct metric_plan, metric_plan_free)

int metric_request_load(const struct metric_request *request, const struct machine *machine,
                        struct metric_definitions *definitions, struct error *error) {
    int r = metric_definitions_add_builtin(definitions, machine, error);

    ARRAY_FOREACH (path, &request->files)
        r = r < 0 ? r : metric_definitions_add_file(definitions, *path, error);
    return r;
}

static void blame(const struct metric *metric, struct error *error) {
    struct error cause = *error;

    if (cause.kind != ERROR_NONE)
        error_set(error, cause.kind, cause.remedy, "The metric '%s' cannot be given. %s",
                  metric->name, cause.cause);
}

static int for_each_name(struct metric_planner *planner, const char *list,
                         int (*apply)(struct metric_planner *planner, const char *name)) {
    CLEANUP(freep) char *copy = strdup(list);
    int r = copy ? 0 : -ENOMEM;

    for (char *rest = copy, *name; r == 0 && (name = strsep(&rest, ","));) {
        name += strspn(name, " ");
        for (size_t length = strlen(name); length && name[length - 1] == ' ';)
            name[--length] = 0;
        r = apply(planner, name);
    }
    return r;
}

static int select_definition(struct metric_plan *plan, const struct metric_definition *definition,
                             bool optional) {
    const struct metric_text *text = &definition->text;
    struct metric metric = {.definition = definition, .name = text->name, .optional = optional};

    /* It is of one kind of core alone, and another kind may have the same name. */
    if (is_hybrid_pmu(text->pmu) &&
        !(metric.name = arena_printf(&plan->events.arena, "%s/%s", text->pmu, text->name)))
        return -ENOMEM;
    ARRAY_FOREACH (selected, &plan->metrics)
        if (strcasecmp(selected->name, metric.name) == 0)
            return 0;
    return array_push(&plan->metrics, metric);
}

static int select_topdown(struct metric_planner *planner) {
    bool found = false;

    ARRAY_FOREACH (definition, &planner->plan->definitions.list) {
        found |= definition->text.verdict != NULL;
        if (definition->text.verdict && select_definition(planner->plan, definition, false) < 0)
            return -ENOMEM;
    }
    if (found)
        return 0;
    return error_set(
        planner->error, ERROR_UNSUPPORTED,
        "There are formulas for Intel from Skylake, AMD Zen 4 and 5, Neoverse N2, V1 "
        "and V2, and Kunpeng 920. Try -M Stalls, or bring your own with --metric-file.",
        "There are no top-down formulas for this CPU (%s).",
        *planner->machine.cpuid ? planner->machine.cpuid : "of no known model");
}

/* Returns how many there are. */
static int select_matching(struct metric_plan *plan, const char *name, bool by_group,
                           bool of_files) {
    int count = 0;

    ARRAY_FOREACH (definition, &plan->definitions.list) {
        if ((definition->file != NULL) != of_files ||
            (name && !(by_group ? metric_is_in_group(definition, name)
                                : strcasecmp(definition->text.name, name) == 0)))
            continue;

        /* `perf list` repeats a metric for each of its groups. */
        const struct metric_definition *latest =
            metric_definitions_find(&plan->definitions, definition->text.name, definition);

        if (select_definition(plan, latest, false) < 0)
            return -ENOMEM;
        count++;
    }
    return count;
}

/* A file's metric or group comes before ours. */
static int select_named(struct metric_planner *planner, const char *name) {
    int found = 0;

    for (unsigned way = 0; way < 4 && !found; way++)
        found = select_matching(planner->plan, name, way & 1, way < 2);
    if (found)
        return MIN(found, 0);
    if (strcasecmp(name, TOPDOWN_GROUP) == 0)
        return select_topdown(planner);
    return error_set(planner->error, ERROR_INVALID_ARGUMENT, LIST_REMEDY,
                     "There is no metric or group '%.200s'.", name);
}

static int select_metrics(struct metric_planner *planner, const struct metric_request *request) {
    int r = request->topdown ? select_topdown(planner) : 0;

    ARRAY_FOREACH (list, &request->names)
        r = r < 0 ? r : for_each_name(planner, *list, select_named);
    if (r == 0 && !request->names.count)
        r = select_matching(planner->plan, NULL, false, true);
    return MIN(r, 0);
}

static int bind_expr(struct metric_planner *planner, const struct metric_definition *definition,
                     const struct expr *expr, struct formula *formula, struct error *error) {
    struct metric_plan *plan = planner->plan;
    struct formula_context context = {&plan->definitions, &planner->machine, &plan->events};

    return formula_bind(formula, &context, definition, expr, error);
}

static int bind_and_group(struct metric_planner *planner) {
    CLEANUP(array_cleanup) ARRAY(struct formula *) formulas = {0};
    struct metric_plan *plan = planner->plan;

    ARRAY_FOREACH (metric, &plan->metrics) {
        const struct metric_definition *definition = metric->definition;
        int r =
            bind_expr(planner, definition, &definition->formula, &metric->formula, planner->error);

        ARRAY_FOREACH (input, &metric->formula.inputs)
            r = r < 0 ? r : metric_events_resolve(&plan->events, input->event, planner->error);
        if (r < 0) {
            blame(metric, planner->error);
            return r;
        }
        if (array_push(&formulas, &metric->formula) < 0)
            return -ENOMEM;
    }
    return metric_groups_add(&plan->groups, &plan->events, formulas.items, formulas.count,
                             planner->error);
}

static int add_detail_event(struct metric_planner *planner, const char *name) {
    struct metric_plan *plan = planner->plan;
    int event = metric_events_intern(&plan->events, name);
    int r =
        event < 0 ? event : metric_events_resolve(&plan->events, (uint32_t)event, planner->error);

    return r < 0 ? r : metric_groups_add_alone(&plan->groups, (uint32_t)event);
}

/* Keeps it only if its events are there. */
static int add_detail_metric(struct metric_planner *planner, const char *name) {
    static const struct metric_definition ours;
    struct metric_plan *plan = planner->plan;
    const struct metric_definition *definition =
        metric_definitions_find(&plan->definitions, name, &ours);
    size_t count = plan->metrics.count;
    int r = select_definition(plan, definition, true);

    if (r < 0 || plan->metrics.count == count)
        return r;

    struct metric *metric = &plan->metrics.items[count];

    r = bind_expr(planner, definition, &definition->formula, &metric->formula, planner->error);
    if (r == 0 && !metric_groups_place(&plan->groups, &metric->formula))
        metric_deinit(&plan->metrics.items[--plan->metrics.count]);
    return r;
}

static int add_detail(struct metric_planner *planner, unsigned detail, bool defaults) {
    int r = defaults ? for_each_name(planner, PROTO_DEFAULT_EVENTS, add_detail_event) : 0;

    for (unsigned level = 0; r == 0 && level < MIN(detail, METRIC_DETAIL_MAX); level++)
        r = for_each_name(planner, detail_events[level], add_detail_event);
    return r < 0 ? r : for_each_name(planner, DETAIL_METRICS, add_detail_metric);
}

/* A threshold often names other metrics, whose events are not worth more multiplexing. */
static int place_inputs(struct metric_planner *planner) {
    ARRAY_FOREACH (metric, &planner->plan->metrics) {
        const struct metric_definition *definition = metric->definition;
        struct error unused = {0};

        metric_groups_place(&planner->plan->groups, &metric->formula);
        if (!definition->text.threshold)
            continue;

        int r = bind_expr(planner, definition, &definition->threshold, &metric->threshold, &unused);

        if (r == -ENOMEM)
            return r;
        if (r < 0 || !metric_groups_place(&planner->plan->groups, &metric->threshold))
            formula_deinit(&metric->threshold);
    }
    return 0;
}

int metric_plan_new(const struct metric_request *request, struct metric_scope scope,
                    struct kperf *client, struct metric_plan **plan, struct error *error) {
    CLEANUP(metric_plan_freep) struct metric_plan *made = calloc(1, sizeof(*made));
    struct metric_planner planner = {.plan = made, .error = error};
    double *literals = planner.machine.literals;
    int r;

    if (!made)
        return -ENOMEM;
    made->events.client = client;
    made->only_for_metrics = !scope.has_events && !request->detail;
    machine_init(&planner.machine);
    made->events.from_files = &made->definitions.events;
    made->events.arm = strncmp(planner.machine.cpuid, "0x", 2) == 0;
    literals[LITERAL_CORE_WIDE] = scope.whole_cores || literals[LITERAL_SMT_ON] == 0;
    if ((r = metric_request_load(request, &planner.machine, &made->definitions, error)) < 0 ||
        (r = select_metrics(&planner, request)) < 0 || (r = bind_and_group(&planner)) < 0 ||
        (request->detail && (r = add_detail(&planner, request->detail,
                                            !scope.has_events && !made->metrics.count)) < 0) ||
        (r = place_inputs(&planner)) < 0)
        return r;
    *plan = TAKE_PTR(made);
    return 0;
}

int metric_plan_configure(const struct metric_plan *plan, struct kperf_config *config) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    ARRAY_FOREACH (group, &plan->groups.list) {
        buffer_clear(&text);
        metric_events_format(&plan->events, group, &text);
        if (!buffer_cstring(&text) ||
            kperf_config_string(config, KPERF_OPT_EVENT, buffer_cstring(&text)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int check_input(const struct metric_event *event, const struct kperf_event_info *counted,
                       bool optional, struct error *error) {
    if (!counted || strncasecmp(counted->name, event->label, strlen(event->label)) != 0)
        return error_set(error, ERROR_FAILED, "Count the metric's events with -e.",
                         "The daemon put another event where '%s' was expected.", event->label);
    if (counted->supported || optional)
        return 0;
    return error_set(error, ERROR_UNSUPPORTED,
                     event->on_cpus
                         ? "An uncore event is counted only on the whole system, with -a."
                         : "'kperfctl events' lists what can be counted here.",
                     "'%s' cannot be counted on this machine and target.", event->label);
}

int metric_plan_check(const struct metric_plan *plan, const struct kperf_session_info *info,
                      struct error *error) {
    bool enough = info->event_count >= plan->groups.event_count;
    size_t first = info->event_count - plan->groups.event_count;

    ARRAY_FOREACH (metric, &plan->metrics)
        ARRAY_FOREACH (input, &metric->formula.inputs) {
            int r = check_input(&plan->events.list.items[input->event],
                                enough ? info->events[first + input->position] : NULL,
                                metric->optional, error);

            if (r < 0) {
                blame(metric, error);
                return r;
            }
        }
    return 0;
}

/* The daemon quotes a name, perhaps with the modifier that narrowed it. */
static bool names_event(const char *cause, const char *name) {
    size_t length = strlen(name);

    for (const char *at = cause; (at = strchr(at, '\''));) {
        at++;
        if (strncasecmp(at, name, length) == 0 && at[length + strspn(at + length, ":u")] == '\'')
            return true;
    }
    return false;
}

void metric_plan_explain(const struct metric_plan *plan, struct error *error) {
    ARRAY_FOREACH (metric, &plan->metrics)
        ARRAY_FOREACH (input, &metric->formula.inputs) {
            const struct metric_event *event = &plan->events.list.items[input->event];

            if (!metric->optional && (names_event(error->cause, event->label) ||
                                      names_event(error->cause, event->spec))) {
                blame(metric, error);
                return;
            }
        }
}
