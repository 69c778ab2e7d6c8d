#include "daemon/worker/record/sampling.h"
#include "daemon/worker/symclient/symbolizer_client.h"
#include "lib/profile/model.h"

#define FEW_BLOCKS 6

_Static_assert(sizeof((struct samples_call){0}.cursor) >= STORE_CURSOR_MAX, "room for a cursor");

static void sampling_finish(void *state) {
    struct sampling *sampling = state;

    sampler_free(TAKE_PTR(sampling->sampler));
    resolver_free(TAKE_PTR(sampling->resolver));
}

static void sampling_close(void *state) {
    struct sampling *sampling = state;

    sampling_finish(sampling);
    store_free(sampling->store);
    ARRAY_FOREACH (event, &sampling->events)
        trace_format_deinit(&event->format);
    array_deinit(&sampling->events);
    arena_deinit(&sampling->arena);
    free(sampling);
}

DEFINE_CLEANUP(struct sampling, sampling_close)

static void sampling_wake(void *context) {
    struct session_ctx *ctx = context;

    ctx->wake(ctx);
}

struct sampler_config sampling_config(struct sampling *sampling) {
    struct session_ctx *ctx = sampling->ctx;

    return (struct sampler_config){
        .options = &sampling->options,
        .events = sampling->options.trace ? &sampling->ctx->sources : &ctx->events,
        .calls = sampling->options.trace ? &ctx->events : NULL,
        .target = &ctx->target,
        .topology = &ctx->topology,
        .quotas = ctx->quotas,
        .warnings = &ctx->warnings,
        .resolver = sampling->resolver,
        .store = sampling->store,
        .faults = &sampling->faults,
        .stored = sampling_wake,
        .context = ctx,
    };
}

static int fields_describe(const struct trace_format *format, struct kperf_event_info *info,
                           struct arena *arena) {
    const struct kperf_field_info **list = (const struct kperf_field_info **)arena_alloc(
        arena, format->field_count + 1, sizeof(void *));
    struct kperf_field_info *fields = arena_alloc(arena, format->field_count + 1, sizeof(*fields));

    if (!list || !fields)
        return -ENOMEM;
    for (size_t i = 0; i < format->field_count; i++) {
        const struct trace_field *field = &format->fields[i];

        fields[i] =
            (struct kperf_field_info){field->name, field->type, field->element_size, field->line};
        list[i] = &fields[i];
    }
    info->fields = list;
    info->field_count = format->field_count;
    return 0;
}

static int sampling_describe_events(struct sampling *sampling) {
    size_t count = sampling->events.count;
    struct kperf_event_info *infos = arena_alloc(&sampling->arena, count, sizeof(*infos));

    sampling->infos =
        (const struct kperf_event_info **)arena_alloc(&sampling->arena, count, sizeof(void *));
    if (!infos || !sampling->infos)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        const struct event *event = &sampling->ctx->events.events.items[i];

        if (event_describe(event, &infos[i], &sampling->arena) < 0 ||
            fields_describe(&sampling->events.items[i].format, &infos[i], &sampling->arena) < 0)
            return -ENOMEM;
        infos[i].supported = sampling->events.items[i].supported;
        infos[i].frequency = event->frequency;
        infos[i].period = event->period;
        sampling->infos[i] = &infos[i];
    }
    return 0;
}

static int sampling_load_formats(struct sampling *sampling, struct error *error) {
    ARRAY_FOREACH (event, &sampling->ctx->events.events) {
        struct sampled_event *sampled = array_add(&sampling->events, (struct sampled_event){0});
        int r = sampled ? trace_load_format(event, &sampled->format) : -ENOMEM;

        if (sampled && event_traits(event)->has_fields && !sampling->options.retention.aggregate)
            r = trace_format_load(&sampled->format, event->tracepoint, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static int sampling_attach(struct sampling *sampling, const struct open_request *request,
                           const char *filter, struct error *error) {
    struct sampler_config config = sampling_config(sampling);
    int r = sampler_new(&config, filter, request->on_exec, &sampling->sampler, error);

    if (r < 0)
        return r;
    for (size_t i = 0; i < sampling->events.count; i++)
        sampling->events.items[i].supported =
            sampling->options.trace || sampler_has_event(sampling->sampler, i);
    return sampling_describe_events(sampling);
}

static int sampling_setup(struct sampling *sampling, const struct open_request *request,
                          struct error *error) {
    struct session_ctx *ctx = sampling->ctx;
    CLEANUP(buffer_deinit) struct buffer filter = {0};
    int r = sampling_options_parse(&sampling->options, ctx, request, error);

    if (r == 0 && request_is_trace(request))
        r = trace_setup(sampling, request, &filter, error);
    if (r < 0)
        return r;
    sampling_drop_narrowed_warning(ctx);
    r = sampling_load_formats(sampling, error);
    if (r < 0)
        return r;
    r = store_new(sampling->options.retention, ctx->quotas, &sampling->store, error);
    if (r < 0)
        return r;
    r = resolver_new(ctx->symclient, &ctx->warnings, &sampling->resolver);
    return r < 0 ? r
                 : sampling_attach(sampling, request,
                                   filter.size ? buffer_cstring(&filter) : request->filter, error);
}

static int sampling_open(struct session_ctx *ctx, const struct open_request *request, void **state,
                         struct error *error) {
    CLEANUP(sampling_closep) struct sampling *sampling = calloc(1, sizeof(*sampling));

    if (!sampling)
        return -ENOMEM;
    sampling->ctx = ctx;

    int r = sampling_setup(sampling, request, error);

    if (r < 0)
        return error_from_errno(error, r, "open the session");
    *state = TAKE_PTR(sampling);
    return 0;
}

static int sampling_start(void *state, struct error *error) {
    struct sampling *sampling = state;
    int r = sampling->sampler ? sampler_start(sampling->sampler, error) : -EBADF;

    return r < 0 ? error_from_errno(error, r, "start sampling") : 0;
}

static int sampling_stop(void *state, struct error *error) {
    struct sampling *sampling = state;
    int r = sampling->sampler ? sampler_stop(sampling->sampler) : 0;

    sampling_summarize(sampling);
    return r < 0 ? error_from_errno(error, r, "stop sampling") : 0;
}

static int sampling_reset(void *state, struct error *error) {
    struct sampling *sampling = state;
    int r = 0;

    if (sampling->sampler)
        r = sampler_reset(sampling->sampler);
    else
        store_clear(sampling->store);
    sampling_summarize(sampling);
    return r < 0 ? error_from_errno(error, r, "go on sampling") : 0;
}

static int sampling_cpu_returned(void *state, int cpu) {
    struct sampling *sampling = state;

    return sampling->sampler ? sampler_cpu_returned(sampling->sampler, cpu) : 0;
}

static int sampling_describe(void *state, struct kperf_session_info *info, struct arena *arena) {
    struct sampling *sampling = state;
    struct kperf_summary *summary = arena_alloc(arena, 1, sizeof(*summary));

    if (!summary)
        return -ENOMEM;
    *summary = sampling_summarize(sampling);
    info->summary = summary;
    info->events = sampling->infos;
    info->event_count = sampling->events.count;
    info->call_graph = sampling->options.call_graph;
    info->off_cpu = sampling->options.off_cpu;
    info->trace = sampling->options.trace;
    info->slower_than_ns = sampling->options.slower_than_ns;
    info->aggregate = sampling->options.retention.aggregate;
    return 0;
}

static int sampling_read_counts(void *state, struct count_table *rows, struct error *error) {
    sampler_flush(((struct sampling *)state)->sampler);
    sampling_summarize(state);
    return sampling_count_samples(state, rows, error);
}

/* An aggregating store may be locked for long, while it is compacted. */
static bool sampling_holds_few_samples(void *state) {
    struct sampling *sampling = state;

    return !sampling->options.retention.aggregate &&
           store_status(sampling->store).row_blocks <= FEW_BLOCKS;
}

static int sampling_read_samples(void *state, struct samples_call *call, struct error *error) {
    struct sampling *sampling = state;
    const struct samples_request *request = call->request;
    struct store_cursor cursor;

    /* A follower gets what is in the rings soon enough, and must not hold up a stop meanwhile. */
    if (!request->cursor && !call->follow)
        sampler_flush(sampling->sampler);

    int r = store_cursor_parse(sampling->store, request->cursor, &cursor, error);

    if (r < 0)
        return r;
    if (request->release)
        r = store_release(sampling->store, &cursor, error);
    if (r < 0)
        return r;
    /* A reader that comes back for more wants what is still in the rings. */
    if (request->cursor && !call->follow && cursor.rows >= store_rows_end(sampling->store))
        sampler_flush(sampling->sampler);
    return sampling_export(sampling, cursor, call, error);
}

static int sampling_release(void *state, const char *text, struct error *error) {
    struct sampling *sampling = state;
    struct store_cursor cursor;
    int r = store_cursor_parse(sampling->store, text, &cursor, error);

    return r < 0 ? r : store_release(sampling->store, &cursor, error);
}

#define OPTION(name) MODEL_MEMBER(struct sampling_options, name)

/* In a snapshot's order. */
static const struct model_member saved_options[] = {
    OPTION(call_graph),
    OPTION(stack_bytes),
    OPTION(branch_type),
    OPTION(ring_bytes),
    OPTION(retention.bytes),
    OPTION(retention.ns),
    OPTION(retention.aggregate),
    OPTION(kernel),
    OPTION(lines),
    OPTION(switches),
    OPTION(off_cpu),
    OPTION(spe),
};

static void sampling_save(void *state, struct snapshot *out) {
    const struct sampling *sampling = state;

    for (size_t i = 0; i < COUNT_OF(saved_options); i++)
        buffer_varint(&out->bytes, model_load(&sampling->options, saved_options[i]));
    ARRAY_FOREACH (event, &sampling->events) {
        buffer_varint(&out->bytes, event->supported);
        trace_format_save(&event->format, out);
    }
    if (sampling->options.trace) {
        buffer_varint(&out->bytes, sampling->options.slower_than_ns);
        event_list_save(&sampling->ctx->sources, out);
    }
    snapshot_put_fd(out, store_fd(sampling->store));
    buffer_varint(&out->bytes, sampling->sampler != NULL);
    if (sampling->sampler)
        sampler_save(sampling->sampler, out);
}

static int sampling_restore_events(struct sampling *sampling, struct snapshot_reader *in) {
    while (sampling->events.count < sampling->ctx->events.events.count) {
        struct sampled_event *event = array_add(&sampling->events, (struct sampled_event){0});

        if (!event)
            return -ENOMEM;
        event->supported = cursor_varint(&in->bytes);

        int r = trace_format_restore(&event->format, in);

        if (r < 0)
            return r;
    }
    sampling->options.trace =
        sampling->events.count && sampling->ctx->events.events.items[0].class >= EVENT_SYSCALL;
    if (sampling->options.trace)
        sampling->options.slower_than_ns = cursor_varint(&in->bytes);

    int r = sampling->options.trace ? event_list_restore(&sampling->ctx->sources, in) : 0;

    return r < 0 ? r : sampling_describe_events(sampling);
}

static int sampling_restore_sampler(struct sampling *sampling, struct snapshot_reader *in,
                                    bool running) {
    int r = resolver_new(sampling->ctx->symclient, &sampling->ctx->warnings, &sampling->resolver);
    struct sampler_config config = sampling_config(sampling);

    return r < 0 ? r : sampler_restore(&config, in, running, &sampling->sampler);
}

static int sampling_restore(struct session_ctx *ctx, struct snapshot_reader *in, bool running,
                            void **state) {
    CLEANUP(sampling_closep) struct sampling *sampling = calloc(1, sizeof(*sampling));

    if (!sampling)
        return -ENOMEM;
    sampling->ctx = ctx;
    for (size_t i = 0; i < COUNT_OF(saved_options); i++)
        if (!model_store(&sampling->options, saved_options[i], cursor_varint(&in->bytes)))
            return -EBADMSG;
    if (sampling->options.call_graph > KPERF_CALL_GRAPH_DWARF)
        return -EBADMSG;

    int r = sampling_restore_events(sampling, in);

    if (r < 0)
        return r;
    r = store_reopen(snapshot_take_fd(in), ctx->quotas, &sampling->store);
    if (r < 0)
        return r;
    if (cursor_varint(&in->bytes))
        r = sampling_restore_sampler(sampling, in, running);
    if (r < 0 || in->bytes.failed)
        return r < 0 ? r : -EBADMSG;
    *state = TAKE_PTR(sampling);
    return 0;
}

const struct session_ops sampling_ops = {
    .open = sampling_open,
    .close = sampling_close,
    .start = sampling_start,
    .stop = sampling_stop,
    .finish = sampling_finish,
    .reset = sampling_reset,
    .cpu_returned = sampling_cpu_returned,
    .describe = sampling_describe,
    .read_counts = sampling_read_counts,
    .holds_few_samples = sampling_holds_few_samples,
    .read_samples = sampling_read_samples,
    .release = sampling_release,
    .save = sampling_save,
    .restore = sampling_restore,
    .suspend = sampling_close,
};
