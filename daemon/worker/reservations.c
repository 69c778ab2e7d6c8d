#include "daemon/worker/reservations.h"

#include "lib/base/clock.h"
#include "lib/base/thread.h"

/*
 * The thread that reads the rings charges too, and must not wait long. So if the broker is late the
 * charge is allowed, within this worker's own limit, and nobody waits again for a while.
 */
#define RESERVE_TIMEOUT_MS 100
#define RESERVE_BACKOFF_NS (2 * NS_PER_S)

struct reservation {
    struct quota_usage usage;
    _Atomic uint64_t reserved;
    _Atomic uint64_t spare;
};

static int reservation_raise(struct quota *quota, uint64_t more, struct error *error);
static void reservation_follow(struct quota_usage *usage);

static struct reservation reservations[QUOTA_COUNT] = {
    [0 ... QUOTA_COUNT - 1].usage = {
        .host_share = UINT64_MAX, .reserve = reservation_raise, .changed = reservation_follow}};
/* Keeps changes to `reserved` in the order that the broker hears of them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t timed_out_at;

static struct reservation *reservation_of(struct quota_usage *usage) {
    return CONTAINER_OF(usage, struct reservation, usage);
}

void grant_quota_set(struct grant_quota *quota, enum quota_kind kind,
                     const struct grant_info *info) {
    if (!quota->quota.shared)
        quota->quota.shared = &reservations[kind].usage;
    quota->quota.label = quota_label(kind, info->by_rlimit >> kind & 1);
    quota->quota.limit = info->limits[kind];
    quota->grant = info->id;
}

void reservations_update(const struct control_reply *reply) {
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        const struct quota_status *status = &reply->quotas[kind];
        struct reservation *reservation = &reservations[kind];
        uint64_t limit = status->host_limit;

        reservation->usage.elsewhere = status->user_used;
        reservation->usage.host_share =
            limit == UINT64_MAX ? limit : limit - MIN(limit, status->host_used);
        reservation->spare = status->spare;
    }
}

void reservations_enforce(bool enforced) {
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        reservations[kind].usage.unenforced = !enforced;
}

int reservations_user_totals(uint64_t used[QUOTA_COUNT]) {
    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;
    int r = broker_call((struct control_request){.type = REQUEST_GET_QUOTAS}, BROKER_TIMEOUT_MS,
                        &answer);

    if (r < 0)
        return r;
    reservations_update(&answer.reply);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        used[kind] = reservations[kind].usage.used + answer.reply.quotas[kind].user_used;
    return 0;
}

int reservations_explain(struct error *error, const struct control_reply *reply,
                         const struct quota *quota, enum quota_kind kind, uint64_t own,
                         uint64_t more) {
    const struct quota_status *status = &reply->quotas[kind];

    if (own + status->user_used + more > quota->limit)
        return quota_explain(error, quota->label, false, own + status->user_used, more,
                             quota->limit);
    return quota_explain(error, quota_label(kind, reply->host_by_rlimit >> kind & 1), true,
                         own + status->host_used, more, status->host_limit);
}

static bool reservation_fits(const struct reservation *reservation) {
    uint64_t used = reservation->usage.used;

    return used <= reservation->reserved && reservation->reserved <= used + 2 * reservation->spare;
}

/* The caller holds the lock. */
static void reservation_report(struct reservation *reservation) {
    reservation->reserved = reservation->usage.used + reservation->spare;
    broker_tell((struct control_request){REQUEST_SET_RESERVED,
                                         .kind = (uint32_t)(reservation - reservations),
                                         .amount = reservation->reserved});
}

static void reservation_follow(struct quota_usage *usage) {
    struct reservation *reservation = reservation_of(usage);

    if (reservation_fits(reservation))
        return;

    LOCK_SCOPE(&lock);
    if (!reservation_fits(reservation))
        reservation_report(reservation);
}

static int reservation_raise(struct quota *quota, uint64_t more, struct error *error) {
    struct reservation *reservation = reservation_of(quota->shared);
    enum quota_kind kind = (enum quota_kind)(reservation - reservations);

    if (reservation->usage.used <= reservation->reserved)
        return 0;

    LOCK_SCOPE(&lock);
    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;
    struct control_request request = {
        .type = REQUEST_RESERVE,
        .grant = CONTAINER_OF(quota, struct grant_quota, quota)->grant,
        .kind = kind,
        .amount = reservation->usage.used,
    };

    if (request.amount <= reservation->reserved)
        return 0;
    if (reservation->usage.unenforced || clock_now_ns() - timed_out_at < RESERVE_BACKOFF_NS) {
        reservation_report(reservation);
        return 0;
    }

    int r = broker_call(request, RESERVE_TIMEOUT_MS, &answer);

    if (r == 0 || r == -EDQUOT)
        reservations_update(&answer.reply);
    if (r == -EDQUOT)
        return reservations_explain(error, &answer.reply, quota, kind,
                                    request.amount - MIN(more, request.amount), more);
    if (r == -ETIME)
        timed_out_at = clock_now_ns();
    if (r < 0)
        reservation_report(reservation);
    else
        reservation->reserved = answer.reply.amount;
    return 0;
}
