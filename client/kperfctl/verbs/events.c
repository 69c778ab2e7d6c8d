#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/json.h"

#include <inttypes.h>

static void catalog_json(struct output *output, const struct kperf_catalog *catalog) {
    struct buffer *out = &output->buffer;

    json_begin(out, NULL, '{');
    json_begin(out, "events", '[');
    for (size_t i = 0; i < catalog->count; i++) {
        const struct kperf_catalog_event *event = catalog->events[i];

        json_begin(out, NULL, '{');
        json_string(out, "name", event->name);
        json_string(out, "kind", event->kind);
        json_string(out, "description", event->description);
        json_optional(out, "aliases", event->aliases);
        json_boolean(out, "usable", event->usable);
        json_optional(out, "reason", event->reason);
        json_end(out, "}");
        output_spill(output);
    }
    json_end(out, "]}\n");
}

/* Thousands of events share a few reasons, so each reason is a footnote. */
static void catalog_text(struct output *out, const struct kperf_catalog *catalog) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    CLEANUP(intern_deinit) struct intern reasons = {0};

    grid_column(&grid, "Event", 0);
    grid_column(&grid, "Kind", 0);
    grid_column(&grid, "Usable", 0);
    grid_column(&grid, "Description", GRID_SHRINKS);
    for (size_t i = 0; i < catalog->count; i++) {
        const struct kperf_catalog_event *event = catalog->events[i];
        const char *reason = event->reason ?: "Not on this host.";

        grid_text(&grid, event->name);
        grid_text(&grid, event->kind);
        if (event->usable)
            grid_text(&grid, "yes");
        else
            grid_printf(&grid, "no [%u]", intern_add(&reasons, reason, strlen(reason)));
        grid_style(&grid, event->usable ? STYLE_GREEN : STYLE_DIM);
        if (event->aliases && *event->aliases)
            grid_printf(&grid, "%s (also %s)", event->description ?: "", event->aliases);
        else
            grid_text(&grid, event->description);
    }
    grid_print(&grid, out);
    for (uint32_t id = 1; id <= reasons.entries.count; id++) {
        buffer_printf(&out->buffer, "%s[%u] ", id == 1 ? "\n" : "", id);
        text_wrap(out, 4, intern_get(&reasons, id)->bytes);
    }
}

static void encoding_json(struct buffer *out, const struct kperf_encoding *encoding) {
    json_string(out, "event", encoding->event);
    json_unsigned(out, "type", encoding->type);
    json_hex(out, "config", encoding->config);
    json_hex(out, "config1", encoding->config1);
    json_hex(out, "config2", encoding->config2);
    json_hex(out, "config3", encoding->config3);
    json_boolean(out, "excludeUser", encoding->exclude_user);
    json_boolean(out, "excludeKernel", encoding->exclude_kernel);
    json_boolean(out, "excludeHv", encoding->exclude_hv);
    json_boolean(out, "excludeHost", encoding->exclude_host);
    json_boolean(out, "excludeGuest", encoding->exclude_guest);
    json_unsigned(out, "precise", encoding->precise);
    json_unsigned(out, "period", encoding->period);
    json_optional(out, "pmu", encoding->pmu);
    json_optional(out, "cpus", encoding->cpus);
}

/* The first attr is the document itself; a name that stands for several lists them all too. */
static void encodings_json(struct buffer *out, const struct kperf_encodings *list) {
    json_begin(out, NULL, '{');
    if (list->count)
        encoding_json(out, list->encodings[0]);
    json_begin(out, "encodings", '[');
    for (size_t i = 0; i < list->count; i++) {
        json_begin(out, NULL, '{');
        encoding_json(out, list->encodings[i]);
        json_end(out, "}");
    }
    json_end(out, "]}\n");
}

static void encoding_text(struct output *output, const struct kperf_encoding *encoding) {
    struct buffer *out = &output->buffer;

    text_wrap(output, 0, encoding->event);
    if (encoding->pmu) {
        buffer_text(out, "  pmu       ");
        text_wrap(output, 12, encoding->pmu);
    }
    buffer_printf(out,
                  "  type      %u\n  config    0x%" PRIx64 "\n  config1   0x%" PRIx64
                  "\n  config2   0x%" PRIx64 "\n",
                  encoding->type, encoding->config, encoding->config1, encoding->config2);
    if (encoding->config3)
        buffer_printf(out, "  config3   0x%" PRIx64 "\n", encoding->config3);
    if (encoding->exclude_user || encoding->exclude_kernel || encoding->exclude_hv ||
        encoding->exclude_host || encoding->exclude_guest)
        buffer_printf(out, "  excludes %s%s%s%s%s\n", encoding->exclude_user ? " user" : "",
                      encoding->exclude_kernel ? " kernel" : "", encoding->exclude_hv ? " hv" : "",
                      encoding->exclude_host ? " host" : "",
                      encoding->exclude_guest ? " guest" : "");
    if (encoding->precise)
        buffer_printf(out, "  precise   %u\n", encoding->precise);
    if (encoding->period)
        buffer_printf(out, "  period    %" PRIu64 "\n", encoding->period);
    if (encoding->cpus) {
        buffer_text(out, "  cpus      ");
        text_wrap(output, 12, encoding->cpus);
    }
}

static int events_encode(struct run *run, bool json) {
    CLEANUP(resultp) const struct kperf_encodings *list = NULL;
    int r = run_check(run, kperf_encode_event(run->client, run->options.arguments[0], &list));

    if (r < 0)
        return r;
    if (json)
        encodings_json(&run->out.buffer, list);
    for (size_t i = 0; !json && i < list->count; i++)
        encoding_text(&run->out, list->encodings[i]);
    return run_finish(run);
}

/* As in `perf list hw`. */
static const char *expand_perf_kind(const char *pattern) {
    if (pattern && strcmp(pattern, "hw") == 0)
        return "hardware";
    return pattern && strcmp(pattern, "sw") == 0 ? "software" : pattern;
}

static int events_list(struct run *run, bool json) {
    CLEANUP(resultp) const struct kperf_catalog *catalog = NULL;
    const char *pattern = expand_perf_kind(run->options.arguments[0]);
    int r = run_check(run, kperf_list_events(run->client, pattern, &catalog));

    if (r < 0)
        return r;
    if (json)
        catalog_json(&run->out, catalog);
    else if (catalog->count)
        catalog_text(&run->out, catalog);
    else
        return error_set(
            &run->error, ERROR_FAILED,
            "'kperfctl events' lists them all, and 'kperfctl doctor' says what this host lacks.",
            "No event matches '%s'.", pattern ?: "");
    return run_finish(run);
}

int verb_events(struct run *run) {
    if (run->options.encode && !run->options.argument_count)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Name one, as in 'kperfctl events --encode cycles:u'.",
                         "--encode needs an event.");

    int json = run_open_listing(run);

    return json < 0 ? json : (run->options.encode ? events_encode : events_list)(run, json);
}
