#include "daemon/symbolizer/runtime/processes.h"

#include "lib/base/clock.h"

#include <elf.h>

#define IDLE_NS (60 * NS_PER_S)
#define REOPEN_NS NS_PER_S /* so that a new policy, or a task's new ids, take effect */
#define ATTACH_AGAIN_NS (10 * NS_PER_MS)

static void tracked_detach(struct tracked_process *tracked) {
    if (tracked->process.state)
        tracked->runtime->detach(TAKE_PTR(tracked->process.state));
}

static void tracked_free(struct runtime_processes *all, struct tracked_process *tracked) {
    table_remove(&all->by_image, tracked->image, 0);
    all->current = NULL;
    tracked_detach(tracked);
    closep(&tracked->fd);
    free(tracked);
}

/* Or NULL. */
static struct tracked_process *least_recent(const struct runtime_processes *all) {
    struct tracked_process *oldest = NULL;

    TABLE_FOREACH (slot, &all->by_image) {
        struct tracked_process *tracked = table_pointer(slot->value);

        if (!oldest || tracked->process.now < oldest->process.now)
            oldest = tracked;
    }
    return oldest;
}

static void forget_until(struct runtime_processes *all, uint64_t time) {
    for (struct tracked_process *oldest;
         (oldest = least_recent(all)) && oldest->process.now <= time;)
        tracked_free(all, oldest);
}

void runtime_processes_begin(struct runtime_processes *all) {
    all->now = clock_now_ns();
    all->request++;
    all->current = NULL;
    /* The runtimes keep ids, which the next rotation would leave without a name. */
    if (function_table_rotate(&all->functions))
        forget_until(all, UINT64_MAX);
}

void runtime_processes_trim(struct runtime_processes *all) {
    forget_until(all, MAX(clock_now_ns(), IDLE_NS) - IDLE_NS);
}

void runtime_processes_deinit(struct runtime_processes *all) {
    forget_until(all, UINT64_MAX);
    table_deinit(&all->by_image);
    function_table_deinit(&all->functions);
    all->reread_debt = 0;
}

struct tracked_process *runtime_processes_find(const struct runtime_processes *all,
                                               uint64_t image) {
    return table_pointer(table_get(&all->by_image, image));
}

struct tracked_process *runtime_processes_add(struct runtime_processes *all, uint64_t image,
                                              const struct runtime_file *file, uint64_t bias,
                                              uint64_t vdso) {
    if (all->by_image.count >= RUNTIME_PROCESSES_MAX)
        tracked_free(all, least_recent(all));

    CLEANUP(freep) struct tracked_process *tracked = malloc(sizeof(*tracked));

    if (!tracked || table_add(&all->by_image, image, (uintptr_t)tracked) < 0)
        return NULL;
    *tracked = (struct tracked_process){
        .image = image,
        .runtime = file->runtime,
        .process = {.arch = arch_regs_native(),
                    .memory = &all->memory,
                    .functions = &all->functions,
                    .budget.total_debt = &all->reread_debt},
        .vdso = vdso,
        .fd = -1,
    };
    for (size_t i = 0; i < RUNTIME_SYMBOLS_MAX; i++)
        if (file->symbols[i].address)
            tracked->process.symbols[i] =
                (struct runtime_symbol){file->symbols[i].address + bias, file->symbols[i].size};
    return TAKE_PTR(tracked);
}

/* After an exec the fd would be of the next image, whose vDSO is somewhere else. */
static bool is_same_image(const struct tracked_process *tracked, int fd) {
    char magic[SELFMAG];

    return !tracked->vdso || (pread(fd, magic, SELFMAG, (off_t)tracked->vdso) == SELFMAG &&
                              memcmp(magic, ELFMAG, SELFMAG) == 0);
}

/* A process that has gone keeps its fd and what is known of it, for its last samples. */
static void tracked_reopen(struct tracked_process *tracked, int opened) {
    CLEANUP(closep) int fd = opened;

    if (fd == -EPERM || fd == -EACCES) {
        tracked_detach(tracked);
        closep(&tracked->fd);
    }
    if (tracked->fd >= 0)
        return;
    tracked->error = fd < 0 ? fd : is_same_image(tracked, fd) ? 0 : -ESRCH;
    if (!tracked->error)
        tracked->fd = TAKE_FD(fd);
}

int runtime_processes_enter(struct runtime_processes *all, struct tracked_process *tracked,
                            memory_opener *open, void *context) {
    struct runtime_process *process = &tracked->process;

    process->now = all->now;
    process->request = all->request;
    reread_budget_earn(&process->budget);
    if (!tracked->opened_at || all->now - tracked->opened_at > REOPEN_NS) {
        tracked->opened_at = all->now;
        tracked_reopen(tracked, open(context));
        all->current = NULL;
    }
    if (tracked->fd < 0)
        return tracked->error;
    if (all->current != tracked) {
        all->current = tracked;
        all->memory.fd = tracked->fd;
        all->memory.gone = false;
        memory_forget(&all->memory);
    }
    all->memory.reads_left = RUNTIME_READS_MAX;
    if (!process->state && tracked->error != -EOPNOTSUPP &&
        all->now - tracked->attached_at > ATTACH_AGAIN_NS) {
        tracked->attached_at = all->now;
        tracked->error = tracked->runtime->attach(process);
        if (tracked->error && all->memory.gone)
            tracked->error = -ESRCH;
    }
    return process->state ? 0 : tracked->error ?: -EAGAIN;
}
