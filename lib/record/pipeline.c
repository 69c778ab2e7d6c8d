#include "lib/record/pipeline.h"

#include "lib/base/clock.h"
#include "lib/record/late_names.h"
#include "lib/record/sampling_plan.h"
#include "lib/record/unwind_schedule.h"

#define UNWIND_QUEUE_BYTES (512 * KIB)
#define FULL_COPY_BYTES (48 * KIB) /* the kernel shortens a copy to keep its record in 64 KiB */
#define SPARES_MAX 4
#define BLOCKS_PER_WAKE 4             /* a follower costs less per sample in larger batches */
#define BUFFERED_NS (700 * NS_PER_MS) /* and then until the next totals, which come each second */
#define BUFFERED_ROOM (16 * MIB)      /* with less of the quota left, waiting could cost samples */
#define STOP_TIMEOUT_NS (15 * NS_PER_S)

/* What crosses between the threads: a block, or raw samples that are yet to be unwound. */
struct pipeline_item {
    struct pipeline_item *next;
    struct sample_block *block;
    struct buffer unwind_queue; /* never grows, as the samples in it point into it */
    struct charge charge;
    size_t size; /* as counted in `queued` */
};

/* Totals from the reader thread, to be stored after the items that were sent before them. */
struct stats_update {
    struct kperf_summary totals;
    struct coverage coverage;
    uint64_t until, flush_seq;
    uint64_t after; /* a count of items */
    bool pending;
};

struct pipeline {
    struct sampler_config config;
    bool unwinds;
    size_t max_stack;
    struct sample_encoder encoder; /* the store thread's if `unwinds`, else the reader's */
    struct store_writer writer;
    struct late_names late;
    struct unwind_schedule schedule;
    struct thread thread;
    uint64_t notified_at; /* when config.stored was last called */
    unsigned unnotified;  /* blocks stored since */

    /* The reader thread's. */
    struct pipeline_item *filling;
    bool has_hurried; /* since the last send */
    uint64_t hurried_at;
    struct kperf_summary totals;
    struct coverage coverage;

    _Atomic size_t queued;
    _Atomic uint64_t deadline; /* after a stop: when to give up symbolizing and unwinding */

    pthread_mutex_t lock;
    pthread_cond_t sent, flushed;
    struct pipeline_item *first, *last, *spares;
    size_t spare_count;
    uint64_t items_sent, items_stored;
    struct stats_update update;
    uint64_t flushed_seq;
    bool stopping;
};

static void item_free(struct pipeline_item *item) {
    if (!item)
        return;
    sample_block_free(item->block);
    buffer_deinit(&item->unwind_queue);
    charge_deinit(&item->charge);
    free(item);
}

int pipeline_new(const struct sampler_config *config, size_t max_stack,
                 struct pipeline **pipeline) {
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
        .max_stack = max_stack,
        .unwinds = config->options->call_graph == KPERF_CALL_GRAPH_DWARF,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .sent = PTHREAD_COND_INITIALIZER,
        .flushed = PTHREAD_COND_INITIALIZER,
    };
    store_writer_init(&made->writer, &made->config);
    sample_encoder_init(&made->encoder, config, kernel, max_stack);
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
    sample_encoder_init(&pipeline->encoder, &pipeline->config, pipeline->encoder.stack_table.kernel,
                        pipeline->max_stack);
    pipeline->totals = (struct kperf_summary){0};
}

static bool pipeline_has_time(const struct pipeline *pipeline) {
    if (clock_now_ns() < pipeline->deadline)
        return true;
    warnings_add(
        pipeline->config.warnings, "namingTooSlow",
        "Naming fell too far behind to finish when the session stopped, so the last samples "
        "have raw frames or cut stacks. Sample at a lower rate.");
    return false;
}

static void pipeline_notify(struct pipeline *pipeline, unsigned min_blocks) {
    if (pipeline->unnotified < min_blocks)
        return;
    pipeline->unnotified = 0;
    pipeline->notified_at = clock_now_ns();
    pipeline->config.stored(pipeline->config.context);
}

static bool pipeline_may_buffer(const struct pipeline *pipeline) {
    return pipeline->config.options->buffered &&
           clock_now_ns() - pipeline->notified_at < BUFFERED_NS &&
           quota_room(pipeline->config.quotas->stored_bytes) >= BUFFERED_ROOM;
}

static void pipeline_store_block(struct pipeline *pipeline, struct sample_block *block) {
    store_writer_commit(&pipeline->writer, block, pipeline_has_time(pipeline));
    sample_block_free(block);
    pipeline->unnotified++;
    pipeline_notify(pipeline, BLOCKS_PER_WAKE);
}

static void pipeline_release_late(struct pipeline *pipeline, bool all) {
    for (struct sample_block *block; (block = late_names_take(&pipeline->late, all));)
        pipeline_store_block(pipeline, block);
}

/* Blocks are stored in order. Takes NULL. */
static void pipeline_commit(struct pipeline *pipeline, struct sample_block *block) {
    bool stopping = pipeline->deadline != UINT64_MAX;

    if (!block)
        return;

    bool held = !stopping && late_names_hold(&pipeline->late, block);

    pipeline_release_late(pipeline, !held);
    if (!held)
        pipeline_store_block(pipeline, block);
}

static struct raw_sample *unwind_queue_next(const struct buffer *unwind_queue,
                                            struct raw_sample *raw) {
    uint8_t *next = raw ? (uint8_t *)raw + raw_sample_copy_size(raw) : unwind_queue->data;

    return next < unwind_queue->data + unwind_queue->size ? (struct raw_sample *)next : NULL;
}

/* One query for each sample that has registers, in order. NULL if they could not be unwound. */
static const struct unwind_query *
pipeline_unwind(struct pipeline *pipeline, const struct buffer *unwind_queue, struct arena *arena) {
    size_t count = 0;

    for (struct raw_sample *raw = NULL; (raw = unwind_queue_next(unwind_queue, raw));)
        count += raw->sample.registers != NULL;

    struct unwind_query *queries = count ? arena_alloc(arena, count, sizeof(*queries)) : NULL;
    struct unwind_query *query = queries;

    if (!queries || !pipeline_has_time(pipeline))
        return NULL;
    for (struct raw_sample *raw = NULL; (raw = unwind_queue_next(unwind_queue, raw));) {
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
            .image = raw->image,
            .pid = raw->sample.pid,
            .tid = raw->sample.tid,
            .time = raw->sample.time,
        };
    }
    resolver_unwind(pipeline->config.resolver, queries, count, arena);
    for (query = queries; query < queries + count; query++) {
        if (query->cut == CUT_COPY &&
            query->stack_size < MIN(pipeline->config.options->stack_bytes, FULL_COPY_BYTES))
            query->cut = CUT_ABSENT_PAGE;
        if (query->runtime.outcome)
            stack_faults_add_runtime(pipeline->config.faults, &query->runtime);
    }
    unwind_schedule_note_runtimes(&pipeline->schedule, queries, count,
                                  event_list_rate(pipeline->config.events));
    return queries;
}

static void pipeline_encode_unwound(struct pipeline *pipeline, struct buffer *unwind_queue) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    const struct unwind_query *queries = pipeline_unwind(pipeline, unwind_queue, &arena);
    struct kperf_summary totals = {0};

    for (struct raw_sample *raw = NULL; (raw = unwind_queue_next(unwind_queue, raw));) {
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
    buffer_clear(unwind_queue);
}

/* These two are entered and left with the lock held. */
static void pipeline_store_item(struct pipeline *pipeline) {
    struct pipeline_item *item = pipeline->first;

    pipeline->first = item->next;
    pthread_mutex_unlock(&pipeline->lock);
    if (clock_now_ns() < pipeline->deadline)
        resolver_poll(pipeline->config.resolver);
    if (pipeline->unwinds)
        pipeline_encode_unwound(pipeline, &item->unwind_queue);
    else
        pipeline_commit(pipeline, TAKE_PTR(item->block));
    charge_deinit(&item->charge);
    pipeline->queued -= item->size;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->items_stored++;
    if (!pipeline->unwinds || pipeline->spare_count == SPARES_MAX) {
        item_free(item);
        return;
    }
    item->next = pipeline->spares;
    pipeline->spares = item;
    pipeline->spare_count++;
}

static void pipeline_store_update(struct pipeline *pipeline) {
    struct stats_update update = pipeline->update;

    pipeline->update = (struct stats_update){0};
    pthread_mutex_unlock(&pipeline->lock);
    if (pipeline->unwinds)
        pipeline_commit(pipeline, sample_encoder_take(&pipeline->encoder));
    late_names_poll(&pipeline->late);
    pipeline_release_late(pipeline, update.flush_seq > pipeline->flushed_seq);
    if (pipeline->late.blocks.count)
        update.until = 0;
    else
        store_set_coverage(pipeline->config.store, &update.coverage);
    store_account(pipeline->config.store, &update.totals, update.until);
    if (!pipeline_may_buffer(pipeline))
        pipeline_notify(pipeline, 1);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->flushed_seq = MAX(pipeline->flushed_seq, update.flush_seq);
    pthread_cond_broadcast(&pipeline->flushed);
}

static void *pipeline_main(void *argument) {
    struct pipeline *pipeline = argument;
    LOCK_SCOPE(&pipeline->lock);

    for (;;) {
        if (pipeline->update.pending && pipeline->items_stored >= pipeline->update.after)
            pipeline_store_update(pipeline);
        else if (pipeline->first)
            pipeline_store_item(pipeline);
        else if (pipeline->stopping)
            return NULL;
        else
            pthread_cond_wait(&pipeline->sent, &pipeline->lock);
    }
}

void pipeline_await_late_names(struct pipeline *pipeline) {
    const struct retention *retention = &pipeline->config.options->retention;

    /* A flight recorder ages its samples from when they are stored. */
    if (!retention->bytes && !retention->ns)
        late_names_init(&pipeline->late, &pipeline->config);
}

int pipeline_start(struct pipeline *pipeline) {
    pipeline->stopping = false;
    pipeline->deadline = UINT64_MAX;
    if (pipeline->unwinds)
        unwind_schedule_start(&pipeline->schedule);
    return thread_start(&pipeline->thread, "kperfd-store", pipeline_main, pipeline);
}

void pipeline_stop(struct pipeline *pipeline) {
    pipeline->deadline = clock_now_ns() + STOP_TIMEOUT_NS;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->stopping = true;
    pthread_cond_signal(&pipeline->sent);
    pthread_mutex_unlock(&pipeline->lock);
    thread_join(&pipeline->thread);
    for (struct pipeline_item *spare; (spare = pipeline->spares); item_free(spare))
        pipeline->spares = spare->next;
    pipeline->spare_count = 0;
}

void pipeline_wait(struct pipeline *pipeline, uint64_t flush_seq, uint64_t deadline) {
    struct timespec until = clock_timespec(deadline);
    LOCK_SCOPE(&pipeline->lock);

    while (pipeline->flushed_seq < flush_seq)
        if (pthread_cond_clockwait(&pipeline->flushed, &pipeline->lock, CLOCK_MONOTONIC, &until))
            break;
}

static struct pipeline_item *pipeline_take_spare(struct pipeline *pipeline) {
    LOCK_SCOPE(&pipeline->lock);
    struct pipeline_item *spare = pipeline->spares;

    if (spare) {
        pipeline->spares = spare->next;
        pipeline->spare_count--;
    }
    return spare;
}

/* The item is allocated before its content, so that a block once encoded can always be sent. */
static int pipeline_open_item(struct pipeline *pipeline) {
    struct charge charge = {.quota = pipeline->config.quotas->stored_bytes};

    /* However small the quota, one unwind queue may wait while the next is filled. */
    if (pipeline->queued >= PIPELINE_QUEUE_MAX ||
        (pipeline->unwinds && pipeline->queued > UNWIND_QUEUE_BYTES &&
         charge_set(&charge, UNWIND_QUEUE_BYTES, NULL) < 0)) {
        /* With a shorter queue, the cause is rather what else has used up the quota. */
        if (pipeline->queued > MAX(4 * store_headroom(charge.quota), 4 * UNWIND_QUEUE_BYTES))
            warnings_add(
                pipeline->config.warnings, "storingBehind",
                "Samples came faster than they could be unwound and named, and some were dropped "
                "when no more could wait. Sample at a lower rate.");
        return -ENOBUFS;
    }

    struct pipeline_item *item = pipeline_take_spare(pipeline);

    if (!item)
        item = calloc(1, sizeof(*item));
    if (!item || (pipeline->unwinds && !buffer_reserve(&item->unwind_queue, UNWIND_QUEUE_BYTES))) {
        charge_deinit(&charge);
        item_free(item);
        return -ENOMEM;
    }
    item->charge = charge;
    pipeline->filling = item;
    return 0;
}

/* Leaves the store thread asleep. */
static void pipeline_enqueue_item(struct pipeline *pipeline) {
    struct pipeline_item *item = TAKE_PTR(pipeline->filling);

    if (!item)
        return;
    item->next = NULL;
    item->size = UNWIND_QUEUE_BYTES;
    if (!pipeline->unwinds) {
        item->size = sizeof(struct sample_block) + 2 * pipeline->encoder.weight;
        item->block = sample_encoder_take(&pipeline->encoder);
    }
    pipeline->queued += item->size;

    LOCK_SCOPE(&pipeline->lock);

    *(pipeline->first ? &pipeline->last->next : &pipeline->first) = item;
    pipeline->last = item;
    pipeline->items_sent++;
}

/* Signals with the lock free: the store thread often preempts this one, and would then block. */
static void pipeline_send_item(struct pipeline *pipeline) {
    pipeline_enqueue_item(pipeline);
    pthread_cond_signal(&pipeline->sent);
}

static bool pipeline_queue_for_unwinding(struct pipeline *pipeline, struct raw_sample raw) {
    if (raw.sample.registers && pipeline->queued > UNWIND_QUEUE_BYTES &&
        (pipeline->queued >= PIPELINE_STACKS_MAX ||
         quota_room(pipeline->config.quotas->stored_bytes) <
             MAX(4 * UNWIND_QUEUE_BYTES, (uint64_t)pipeline->queued))) {
        raw_sample_drop_stack(&raw);
        warnings_add(
            pipeline->config.warnings, "unwindingBehind",
            "Samples came faster than they could be unwound, so some stacks are cut. Sample "
            "at a lower rate, or copy less of the stack.");
    }

    raw_sample_trim_stack(&raw);

    size_t size = raw_sample_copy_size(&raw);

    if (pipeline->filling && pipeline->filling->unwind_queue.size + size > UNWIND_QUEUE_BYTES)
        pipeline_send_item(pipeline);
    if (!pipeline->filling && pipeline_open_item(pipeline) < 0)
        return false;

    struct buffer *unwind_queue = &pipeline->filling->unwind_queue;

    raw_sample_copy(unwind_queue->data + unwind_queue->size, &raw);
    unwind_queue->size += size;
    pipeline->schedule.samples_since_exec++;
    return true;
}

static bool pipeline_encode(struct pipeline *pipeline, const struct raw_sample *raw) {
    if (!pipeline->filling && pipeline_open_item(pipeline) < 0)
        return false;

    bool written = sample_encoder_add(&pipeline->encoder, raw, NULL);

    if (sample_encoder_is_full(&pipeline->encoder))
        pipeline_send_item(pipeline);
    return written;
}

void pipeline_add(struct pipeline *pipeline, const struct raw_sample *raw) {
    if (!(pipeline->unwinds ? pipeline_queue_for_unwinding(pipeline, *raw)
                            : pipeline_encode(pipeline, raw)))
        pipeline->totals.dropped += !sample_kind_is_switch(raw->kind);
}

void pipeline_prefetch(struct pipeline *pipeline, const struct raw_sample *raw, uint64_t chain_hash,
                       uint64_t ip) {
    const struct stack_table *table = &pipeline->encoder.stack_table;

    if (!pipeline->unwinds)
        table_prefetch(&table->cache, stack_table_key(table, raw, chain_hash, ip));
}

void pipeline_note_exec(struct pipeline *pipeline) {
    pipeline->schedule.samples_since_exec = 0;
}

unsigned pipeline_hurry(struct pipeline *pipeline, uint64_t now) {
    unsigned interval_ms = unwind_schedule_interval(&pipeline->schedule, now);

    if (!interval_ms)
        return 0;

    uint64_t passed_ms = (now - pipeline->hurried_at) / NS_PER_MS;

    if (passed_ms < interval_ms)
        return interval_ms - (unsigned)passed_ms;
    /* Behind other items it would gain nothing, and each takes as much room as a full one. */
    if (!pipeline->queued && pipeline->filling) {
        pipeline_send_item(pipeline);
        pipeline->has_hurried = true;
        pipeline->hurried_at = now;
    }
    return interval_ms;
}

struct kperf_summary *pipeline_totals(struct pipeline *pipeline) {
    return &pipeline->totals;
}

void pipeline_set_coverage(struct pipeline *pipeline, const struct coverage *coverage) {
    pipeline->coverage = *coverage;
}

bool pipeline_has_unsent(const struct pipeline *pipeline) {
    static const struct kperf_summary nothing;

    return pipeline->filling || pipeline->has_hurried ||
           memcmp(&pipeline->totals, &nothing, sizeof(nothing)) != 0;
}

void pipeline_send(struct pipeline *pipeline, uint64_t until, uint64_t flush_seq) {
    struct stats_update *update = &pipeline->update;

    pipeline_enqueue_item(pipeline);
    pipeline->has_hurried = false;
    pipeline->hurried_at = until;
    pthread_mutex_lock(&pipeline->lock);
    summary_add(&update->totals, &pipeline->totals);
    pipeline->totals = (struct kperf_summary){0};
    update->coverage = pipeline->coverage;
    /* A pending update keeps its place, or a queue that never empties would starve it. */
    if (!update->pending || flush_seq > update->flush_seq) {
        update->pending = true;
        update->until = until;
        update->flush_seq = flush_seq;
        update->after = pipeline->items_sent;
    }
    pthread_mutex_unlock(&pipeline->lock);
    pthread_cond_signal(&pipeline->sent);
}
