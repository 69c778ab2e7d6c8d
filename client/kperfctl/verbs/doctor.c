#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/json.h"

#define CHECK_INDENT 7

static bool quota_is_unlimited(const struct kperf_quota *quota) {
    return quota->limit >= INT64_MAX;
}

static size_t host_online_cpus(const struct kperf_host *host) {
    size_t online = 0;

    for (size_t i = 0; i < host->cpu_count; i++)
        online += host->cpus[i]->online;
    return online;
}

static void host_json(struct buffer *out, const struct kperf_host *host) {
    json_begin(out, NULL, '{');
    json_string(out, "version", host->version);
    json_string(out, "architecture", host->architecture);
    json_unsigned(out, "onlineCpus", host_online_cpus(host));
    json_begin(out, "rights", '[');
    for (size_t i = 0; i < host->right_count; i++)
        json_string(out, NULL, host->rights[i]);
    json_end(out, "]");
    json_begin(out, "checks", '[');
    for (size_t i = 0; i < host->check_count; i++) {
        json_begin(out, NULL, '{');
        json_string(out, "name", host->checks[i]->name);
        json_boolean(out, "ok", host->checks[i]->ok);
        json_string(out, "detail", host->checks[i]->detail);
        json_optional(out, "remedy", host->checks[i]->remedy);
        json_end(out, "}");
    }
    json_end(out, "]");
    json_begin(out, "quotas", '[');
    for (size_t i = 0; i < host->quota_count; i++) {
        json_begin(out, NULL, '{');
        json_string(out, "name", host->quotas[i]->name);
        json_unsigned(out, "used", host->quotas[i]->used);
        if (quota_is_unlimited(host->quotas[i]))
            json_string(out, "limit", NULL);
        else
            json_unsigned(out, "limit", host->quotas[i]->limit);
        json_end(out, "}");
    }
    json_end(out, "]}\n");
}

static void check_text(struct output *out, const struct kperf_check *check) {
    CLEANUP(buffer_deinit) struct buffer line = {0};

    output_style(out, check->ok ? STYLE_GREEN : STYLE_YELLOW);
    buffer_printf(&out->buffer, "  %-*s", CHECK_INDENT - 2, check->ok ? "yes" : "no");
    output_style(out, STYLE_PLAIN);
    buffer_printf(&line, "%s: %s", check->name, check->detail ?: "");
    text_wrap(out, CHECK_INDENT, buffer_cstring(&line) ?: "");
    if (check->remedy) {
        text_pad(&out->buffer, CHECK_INDENT);
        text_wrap(out, CHECK_INDENT, check->remedy);
    }
}

static struct figure quota_figure(const struct kperf_quota *quota, uint64_t value) {
    if (strstr(quota->name, "memory") || strstr(quota->name, "bytes"))
        return figure_size(value);
    return strncmp(quota->name, "keep-", 5) == 0 ? figure_duration(value) : figure_count(value);
}

static void host_text(struct output *out, const struct kperf_host *host) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    CLEANUP(buffer_deinit) struct buffer line = {0};
    size_t online = host_online_cpus(host);

    buffer_printf(&line, "kperfd %s on %s, with %zu CPU%s. Your rights: ", host->version,
                  host->architecture, online, plural(online));
    for (size_t i = 0; i < host->right_count; i++)
        buffer_printf(&line, "%s%s", i ? ", " : "", host->rights[i]);
    buffer_text(&line, host->right_count ? "." : "none.");
    text_wrap(out, 0, buffer_cstring(&line) ?: "");
    buffer_byte(&out->buffer, '\n');
    for (size_t i = 0; i < host->check_count; i++)
        check_text(out, host->checks[i]);
    buffer_byte(&out->buffer, '\n');
    grid_column(&grid, "Quota", 0);
    grid_column(&grid, "Used", GRID_RIGHT);
    grid_column(&grid, "Limit", GRID_RIGHT);
    for (size_t i = 0; i < host->quota_count; i++) {
        const struct kperf_quota *quota = host->quotas[i];

        grid_text(&grid, quota->name);
        grid_text(&grid, quota->used ? quota_figure(quota, quota->used).text : "-");
        grid_text(&grid,
                  quota_is_unlimited(quota) ? "none" : quota_figure(quota, quota->limit).text);
    }
    grid_print(&grid, out);
}

int verb_doctor(struct run *run) {
    CLEANUP(resultp) const struct kperf_host *host = NULL;
    int json = run_open_listing(run);
    int r = json < 0 ? json : run_check(run, kperf_describe_host(run->client, true, &host));
    if (r < 0)
        return r;
    if (json)
        host_json(&run->out.buffer, host);
    else
        host_text(&run->out, host);
    return run_finish(run);
}
