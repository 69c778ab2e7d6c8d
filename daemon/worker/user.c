#include "daemon/worker/user.h"

#include "daemon/ipc/privileges.h"
#include "daemon/worker/symclient/symbolizer_client.h"
#include "lib/base/clock.h"
#include "lib/target/event_spec.h"

#include <sys/resource.h>

#define FD_RESERVE_MAX 2048
#define LINGER_US (UINT64_C(120) * 1000 * 1000)

int credentials_copy(struct credentials *to, const struct credentials *from) {
    gid_t *groups = calloc(from->group_count + 1, sizeof(*groups));

    if (!groups)
        return -ENOMEM;
    memcpy(groups, from->groups, from->group_count * sizeof(*groups));
    *to = (struct credentials){from->uid, groups, from->group_count};
    return 0;
}

void credentials_deinit(struct credentials *credentials) {
    free(TAKE_PTR(credentials->groups));
}

static void user_free(struct user *user) {
    table_remove(&user->users->by_uid, user->uid, (uintptr_t)user);
    sd_event_source_disable_unref(user->linger);
    symbolizer_client_free(user->symclient);
    free(user);
}

static uint64_t lockable_bytes(void) {
    struct rlimit locked;

    if (capability_held(CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &locked) < 0)
        return UINT64_MAX;
    /* kernel.perf_event_mlock_kb allows each user another 516 KiB a CPU, by default. */
    return MAX(locked.rlim_cur, 516 * KIB * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
}

static int open_dummy(bool with_kernel) {
    struct perf_event_attr attr = dummy_attr();

    attr.disabled = 1;
    attr.exclude_kernel = !with_kernel;
    return event_open(&attr, 0, -1);
}

static void users_release_task_event(struct users *users) {
    int fd = atomic_exchange(&users->task_event_fd, -1);

    closep(&fd);
}

void users_hold_task_event(struct users *users) {
    CLEANUP(closep) int fd = atomic_load(&users->task_event_fd) < 0 ? open_dummy(false) : -1;

    if (fd >= 0 && atomic_compare_exchange_strong(&users->task_event_fd, &(int){-1}, fd))
        fd = -1;
}

void users_set_policy(struct users *users, struct policy *policy) {
    policy_free(users->policy);
    users->policy = policy;
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        uint64_t limit = policy_total(policy, kind);

        atomic_store(&users->totals[kind].limit,
                     kind == QUOTA_FDS ? MIN(limit, users->fd_limit) : limit);
    }
}

int users_init(struct users *users, sd_event *event, struct policy *policy) {
    CLEANUP(closep) int kernel_event = open_dummy(true);
    struct rlimit files = {0};
    int r = getrlimit(RLIMIT_NOFILE, &files) < 0 ? negative_errno() : 0;

    *users = (struct users){
        .event = event,
        .fd_limit = files.rlim_cur - MIN(files.rlim_cur / 4, FD_RESERVE_MAX),
        .lockable_bytes = lockable_bytes(),
        .user_only = kernel_event == -EACCES || kernel_event == -EPERM,
        .task_event_fd = -1,
    };
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        users->totals[kind].name = quota_name(kind);
    users_set_policy(users, policy);
    return r;
}

void users_deinit(struct users *users) {
    if (!users->event)
        return;
    for (size_t i = 0; i < users->by_uid.capacity; i++)
        while (users->by_uid.slots[i].value)
            user_free(table_pointer(users->by_uid.slots[i].value));
    table_deinit(&users->by_uid);
    users_release_task_event(users);
    policy_free(users->policy);
}

static int user_on_linger_end(sd_event_source *source, uint64_t now, void *context) {
    struct user *user = context;
    struct users *users = user->users;

    user_free(user);
    if (!users->by_uid.count)
        users_release_task_event(users);
    return 0;
}

struct user *user_get(struct users *users, uid_t uid) {
    struct user *user = table_pointer(table_get(&users->by_uid, uid));

    if (user)
        return user_ref(user);
    user = calloc(1, sizeof(*user));
    if (!user)
        return NULL;
    user->uid = uid;
    user->users = users;
    user->job_limits.is_root = uid == 0;
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        user->quotas[kind] = (struct quota){
            .name = quota_name(kind), .parent = &users->totals[kind], .may_overdraw = uid == 0};
    user->engine = (struct quotas){
        .fds = &user->quotas[QUOTA_FDS],
        .ring_bytes = &user->quotas[QUOTA_RING_BYTES],
        .stored_bytes = &user->quotas[QUOTA_STORED_BYTES],
        .sample_rate = &user->quotas[QUOTA_SAMPLE_RATE],
    };
    if (symbolizer_client_new(uid, &user->quotas[QUOTA_FDS], &user->quotas[QUOTA_STORED_BYTES],
                              &user->quotas[QUOTA_SYMBOLIZER_BYTES], &user->symclient) < 0 ||
        table_put(&users->by_uid, uid, (uintptr_t)user) < 0 ||
        sd_event_add_time_relative(users->event, &user->linger, CLOCK_MONOTONIC, LINGER_US, 0,
                                   user_on_linger_end, user) < 0) {
        user_free(user);
        return NULL;
    }
    return user_ref(user);
}

struct user *user_ref(struct user *user) {
    if (user->references++ == 0)
        sd_event_source_set_enabled(user->linger, SD_EVENT_OFF);
    return user;
}

void user_unref(struct user *user) {
    if (!user || --user->references)
        return;
    sd_event_source_set_time_relative(user->linger, LINGER_US);
    sd_event_source_set_enabled(user->linger, SD_EVENT_ONESHOT);
}

void user_lift_quotas(struct user *user) {
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        atomic_store(&user->quotas[kind].limit, UINT64_MAX);
        atomic_store(&user->quotas[kind].may_overdraw, true);
    }
}

unsigned user_apply_policy(struct user *user, const struct credentials *credentials) {
    struct users *users = user->users;
    struct grant grant = policy_grant(users->policy, credentials->uid, credentials->groups,
                                      credentials->group_count);

    /* Where RLIMIT_NOFILE is lower than the policy supposes, one user still can't take it all. */
    if (user->uid != 0)
        grant.limits[QUOTA_FDS] = MIN(grant.limits[QUOTA_FDS], users->fd_limit / 4 * 3);
    grant.limits[QUOTA_RING_BYTES] = MIN(grant.limits[QUOTA_RING_BYTES], users->lockable_bytes);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        atomic_store(&user->quotas[kind].limit, grant.limits[kind]);
        atomic_store(&user->quotas[kind].may_overdraw, user->uid == 0);
    }
    return grant.rights;
}
