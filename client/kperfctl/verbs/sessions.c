#include "client/kperfctl/formats/json.h"
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "proto/enum_names.h"

#include <string.h>

/* Why only its id and its owner are known; or NULL. */
static const char *why_unavailable(const struct kperf_session_info *info) {
    for (size_t i = 0; i < info->warning_count; i++)
        if (strcmp(info->warnings[i]->code, "unavailable") == 0)
            return info->warnings[i]->message;
    return NULL;
}

static void session_json(struct buffer *out, const struct kperf_session_info *info) {
    CLEANUP(warnings_deinit) struct warnings warnings = WARNINGS_INIT;
    bool known = !why_unavailable(info);

    json_begin(out, NULL, '{');
    json_string(out, "id", info->id);
    json_string(out, "name", info->name);
    json_unsigned(out, "uid", info->uid);
    json_string(out, "kind", known ? enum_name(&kind_names, info->kind) : "unknown");
    json_string(out, "state", known ? enum_name(&state_names, info->state) : "unknown");
    if (known)
        json_boolean(out, "detached", info->detached);
    json_string(out, "target", info->target);
    json_event_names(out, info);
    if (known)
        json_unsigned(out, "elapsedNs", info->elapsed_ns);
    if (info->expires_in_ns)
        json_unsigned(out, "expiresInNs", info->expires_in_ns);
    if (info->summary)
        json_summary(out, info->summary);
    warnings_gather(&warnings, info, NULL);
    json_warnings(out, &warnings);
    json_end(out, "}");
}

static void session_row(struct grid *grid, const struct kperf_session_info *info) {
    CLEANUP(buffer_deinit) struct buffer events = {0};
    const struct kperf_summary *summary = info->summary;
    uint64_t missed = summary ? summary->lost + summary->dropped - summary->overwritten : 0;
    bool known = !why_unavailable(info);

    for (size_t i = 0; i < info->event_count; i++)
        buffer_printf(&events, "%s%s", i ? "," : "", info->events[i]->name);
    grid_text(grid, info->id);
    grid_text(grid, info->name);
    if (info->uid == geteuid())
        grid_text(grid, NULL);
    else
        grid_printf(grid, "%u", info->uid);
    grid_text(grid, known ? enum_name(&kind_names, info->kind) : "unknown");
    grid_text(grid, known ? enum_name(&state_names, info->state) : "unknown");
    grid_style(grid, info->state == KPERF_STATE_RUNNING ? STYLE_GREEN : NULL);
    grid_text(grid, known ? figure_duration(info->elapsed_ns).text : NULL);
    grid_text(grid, summary ? figure_count(summary->samples).text : NULL);
    grid_text(grid, missed ? figure_count(missed).text : NULL);
    grid_text(grid, info->expires_in_ns ? figure_duration(info->expires_in_ns).text : NULL);
    grid_text(grid, info->target);
    grid_text(grid, buffer_cstring(&events));
}

static void sessions_text(struct output *out, const struct kperf_session_list *list) {
    CLEANUP(grid_deinit) struct grid grid = {0};

    grid_column(&grid, "Id", 0);
    grid_column(&grid, "Name", 0);
    grid_column(&grid, "Uid", GRID_RIGHT);
    grid_column(&grid, "Kind", 0);
    grid_column(&grid, "State", 0);
    grid_column(&grid, "Ran", GRID_RIGHT);
    grid_column(&grid, "Samples", GRID_RIGHT);
    grid_column(&grid, "Missed", GRID_RIGHT);
    grid_column(&grid, "Expires in", GRID_RIGHT);
    grid_column(&grid, "Target", GRID_SHRINKS);
    grid_column(&grid, "Events", GRID_SHRINKS);
    for (size_t i = 0; i < list->count; i++)
        session_row(&grid, list->sessions[i]);
    grid_print(&grid, out);
    for (size_t i = 0; i < list->count; i++) {
        const char *why = why_unavailable(list->sessions[i]);

        if (!why)
            continue;
        text_safe(&out->buffer, list->sessions[i]->id);
        buffer_text(&out->buffer, ": ");
        text_safe(&out->buffer, why);
        buffer_byte(&out->buffer, '\n');
    }
    if (!list->count)
        buffer_text(&out->buffer, "No sessions.\n");
}

int verb_sessions(struct run *run) {
    CLEANUP(resultp) const struct kperf_session_list *list = NULL;
    struct buffer *out = &run->out.buffer;
    int json = run_open_listing(run);
    int r = json < 0 ? json : run_check(run, kperf_list_sessions(run->client, &list));
    if (r < 0)
        return r;
    if (json) {
        json_begin(out, NULL, '{');
        json_begin(out, "sessions", '[');
        for (size_t i = 0; i < list->count; i++)
            session_json(out, list->sessions[i]);
        json_end(out, "]}\n");
    } else {
        sessions_text(&run->out, list);
    }
    return run_finish(run);
}
