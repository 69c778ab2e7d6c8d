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

static bool has_system_right(unsigned rights, const struct needs *needs) {
    return needs->system ? (rights & needs->system) == needs->system
                         : rights & (RIGHT_SYSTEM_COUNT | RIGHT_SYSTEM_SAMPLE);
}

static bool meets(unsigned rights, const struct needs *needs) {
    return (rights & needs->rights) == needs->rights &&
           !(needs->unconfined && worker_creds.confined) &&
           (has_system_right(rights, needs) || (rights & RIGHT_OWN && !needs->any_task));
}

/* Works on a copy, in the order of the ids, so that /proc and files are read unlocked. */
int grant_match_next(struct grant_match *match, const struct needs *needs) {
    uint32_t last = match->grant ? match->grant->id : 0;
    const struct grant_info *next = NULL;

    LOCK_SCOPE(&lock);
    ARRAY_FOREACH (grant, &grants)
        if ((*grant)->id > last && (!next || (*grant)->id < next->id) &&
            meets((*grant)->rights, needs))
            next = *grant;
    if (!next)
        return -EACCES;
    free(TAKE_PTR(match->grant));
    match->any_process = has_system_right(next->rights, needs);
    return grant_info_parse(next, grant_info_size(next), &match->grant);
}

static int check_task(const struct grant_match *match) {
    struct client_creds creds = worker_creds;

    if (match->any_process && !creds.confined)
        return 0;
    creds.gid = match->grant->groups[0];
    creds.capabilities = match->grant->capabilities;
    return may_access_task(&creds, match->tid, match->any_process, NULL);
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

int grant_match_task(struct grant_match *match, const struct needs *needs, int32_t tid, bool pin) {
    int r = tid > 0 ? -EACCES : -ESRCH;

    match->tid = tid;
    while (r == -EACCES) {
        r = grant_match_next(match, needs);
        if (r < 0)
            return r;
        if (pin && !match->task_exit_event && (!match->any_process || worker_creds.confined)) {
            r = open_dummy(tid, -1);
            if (r < 0)
                return r;
            match->task_exit_event = r + 1;
        }
        r = check_task(match);
    }
    return r;
}

/*
 * An exit or a setuid exec detaches task_exit_event from its task, and the kernel adds a member to
 * a group only on the task that the leader is attached to. So this finds a reused pid, and also a
 * task that was privileged only between the two checks.
 */
int grant_match_confirm(const struct grant_match *match) {
    int r = check_task(match);

    if (r < 0 || !match->task_exit_event)
        return r;

    CLEANUP(closep) int member = open_dummy(match->tid, match->task_exit_event - 1);

    return member == -EINVAL || member == -ENODEV ? -ESRCH : MIN(member, 0);
}

void grant_match_deinit(struct grant_match *match) {
    free(match->grant);
    closep(&(int){match->task_exit_event - 1});
    *match = (struct grant_match){0};
}
