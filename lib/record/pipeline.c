#include "lib/record/pipeline.h"

#include "lib/base/clock.h"

#define BACKLOG_BYTES (512 * KIB)
#define SPARES_MAX 4
#define PAGES_PER_WAKE 4 /* a follower costs less per sample in larger batches */
#define STOP_PATIENCE_NS (15 * NS_PER_S)

/* What crosses between the threads: a page, or a backlog of hits that are yet to be unwound. */
struct parcel {
    struct parcel *next;
    struct sample_block *page;
    struct buffer backlog; /* never grows, as the hits in it point into it */
    struct charge charge;
    size_t size; /* as counted in `queued` */
};

/* What the draining thread has to report once the parcels before it are stored. */
struct report {
    struct kperf_summary totals;
    uint64_t until, ticket;
    uint64_t after; /* a count of parcels */
    bool pending;
};

struct pipeline {
    struct pipeline_config config;
    bool unwinds;
    struct sample_encoder
        encoder; /* the naming thread's if `unwinds`, else the draining thread's */
    struct store_writer writer;
    struct thread thread;
    unsigned unannounced; /* pages that the naming thread has stored since it last said so */

    /* The draining thread's. */
    struct parcel *filling;
    struct kperf_summary totals;

    _Atomic size_t queued;
    _Atomic uint64_t hurry_at;

    pthread_mutex_t lock;
    pthread_cond_t sent, served;
    struct parcel *first, *last, *spares;
    size_t spare_count;
    uint64_t parcels_sent, parcels_stored;
    struct report report;
    uint64_t served_ticket;
    bool stopping;
};

static void parcel_free(struct parcel *parcel) {
    if (!parcel)
        return;
    sample_block_free(parcel->page);
    buffer_deinit(&parcel->backlog);
    charge_deinit(&parcel->charge);
    free(parcel);
}

static void pipeline_init_encoder(struct pipeline *pipeline, struct dso *kernel) {
    const struct pipeline_config *config = &pipeline->config;

    sample_encoder_init(&pipeline->encoder, config->store, config->options, kernel,
                        config->chain_limit, config->stored_bytes);
}

int pipeline_new(const struct pipeline_config *config, struct pipeline **pipeline) {
    struct mapping_event event = {.kind = DSO_KERNEL, .end = UINT64_MAX, .path = "[kernel]"};
    CLEANUP(freep) struct pipeline *made = malloc(sizeof(*made));
    struct dso *kernel = NULL;

    if (!made)
        return -ENOMEM;

    int r = config->options->kernel ? resolver_map(config->resolver, &event, &kernel) : 0;

    if (r < 0)
        return r;
    *made = (struct pipeline){
        .config = *config,
        .unwinds = config->options->call_graph == KPERF_CALL_GRAPH_DWARF,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .sent = PTHREAD_COND_INITIALIZER,
        .served = PTHREAD_COND_INITIALIZER,
    };
    store_writer_init(&made->writer, config->store, config->resolver, config->options,
                      config->target, config->warnings, config->stored_bytes);
    pipeline_init_encoder(made, kernel);
    *pipeline = TAKE_PTR(made);
    return 0;
}

void pipeline_free(struct pipeline *pipeline) {
    if (!pipeline)
        return;
    sample_encoder_deinit(&pipeline->encoder);
    store_writer_deinit(&pipeline->writer);
    if (pipeline->encoder.stack_table.kernel)
        dso_unref(pipeline->encoder.stack_table.kernel);
    free(pipeline);
}

void pipeline_reset(struct pipeline *pipeline) {
    sample_encoder_deinit(&pipeline->encoder);
    store_writer_deinit(&pipeline->writer);
    pipeline_init_encoder(pipeline, pipeline->encoder.stack_table.kernel);
    pipeline->totals = (struct kperf_summary){0};
}

static bool pipeline_has_time(const struct pipeline *pipeline) {
    if (clock_now_ns() < pipeline->hurry_at)
        return true;
    warnings_add(
        pipeline->config.warnings, "namingTooSlow",
        "Naming fell too far behind to finish when the session stopped, so the last samples "
        "have raw frames or cut stacks. Sample at a lower rate.");
    return false;
}

static void pipeline_announce(struct pipeline *pipeline, unsigned least_pages) {
    if (pipeline->unannounced < least_pages)
        return;
    pipeline->unannounced = 0;
    pipeline->config.stored(pipeline->config.context);
}

static void pipeline_commit(struct pipeline *pipeline, struct sample_block *page) {
    if (!page)
        return;
    store_writer_commit(&pipeline->writer, page, pipeline_has_time(pipeline));
    sample_block_free(page);
    pipeline->unannounced++;
    pipeline_announce(pipeline, PAGES_PER_WAKE);
}

static struct raw_sample *backlog_next(const struct buffer *backlog, struct raw_sample *raw) {
    uint8_t *next = raw ? (uint8_t *)raw + raw_sample_copy_size(raw) : backlog->data;

    return next < backlog->data + backlog->size ? (struct raw_sample *)next : NULL;
}

/* One query for each hit that has registers, in order. NULL if they could not be unwound. */
static const struct unwind_query *
pipeline_unwind(struct pipeline *pipeline, const struct buffer *backlog, struct arena *arena) {
    size_t count = 0;

    for (struct raw_sample *raw = NULL; (raw = backlog_next(backlog, raw));)
        count += raw->sample.registers != NULL;

    struct unwind_query *queries = count ? arena_alloc(arena, count, sizeof(*queries)) : NULL;
    struct unwind_query *query = queries;

    if (!queries || !pipeline_has_time(pipeline))
        return NULL;
    for (struct raw_sample *raw = NULL; (raw = backlog_next(backlog, raw));) {
        if (!raw->sample.registers)
            continue;

        struct callchain chain = raw_sample_callchain(raw);

        *query++ = (struct unwind_query){
            .mappings = raw->maps ? raw->maps->mappings.items : NULL,
            .mapping_count = raw->maps ? raw->maps->mappings.count : 0,
            .registers = raw->sample.registers,
            .stack = raw->sample.stack,
            .stack_size = raw->sample.stack_size,
            .chain = chain.user,
            .chain_length = chain.user_length,
        };
    }
    resolver_unwind(pipeline->config.resolver, queries, count, arena);
    return queries;
}

static void pipeline_intern_backlog(struct pipeline *pipeline, struct buffer *backlog) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    const struct unwind_query *queries = pipeline_unwind(pipeline, backlog, &arena);
    struct kperf_summary totals = {0};

    for (struct raw_sample *raw = NULL; (raw = backlog_next(backlog, raw));) {
        const struct unwind_query *unwound = queries && raw->sample.registers ? queries++ : NULL;

        if (unwound && !unwound->depth)
            unwound = NULL;
        raw->truncated |= raw->sample.registers && !unwound;
        if (unwound)
            raw_sample_learn_stack_end(raw, unwound->stack_end);
        if (!sample_encoder_add(&pipeline->encoder, raw, unwound))
            totals.dropped += !sample_kind_is_switch(raw->kind);
        if (sample_encoder_is_full(&pipeline->encoder))
            pipeline_commit(pipeline, sample_encoder_take(&pipeline->encoder));
        maps_unref(raw->maps);
    }
    if (totals.dropped)
        store_account(pipeline->config.store, &totals, 0);
    buffer_clear(backlog);
}

/* These two are entered and left with the lock held. */
static void pipeline_store_parcel(struct pipeline *pipeline) {
    struct parcel *parcel = pipeline->first;

    pipeline->first = parcel->next;
    pthread_mutex_unlock(&pipeline->lock);
    if (clock_now_ns() < pipeline->hurry_at)
        resolver_poll(pipeline->config.resolver);
    if (pipeline->unwinds)
        pipeline_intern_backlog(pipeline, &parcel->backlog);
    else
        pipeline_commit(pipeline, TAKE_PTR(parcel->page));
    charge_deinit(&parcel->charge);
    pipeline->queued -= parcel->size;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->parcels_stored++;
    if (!pipeline->unwinds || pipeline->spare_count == SPARES_MAX) {
        parcel_free(parcel);
        return;
    }
    parcel->next = pipeline->spares;
    pipeline->spares = parcel;
    pipeline->spare_count++;
}

static void pipeline_store_report(struct pipeline *pipeline) {
    struct report report = pipeline->report;

    pipeline->report = (struct report){0};
    pthread_mutex_unlock(&pipeline->lock);
    if (pipeline->unwinds)
        pipeline_commit(pipeline, sample_encoder_take(&pipeline->encoder));
    store_account(pipeline->config.store, &report.totals, report.until);
    pipeline_announce(pipeline, 1);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->served_ticket = MAX(pipeline->served_ticket, report.ticket);
    pthread_cond_broadcast(&pipeline->served);
}

static void *pipeline_main(void *argument) {
    struct pipeline *pipeline = argument;
    LOCK_SCOPE(&pipeline->lock);

    for (;;) {
        if (pipeline->report.pending && pipeline->parcels_stored >= pipeline->report.after)
            pipeline_store_report(pipeline);
        else if (pipeline->first)
            pipeline_store_parcel(pipeline);
        else if (pipeline->stopping)
            return NULL;
        else
            pthread_cond_wait(&pipeline->sent, &pipeline->lock);
    }
}

int pipeline_start(struct pipeline *pipeline) {
    pipeline->stopping = false;
    pipeline->hurry_at = UINT64_MAX;
    return thread_start(&pipeline->thread, "kperfd-name", pipeline_main, pipeline);
}

void pipeline_stop(struct pipeline *pipeline) {
    pipeline->hurry_at = clock_now_ns() + STOP_PATIENCE_NS;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->stopping = true;
    pthread_cond_signal(&pipeline->sent);
    pthread_mutex_unlock(&pipeline->lock);
    thread_join(&pipeline->thread);
    for (struct parcel *spare; (spare = pipeline->spares); parcel_free(spare))
        pipeline->spares = spare->next;
    pipeline->spare_count = 0;
}

void pipeline_wait(struct pipeline *pipeline, uint64_t ticket, uint64_t deadline) {
    struct timespec until = clock_timespec(deadline);
    LOCK_SCOPE(&pipeline->lock);

    while (pipeline->served_ticket < ticket)
        if (pthread_cond_clockwait(&pipeline->served, &pipeline->lock, CLOCK_MONOTONIC, &until))
            break;
}

static struct parcel *pipeline_take_spare(struct pipeline *pipeline) {
    LOCK_SCOPE(&pipeline->lock);
    struct parcel *spare = pipeline->spares;

    if (spare) {
        pipeline->spares = spare->next;
        pipeline->spare_count--;
    }
    return spare;
}

/* The parcel comes before its content, so that a page once written can always be sent. */
static int pipeline_open_parcel(struct pipeline *pipeline) {
    struct charge charge = {.quota = pipeline->config.stored_bytes};

    if (pipeline->queued >= PIPELINE_QUEUE_MAX)
        return -ENOBUFS;
    /* However small the quota, one backlog may wait while the next is filled. */
    if (pipeline->unwinds && pipeline->queued > BACKLOG_BYTES &&
        charge_set(&charge, BACKLOG_BYTES, NULL) < 0)
        return -EDQUOT;

    struct parcel *parcel = pipeline_take_spare(pipeline);

    if (!parcel)
        parcel = calloc(1, sizeof(*parcel));
    if (!parcel || (pipeline->unwinds && !buffer_reserve(&parcel->backlog, BACKLOG_BYTES))) {
        charge_deinit(&charge);
        parcel_free(parcel);
        return -ENOMEM;
    }
    parcel->charge = charge;
    pipeline->filling = parcel;
    return 0;
}

static void pipeline_send_parcel(struct pipeline *pipeline) {
    struct parcel *parcel = TAKE_PTR(pipeline->filling);

    if (!parcel)
        return;
    parcel->next = NULL;
    parcel->size = BACKLOG_BYTES;
    if (!pipeline->unwinds) {
        parcel->size = sizeof(struct sample_block) + 2 * pipeline->encoder.weight;
        parcel->page = sample_encoder_take(&pipeline->encoder);
    }
    pipeline->queued += parcel->size;

    LOCK_SCOPE(&pipeline->lock);

    *(pipeline->first ? &pipeline->last->next : &pipeline->first) = parcel;
    pipeline->last = parcel;
    pipeline->parcels_sent++;
    pthread_cond_signal(&pipeline->sent);
}

static bool pipeline_defer(struct pipeline *pipeline, struct raw_sample raw) {
    if (raw.sample.registers && pipeline->queued > BACKLOG_BYTES &&
        (pipeline->queued >= PIPELINE_STACKS_MAX ||
         quota_room(pipeline->config.stored_bytes) < 4 * BACKLOG_BYTES)) {
        raw_sample_drop_stack(&raw);
        warnings_add(
            pipeline->config.warnings, "unwindingBehind",
            "Samples came faster than they could be unwound, so some stacks are cut. Sample "
            "at a lower rate, or copy less of the stack.");
    }

    raw_sample_trim_stack(&raw);

    size_t size = raw_sample_copy_size(&raw);

    if (pipeline->filling && pipeline->filling->backlog.size + size > BACKLOG_BYTES)
        pipeline_send_parcel(pipeline);
    if (!pipeline->filling && pipeline_open_parcel(pipeline) < 0)
        return false;

    struct buffer *backlog = &pipeline->filling->backlog;

    raw_sample_copy(backlog->data + backlog->size, &raw);
    backlog->size += size;
    return true;
}

static bool pipeline_write(struct pipeline *pipeline, const struct raw_sample *raw) {
    if (!pipeline->filling && pipeline_open_parcel(pipeline) < 0)
        return false;

    bool written = sample_encoder_add(&pipeline->encoder, raw, NULL);

    if (sample_encoder_is_full(&pipeline->encoder))
        pipeline_send_parcel(pipeline);
    return written;
}

void pipeline_add(struct pipeline *pipeline, const struct raw_sample *raw) {
    if (!(pipeline->unwinds ? pipeline_defer(pipeline, *raw) : pipeline_write(pipeline, raw)))
        pipeline->totals.dropped += !sample_kind_is_switch(raw->kind);
}

struct kperf_summary *pipeline_totals(struct pipeline *pipeline) {
    return &pipeline->totals;
}

bool pipeline_has_news(const struct pipeline *pipeline) {
    static const struct kperf_summary nothing;

    return pipeline->filling || memcmp(&pipeline->totals, &nothing, sizeof(nothing)) != 0;
}

void pipeline_send(struct pipeline *pipeline, uint64_t until, uint64_t ticket) {
    struct report *report = &pipeline->report;

    pipeline_send_parcel(pipeline);

    LOCK_SCOPE(&pipeline->lock);

    summary_add(&report->totals, &pipeline->totals);
    pipeline->totals = (struct kperf_summary){0};
    /* A report that is waiting keeps its place, lest a steady backlog put it off for ever. */
    if (!report->pending || ticket > report->ticket) {
        report->pending = true;
        report->until = until;
        report->ticket = ticket;
        report->after = pipeline->parcels_sent;
    }
    pthread_cond_signal(&pipeline->sent);
}
