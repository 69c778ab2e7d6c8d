#include "lib/profile/store.h"

#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"
#include "lib/base/table.h"
#include "lib/base/thread.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#define STORE_MAGIC UINT32_C(0x5453504b)
#define ENTRIES_AT MIB
#define ROWS_AT (UINT64_C(1) << 54)

/* Compaction invalidates cursors, so it is deferred for an active reader, within limits. */
#define COMPACT_SLACK_BYTES (32 * KIB)
#define COMPACT_DEFER_BYTES (4 * MIB)
#define COMPACT_DEFER_NS (2 * NS_PER_S)

#define TOTAL(name) offsetof(struct kperf_summary, name)

/* The members of a summary that are sums, in the header's order. stored_bytes is not one. */
static const size_t total_offsets[] = {
    TOTAL(samples),        TOTAL(lost),     TOTAL(dropped),         TOTAL(throttled),
    TOTAL(overwritten),    TOTAL(stacks),   TOTAL(whole_stacks),    TOTAL(frames),
    TOTAL(named_frames),   TOTAL(gap_ns),   TOTAL(spe_bad_packets), TOTAL(spe_truncations),
    TOTAL(spe_collisions), TOTAL(switches),
};

struct store_header {
    uint32_t magic, version;
    uint64_t identity; /* in cursors, so that one session's is not taken for another's */
    uint64_t keep_bytes, keep_ns, aggregate;
    struct log_bounds entries, rows;
    uint64_t compacted_from, compacted_to; /* cursors between these are invalid */
    uint64_t totals[COUNT_OF(total_offsets)];
    uint64_t complete_until;
    uint64_t generation;
    struct coverage coverage; /* the first release's header ends before this */
};

struct store {
    int fd;
    struct charge fd_charge;
    _Atomic uint32_t trimmed_generation;

    pthread_mutex_t lock;
    struct store_header header;
    struct kperf_summary totals;
    struct block_log entries, rows;
    struct charge charge;
    uint64_t compacted_bytes; /* what the last compaction left */
    uint64_t last_read;

    pthread_mutex_t status_lock;
    struct store_status status;
};

DEFINE_CLEANUP(struct store, store_free)

static uint64_t *summary_total(const struct kperf_summary *summary, size_t index) {
    return (uint64_t *)((char *)summary + total_offsets[index]);
}

void summary_add(struct kperf_summary *sum, const struct kperf_summary *more) {
    for (size_t i = 0; i < COUNT_OF(total_offsets); i++)
        *summary_total(sum, i) += *summary_total(more, i);
}

static uint64_t store_bytes(const struct store *store) {
    return block_log_bytes(&store->entries) + block_log_bytes(&store->rows);
}

static void store_recharge(struct store *store) {
    size_t blocks = store->entries.index.count + store->rows.index.count;

    charge_force(&store->charge, store_bytes(store) + blocks * sizeof(struct log_block));
}

static void store_discard_unused_entries(struct store *store) {
    const struct log_block *rows = block_log_oldest(&store->rows);
    uint64_t needed = rows ? rows->generation : store->header.generation;

    for (const struct log_block *block;
         (block = block_log_oldest(&store->entries)) && block->generation < needed;)
        block_log_discard(&store->entries);
}

/* Commits a change by writing the header. Holes are punched only once no header refers to the
 * bytes. */
static int store_commit(struct store *store) {
    store_discard_unused_entries(store);
    store->header.entries = store->entries.bounds;
    store->header.rows = store->rows.bounds;
    store->totals.stored_bytes = store_bytes(store);
    for (size_t i = 0; i < COUNT_OF(total_offsets); i++)
        store->header.totals[i] = *summary_total(&store->totals, i);

    int r = file_pwrite_all(store->fd, &store->header, sizeof(store->header), 0);

    if (r >= 0) {
        block_log_reclaim(&store->entries, store->fd);
        block_log_reclaim(&store->rows, store->fd);
    }
    store_recharge(store);

    LOCK_SCOPE(&store->status_lock);

    store->status = (struct store_status){
        .totals = store->totals,
        .coverage = store->header.coverage,
        .complete_until = store->header.complete_until,
        .generation = (uint32_t)store->header.generation,
        .row_blocks = block_log_next(&store->rows) - store->rows.bounds.first,
    };
    return r;
}

static int store_open(int fd, const struct store_header *header, const struct quotas *quotas,
                      struct store **store) {
    CLEANUP(store_freep) struct store *made = malloc(sizeof(*made));

    if (!made) {
        close(fd);
        return -ENOMEM;
    }
    *made = (struct store){
        .fd = fd,
        .fd_charge.quota = quotas->fds,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .header = *header,
        .charge.quota = quotas->stored_bytes,
        .status_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    charge_force(&made->fd_charge, 1);
    for (size_t i = 0; i < COUNT_OF(total_offsets); i++)
        *summary_total(&made->totals, i) = header->totals[i];

    int r = block_log_init(&made->entries, fd, header->entries);

    if (r < 0)
        return r;
    r = block_log_init(&made->rows, fd, header->rows);
    if (r < 0)
        return r;
    r = store_commit(made);
    if (r < 0)
        return r;
    *store = TAKE_PTR(made);
    return 0;
}

int store_new(struct retention retention, const struct quotas *quotas, struct store **store,
              struct error *error) {
    struct store_header header = {
        .magic = STORE_MAGIC,
        .version = STORE_VERSION,
        .identity = random_u64() >> 32,
        .keep_bytes = retention.bytes,
        .keep_ns = retention.ns,
        .aggregate = retention.aggregate,
        .entries = {0, ENTRIES_AT, ENTRIES_AT},
        .rows = {0, ROWS_AT, ROWS_AT},
    };
    int fd = memfd_create("kperfd-samples", MFD_CLOEXEC);
    int r = fd < 0 ? negative_errno() : store_open(fd, &header, quotas, store);

    return r < 0 ? error_from_errno(error, r, "create the sample store") : 0;
}

int store_reopen(int fd, const struct quotas *quotas, struct store **store) {
    struct store_header header = {0};

    if (pread(fd, &header, sizeof(header), 0) < (ssize_t)offsetof(struct store_header, coverage) ||
        header.magic != STORE_MAGIC || header.version != STORE_VERSION) {
        closep(&fd);
        return -EBADMSG;
    }
    return store_open(fd, &header, quotas, store);
}

void store_free(struct store *store) {
    if (!store)
        return;
    closep(&store->fd);
    block_log_deinit(&store->entries);
    block_log_deinit(&store->rows);
    charge_deinit(&store->charge);
    charge_deinit(&store->fd_charge);
    free(store);
}

int store_fd(const struct store *store) {
    return store->fd;
}

struct store_status store_status(struct store *store) {
    LOCK_SCOPE(&store->status_lock);

    return store->status;
}

uint32_t store_trimmed_generation(const struct store *store) {
    return store->trimmed_generation;
}

uint64_t store_headroom(const struct quota *quota) {
    return quota ? MIN(atomic_load(&quota->limit) / 16, 4 * MIB) : 0;
}

static void store_discard_rows(struct store *store) {
    store->trimmed_generation = block_log_oldest(&store->rows)->generation;
    block_log_discard(&store->rows);
}

static bool store_must_overwrite(const struct store *store, const struct log_block *oldest) {
    const struct store_header *header = &store->header;
    const struct quota *quota = store->charge.quota;

    if (!header->keep_bytes && !header->keep_ns)
        return false;
    if (header->keep_ns && header->complete_until > oldest->time &&
        header->complete_until - oldest->time > header->keep_ns)
        return true;
    if (block_log_next(&store->rows) - store->rows.bounds.first == 1)
        return false;
    /* Short of quota, a flight recorder gives up its oldest samples rather than the newest. */
    return (header->keep_bytes && store_bytes(store) > header->keep_bytes) ||
           quota_room(quota) < 4 * store_headroom(quota);
}

static void store_age(struct store *store) {
    struct kperf_summary *totals = &store->totals;

    for (const struct log_block *oldest;
         (oldest = block_log_oldest(&store->rows)) && store_must_overwrite(store, oldest);) {
        totals->samples -= oldest->samples;
        totals->dropped += oldest->samples;
        totals->overwritten += oldest->samples;
        store_discard_rows(store);
        store_discard_unused_entries(store);
        store_recharge(store);
    }
}

/* Compacts an aggregating store if it has grown by more than `slack` since the last time. */
static bool store_compact(struct store *store, uint64_t slack) {
    uint64_t bytes = block_log_bytes(&store->rows);
    uint64_t first = store->rows.bounds.first;
    uint64_t next = block_log_next(&store->rows);

    if (!store->header.aggregate || bytes <= store->compacted_bytes + slack)
        return false;
    if (store->last_read && clock_now_ns() - store->last_read < COMPACT_DEFER_NS &&
        bytes < 4 * store->compacted_bytes + COMPACT_DEFER_BYTES)
        return false;
    if (block_log_compact(&store->rows, store->fd) < 0)
        return false;
    /* Unless something was released in between, cursors invalidated earlier stay invalid. */
    if (first != store->header.compacted_to)
        store->header.compacted_from = first;
    store->header.compacted_to = next + 1;
    /* A number is skipped, so that the old end is not mistaken for the new beginning. */
    store->rows.bounds.first++;
    store->compacted_bytes = block_log_bytes(&store->rows);
    return true;
}

int store_append_entries(struct store *store, uint32_t generation, const struct buffer *bytes) {
    LOCK_SCOPE(&store->lock);
    struct log_block block = {.size = (uint32_t)bytes->size, .generation = generation};

    store->header.generation = generation;
    return bytes->failed ? -ENOMEM
                         : block_log_append(&store->entries, store->fd, block, bytes->data);
}

int store_append(struct store *store, struct log_block block, const void *rows,
                 const struct kperf_summary *totals) {
    LOCK_SCOPE(&store->lock);
    int r = block_log_append(&store->rows, store->fd, block, rows);

    if (r < 0)
        return r;
    store->header.generation = block.generation;
    summary_add(&store->totals, totals);
    store_age(store);
    store_compact(store, store->compacted_bytes + COMPACT_SLACK_BYTES);
    store_commit(store);
    return 0;
}

void store_account(struct store *store, const struct kperf_summary *totals, uint64_t until) {
    LOCK_SCOPE(&store->lock);

    summary_add(&store->totals, totals);
    store->header.complete_until = MAX(store->header.complete_until, until);
    store_age(store);
    store_commit(store);
}

void store_set_coverage(struct store *store, const struct coverage *coverage) {
    LOCK_SCOPE(&store->lock);

    store->header.coverage = *coverage;
}

void store_clear(struct store *store) {
    LOCK_SCOPE(&store->lock);

    while (block_log_oldest(&store->rows))
        block_log_discard(&store->rows);
    store->totals = (struct kperf_summary){0};
    store->header.coverage = (struct coverage){.measured = store->header.coverage.measured};
    store->header.generation++;
    store->header.compacted_from = store->header.compacted_to = store->compacted_bytes = 0;
    store_commit(store);
}

void store_cursor_format(const struct store *store, const struct store_cursor *cursor,
                         char text[STORE_CURSOR_MAX]) {
    snprintf(text, STORE_CURSOR_MAX, "%" PRIu64 "-%" PRIu32 "-%" PRIu64 "-%" PRIu64,
             store->header.identity, cursor->generation, cursor->entries, cursor->rows);
}

static bool cursor_split(const char *text, uint64_t numbers[4]) {
    char copy[STORE_CURSOR_MAX];
    char *rest = copy;

    if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
        return false;
    for (size_t i = 0; i < 4; i++)
        if (!rest || parse_u64(strsep(&rest, "-"), &numbers[i]) < 0)
            return false;
    return !rest;
}

int store_cursor_parse(struct store *store, const char *text, struct store_cursor *cursor,
                       struct error *error) {
    LOCK_SCOPE(&store->lock);
    uint64_t numbers[4];

    if (!text) {
        if (store_compact(store, 0))
            store_commit(store);
        store->last_read = clock_now_ns();
        *cursor = (struct store_cursor){.rows = store->rows.bounds.first};
        return 0;
    }
    if (!cursor_split(text, numbers) || numbers[0] != store->header.identity ||
        numbers[1] > store->header.generation || numbers[2] > block_log_next(&store->entries) ||
        numbers[3] > block_log_next(&store->rows))
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Pass the cursor of an earlier reply, or none to read from the start.",
                         "The cursor is not one that this session gave out.");
    *cursor = (struct store_cursor){(uint32_t)numbers[1], numbers[2], numbers[3]};
    return 0;
}

static int store_check_cursor(const struct store *store, const struct store_cursor *cursor,
                              struct error *error) {
    if (cursor->rows <= store->header.compacted_from || cursor->rows >= store->header.compacted_to)
        return 0;
    return error_set(error, ERROR_INVALID_STATE,
                     "Read again from the start. To follow an aggregating session, consume "
                     "samples: release them as they are read.",
                     "The counts before this cursor have since been summed with later ones.");
}

static uint64_t store_first_entries(const struct store *store, uint32_t generation) {
    uint64_t number = store->entries.bounds.first;

    for (const struct log_block *block;
         (block = block_log_get(&store->entries, number)) && block->generation < generation;)
        number++;
    return number;
}

int store_read(struct store *store, struct store_cursor *cursor, struct buffer *bytes,
               struct error *error) {
    LOCK_SCOPE(&store->lock);
    int r = store_check_cursor(store, cursor, error);

    if (r < 0)
        return r;
    cursor->rows = MAX(cursor->rows, store->rows.bounds.first);

    const struct log_block *rows = block_log_get(&store->rows, cursor->rows);
    const struct log_block *entries = block_log_get(&store->entries, cursor->entries);

    if (!rows)
        return STORE_END;
    store->last_read = clock_now_ns();
    if (rows->generation != cursor->generation) {
        cursor->generation = rows->generation;
        cursor->entries = store_first_entries(store, rows->generation);
        return STORE_NEW_GENERATION;
    }

    bool defining = entries && entries->generation == cursor->generation;

    r = block_log_read(store->fd, defining ? entries : rows, bytes);
    if (r < 0)
        return error_from_errno(error, r, "read the sample store");
    ++*(defining ? &cursor->entries : &cursor->rows);
    return defining ? STORE_ENTRIES : STORE_ROWS;
}

uint64_t store_rows_end(struct store *store) {
    LOCK_SCOPE(&store->lock);

    return block_log_next(&store->rows);
}

int store_release(struct store *store, const struct store_cursor *cursor, struct error *error) {
    LOCK_SCOPE(&store->lock);
    int r = store_check_cursor(store, cursor, error);

    if (r < 0 || cursor->rows <= store->rows.bounds.first)
        return r;
    while (store->rows.bounds.first < cursor->rows)
        store_discard_rows(store);
    store->compacted_bytes = 0;
    if (!block_log_oldest(&store->rows))
        store->last_read = 0;
    store_commit(store);
    return 0;
}
