#include "lib/stat/thread_counts.h"

struct thread_counts *thread_counts_add(struct per_thread_counts *set, int32_t pid, int32_t tid) {
    const struct client_creds *creds = set->request->target->creds;
    CLEANUP(freep) struct thread_counts *thread = calloc(1, thread_counts_bytes(set));

    if (!thread || set->threads.count == PER_THREAD_MAX || array_reserve(&set->threads, 1) < 0 ||
        charge_set(&set->memory_charge, (set->threads.count + 1) * thread_counts_bytes(set), NULL) <
            0 ||
        table_put(&set->by_tid, (uint32_t)tid, (uintptr_t)thread) < 0) {
        set->records_lost = true;
        return NULL;
    }
    thread->tid = tid;
    thread->client_pid = pid_to_client(creds, pid);
    thread->client_tid = pid_to_client(creds, tid);
    thread->point = -1;
    set->threads.items[set->threads.count++] = thread;
    return TAKE_PTR(thread);
}

int thread_counts_number_reuses(struct per_thread_counts *set) {
    CLEANUP(table_deinit) struct table uses = {0};

    ARRAY_FOREACH (each, &set->threads) {
        struct thread_counts *thread = *each;
        uint64_t earlier = table_get(&uses, (uint32_t)thread->client_tid);

        /* Those that were gone before their numbers could be translated share the row 0. */
        if (thread->client_tid && table_put(&uses, (uint32_t)thread->client_tid, earlier + 1) < 0)
            return -ENOMEM;
        thread->tid_reuse = (int32_t)earlier;
        thread->pid_reuse = (int32_t)MAX(table_get(&uses, (uint32_t)thread->client_pid), 1) - 1;
    }
    return 0;
}

void thread_counts_close(struct per_thread_counts *set, struct thread_counts *thread) {
    if (!thread->fds)
        return;
    event_specs_close(thread->fds, set->spec_count);
    free(TAKE_PTR(thread->fds));
    charge_force(&set->fd_charge, set->fd_charge.amount - set->spec_count);
}

int thread_counts_apply(const struct per_thread_counts *set, const struct thread_counts *thread,
                        struct counter_value *counts, enum count_sign sign) {
    const int *fds = thread->point >= 0
                         ? set->evlist.points.items[thread->point].fds + set->spec_count
                         : thread->fds;

    return fds ? counts_apply(counts, &set->evlist, fds, &set->map.leaders, sign) : 0;
}
