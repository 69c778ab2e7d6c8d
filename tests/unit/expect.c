#include "tests/unit/expect.h"

#include <check.h>

static void describe_part(const struct event_part *part, bool core, struct buffer *out) {
    const struct perf_event_attr *attr = &part->attr;
    const bool excluded[] = {attr->exclude_user, attr->exclude_kernel, attr->exclude_hv,
                             attr->exclude_guest && !core, attr->exclude_host};
    const char *dash = "-";

    buffer_printf(out, "%u:%llx", attr->type, attr->config);
    if (attr->config1 || attr->config2 || attr->attr_config3)
        buffer_printf(out, ":%llx", attr->config1);
    if (attr->config2 || attr->attr_config3)
        buffer_printf(out, ":%llx", attr->config2);
    if (attr->attr_config3)
        buffer_printf(out, ":%llx", attr->attr_config3);
    for (size_t i = 0; i < COUNT_OF(excluded); i++) {
        if (excluded[i]) {
            buffer_printf(out, "%s%c", dash, "ukhGH"[i]);
            dash = "";
        }
    }
    buffer_text(out, core && !attr->exclude_guest ? "+G" : "");
    if (part->cpus) {
        buffer_byte(out, '@');
        cpus_format(part->cpus, out);
    }
}

static void describe_number(struct buffer *out, const char *name, uint64_t value) {
    if (value)
        buffer_printf(out, " %s=%llu", name, (unsigned long long)value);
}

void describe_events(const struct event_list *list, struct buffer *out) {
    static const char *const classes[] = {"sw", "hw", "tp", "bp", "uncore", "other", "tool"};

    ARRAY_FOREACH (event, &list->events) {
        buffer_printf(out, "%s%s ", event == list->events.items ? "" : "; ", classes[event->class]);
        for (size_t i = 0; i < event->part_count; i++) {
            buffer_text(out, i ? " + " : "");
            describe_part(&event->parts[i], event_traits(event)->core_pmu, out);
        }
        describe_number(out, "access", event->parts[0].attr.bp_type);
        describe_number(out, "precise", event->parts[0].attr.precise_ip);
        describe_number(out, "period", event->period);
        describe_number(out, "freq", event->frequency);
        if (event->group >= 0)
            buffer_printf(out, " group=%d", event->group);
        if (event->scale != 1)
            buffer_printf(out, " *%g", event->scale);
        if (event->unit)
            buffer_printf(out, " %s", event->unit);
        if (event->tracepoint)
            buffer_printf(out, " %s", event->tracepoint);
        buffer_text(out, event->parts[0].attr.exclude_idle ? " not-idle" : "");
        buffer_text(out, event->parts[0].attr.pinned ? " pinned" : "");
        buffer_text(out, event->parts[0].attr.exclusive ? " exclusive" : "");
        buffer_text(out, event->snapshot ? " snapshot" : "");
        buffer_text(out, event->whole_core ? " whole-core" : "");
    }
}

void expect_events(const char *sysfs, unsigned flags, const char *text, const char *expected) {
    CLEANUP(event_list_deinit) struct event_list list = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    struct error error = {0};
    int r = event_list_parse(&list, text, sysfs, flags, &error);

    if (r < 0)
        buffer_printf(&out, "%s: %s %s", error_kind_name(error.kind), error.cause, error.remedy);
    describe_events(&list, &out);

    const char *actual = buffer_cstring(&out);
    bool agrees = *expected == '!' ? r < 0 && !list.events.count && strstr(actual, expected + 1)
                                   : strcmp(actual, expected) == 0;

    ck_assert_msg(agrees, "'%.300s': expected \"%s\", got \"%.900s\"", text, expected, actual);
}
