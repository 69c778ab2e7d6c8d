/* The grants that the broker has announced, and which tasks they cover. */
#include "daemon/opener/opener.h"
#include "lib/base/array.h"
#include "lib/base/thread.h"

struct client_creds worker_creds;
pid_t ring_owner_pid;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(struct grant_info *) grants;

int grants_update(const void *bytes, size_t size) {
    CLEANUP(freep) struct grant_info *grant = NULL;
    int r = grant_info_parse(bytes, size, &grant);

    if (r < 0)
        return r;

    LOCK_SCOPE(&lock);
    for (size_t i = grants.count; i-- > 0;) {
        if (grants.items[i]->id == grant->id) {
            free(grants.items[i]);
            array_swap_remove(&grants, i);
        }
    }
    return grant->rights ? array_push(&grants, TAKE_PTR(grant)) : 0;
}

bool grants_have(unsigned rights) {
    LOCK_SCOPE(&lock);
    ARRAY_FOREACH (grant, &grants)
        if (((*grant)->rights & rights) == rights)
            return true;
    return false;
}

static bool has_system_right(unsigned held, const struct needs *needs) {
    return needs->system ? (held & needs->system) == needs->system
                         : held & (RIGHT_SYSTEM_COUNT | RIGHT_SYSTEM_SAMPLE);
}

static bool meets(unsigned held, const struct needs *needs) {
    return (held & needs->rights) == needs->rights &&
           !(needs->unconfined && worker_creds.confined) &&
           (has_system_right(held, needs) || (held & RIGHT_OWN && !needs->any_task));
}

/* Works on a copy, in the order of the ids, so that no lock is held while /proc or a file is read.
 */
int permit_next(struct permit *permit, const struct needs *needs) {
    uint32_t last = permit->grant ? permit->grant->id : 0;
    const struct grant_info *next = NULL;

    LOCK_SCOPE(&lock);
    ARRAY_FOREACH (grant, &grants)
        if ((*grant)->id > last && (!next || (*grant)->id < next->id) &&
            meets((*grant)->rights, needs))
            next = *grant;
    if (!next)
        return 0;
    free(TAKE_PTR(permit->grant));
    permit->any_process = has_system_right(next->rights, needs);
    return grant_info_parse(next, grant_info_size(next), &permit->grant) ?: 1;
}

static int check_task(const struct permit *permit) {
    struct client_creds creds = worker_creds;

    if (permit->any_process && !creds.confined)
        return 0;
    creds.gid = permit->grant->groups[0];
    creds.capabilities = permit->grant->capabilities;
    return may_access_task(&creds, permit->tid, permit->any_process, NULL);
}

static int open_dummy(int32_t tid, int leader) {
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .disabled = 1,
        .exclude_kernel = 1,
    };

    return perf_open(&attr, tid, -1, leader, 0);
}

int permit_for_task(struct permit *permit, const struct needs *needs, int32_t tid, bool pin) {
    int r = tid > 0 ? -EACCES : -ESRCH;

    permit->tid = tid;
    while (r == -EACCES) {
        r = permit_next(permit, needs);
        if (r <= 0)
            return r ?: -EACCES;
        if (pin && !permit->sentinel && (!permit->any_process || worker_creds.confined)) {
            r = open_dummy(tid, -1);
            if (r < 0)
                return r;
            permit->sentinel = r + 1;
        }
        r = check_task(permit);
    }
    return r;
}

/*
 * An exit or a setuid exec detaches the sentinel from its task, and the kernel adds a member to a
 * group only on the task that the leader is attached to. So this finds a reused pid, and also a
 * task that was privileged only between the two checks.
 */
int permit_confirm(const struct permit *permit) {
    int r = check_task(permit);

    if (r < 0 || !permit->sentinel)
        return r;

    CLEANUP(closep) int member = open_dummy(permit->tid, permit->sentinel - 1);

    return member == -EINVAL || member == -ENODEV ? -ESRCH : MIN(member, 0);
}

void permit_deinit(struct permit *permit) {
    free(permit->grant);
    closep(&(int){permit->sentinel - 1});
    *permit = (struct permit){0};
}
