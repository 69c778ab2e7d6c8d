#include "daemon/worker/host/host.h"
#include "lib/proc/topology.h"
#include "proto/varlink.h"

static struct kperf_encoding *encode_part(const struct event *event, const struct event_part *part,
                                          struct arena *arena) {
    CLEANUP(buffer_deinit) struct buffer cpus = {0};
    struct kperf_encoding *encoding = arena_alloc(arena, 1, sizeof(*encoding));
    const struct perf_event_attr *attr = &part->attr;

    if (!encoding)
        return NULL;
    *encoding = (struct kperf_encoding){
        .event = event->name,
        .pmu = part->pmu,
        .type = attr->type,
        .config = attr->config,
        .config1 = attr->config1,
        .config2 = attr->config2,
        .config3 = attr->attr_config3,
        .exclude_user = attr->exclude_user,
        .exclude_kernel = attr->exclude_kernel,
        .exclude_hv = attr->exclude_hv,
        .exclude_host = attr->exclude_host,
        .exclude_guest = attr->exclude_guest,
        .precise = attr->precise_ip,
        .period = event->period,
    };
    if (!part->cpus)
        return encoding;
    cpus_format(part->cpus, &cpus);
    encoding->cpus = buffer_cstring(&cpus) ? arena_copy(arena, cpus.data, cpus.size) : NULL;
    return encoding->cpus ? encoding : NULL;
}

int host_encode_event(const struct caller *caller, const union request *request, struct buffer *out,
                      struct error *error) {
    CLEANUP(event_list_deinit) struct event_list list = {0};
    CLEANUP(array_cleanup) ARRAY(const struct kperf_encoding *) encodings = {0};
    const char *text = request->encode.event ? request->encode.event : "";
    size_t before = out->size;
    int r = access_parse_events(&caller->access, &list, text, EVENT_PARSE_FOREIGN, error);

    if (r < 0)
        return r;
    ARRAY_FOREACH (event, &list.events) {
        for (size_t i = 0; i < event->part_count; i++) {
            const struct kperf_encoding *encoding =
                encode_part(event, &event->parts[i], &list.arena);

            if (!encoding || array_push(&encodings, encoding) < 0)
                return error_from_errno(error, -ENOMEM, "encode the event");
        }
    }
    varlink_encode_reply(out, METHOD_ENCODE_EVENT,
                         &(struct kperf_encodings){encodings.items, encodings.count}, false);
    if (out->size - before <= PROTO_REPLY_MAX)
        return 0;
    out->size = before;
    return error_set(error, ERROR_INVALID_ARGUMENT, "Encode fewer events at a time.",
                     "The encodings would not fit in one reply.");
}
