#include "lib/record/probe_tag.h"
#include "lib/record/record_processor.h"

#include <sys/syscall.h>

#define SYSCALL_KEY (UINT64_C(1) << 63)
#define ERRNO_MAX 4095
#define RAW_PADDING 4

/* How the raw data of raw_syscalls:sys_enter and sys_exit ends. */
struct syscall_entry {
    int64_t number;
    uint64_t arguments[6];
};

struct syscall_exit {
    int64_t number, result;
};

void call_tracer_init(struct call_tracer *tracer, const struct sampler_config *config) {
    *tracer = (struct call_tracer){
        .sources = config->events,
        .calls = config->calls,
        .charge.quota = config->quotas->stored_bytes,
        .complete_until = UINT64_MAX,
    };
    if (!config->calls)
        return;
    tracer->seed = random_u64();
    ARRAY_FOREACH (event, &config->calls->events)
        if (event->class == EVENT_SYSCALL)
            tracer->syscall_events[MIN(event->parts[0].attr.config, TRACED_SYSCALLS_MAX)] =
                (uint16_t)(event - config->calls->events.items + 1);
}

void call_tracer_deinit(struct call_tracer *tracer) {
    array_deinit(&tracer->open);
    table_deinit(&tracer->index);
    charge_deinit(&tracer->charge);
}

/* From the end, since the common fields at the start differ between kernels. */
static bool take_raw_end(const struct raw_sample *raw, void *out, size_t size) {
    if (raw->sample.raw_size < size + RAW_PADDING)
        return false;
    memcpy(out, raw->sample.raw + raw->sample.raw_size - RAW_PADDING - size, size);
    return true;
}

static void emit(struct record_processor *processor, struct sampled_task *task,
                 const struct raw_sample *raw) {
    if (!processor->tracer.awaits_exec && raw->event < processor->tracer.calls->events.count)
        record_processor_emit(processor, task, raw);
}

static void emit_unpaired(struct record_processor *processor, struct sampled_task *task,
                          const struct raw_sample *at, uint32_t event) {
    struct raw_sample raw = {
        .cpu = at->cpu, .event = event, .identity = at->identity, .sample.time = at->sample.time};

    emit(processor, task, &raw);
}

static struct open_call *open_call_find(const struct call_tracer *tracer, uint64_t key) {
    uint64_t number = table_get(&tracer->index, key);

    return number ? &tracer->open.items[number - 1] : NULL;
}

static void open_call_remove(struct call_tracer *tracer, struct open_call *call) {
    size_t at = (size_t)(call - tracer->open.items);

    tracer->function_count -= !(call->key & SYSCALL_KEY);
    table_remove(&tracer->index, call->key, 0);
    array_swap_remove(&tracer->open, at);
    if (at < tracer->open.count)
        (void)!table_put(&tracer->index, call->key, at + 1);
}

/* Takes NULL. */
static void open_call_abandon(struct record_processor *processor, struct open_call *call) {
    if (!call)
        return;

    struct sampled_task *task = task_table_find(&processor->tasks, call->tid);

    for (size_t i = 0; task && i < call->count; i++) {
        struct raw_sample at = {
            .cpu = call->cpu, .identity = task->identity, .sample.time = call->times[i]};

        at.identity.cgroup = call->cgroup;
        emit_unpaired(processor, task, &at, call->events[i]);
    }
    pipeline_totals(processor->pipeline)->dropped += task ? 0 : call->count;
    open_call_remove(&processor->tracer, call);
}

/* In place of any earlier one. NULL if there is no room: its return is then unpaired. */
static struct open_call *open_call_new(struct record_processor *processor, uint64_t key,
                                       const struct raw_sample *raw) {
    struct call_tracer *tracer = &processor->tracer;

    open_call_abandon(processor, open_call_find(tracer, key));

    uint64_t bytes = 2 * (tracer->open.count + 1) * sizeof(struct open_call);

    if (tracer->open.count == OPEN_CALLS_MAX ||
        (bytes > tracer->charge.amount && charge_set(&tracer->charge, bytes, NULL) < 0) ||
        array_reserve(&tracer->open, 1) < 0 ||
        table_add(&tracer->index, key, tracer->open.count + 1) < 0)
        return NULL;

    struct open_call *call = &tracer->open.items[tracer->open.count++];

    *call = (struct open_call){
        .key = key,
        .pid = raw->sample.pid,
        .tid = raw->sample.tid,
        .cpu = raw->cpu,
        .cgroup = raw->identity.cgroup,
        .time = raw->sample.time,
    };
    tracer->function_count += !(key & SYSCALL_KEY);
    return call;
}

static bool open_call_add(struct open_call *call, uint16_t event, uint64_t time) {
    if (!call || call->count == TAIL_CALLS_MAX)
        return false;
    call->events[call->count] = event;
    call->times[call->count++] = time;
    return true;
}

/* `raw` is the return, whose user stack is that of the entry too. `field` may be 0 for none. */
static void open_call_finish(struct record_processor *processor, struct sampled_task *task,
                             struct open_call *call, struct raw_sample *raw, uint64_t field) {
    const struct sampling_options *options = processor->options;
    struct call_fields fields = {.value = field};
    uint64_t end = raw->sample.time;

    if (call->time <= MAX(processor->tracer.complete_from, processor->tracer.lost_until) ||
        end < call->time || end >= processor->tracer.complete_until) {
        open_call_abandon(processor, call);
        return;
    }
    raw->cpu = call->cpu;
    raw->sample.raw = field ? (const uint8_t *)&fields : NULL;
    raw->sample.raw_size = field ? sizeof(fields) : 0;
    /* Outermost first, so that a call too short to keep its stack leaves only shorter ones. */
    for (size_t i = 0; i < call->count; i++) {
        raw->event = call->events[i];
        raw->sample.time = call->times[i];
        raw->sample.period = end - MIN(end, call->times[i]);
        if (options->call_graph == KPERF_CALL_GRAPH_NONE ||
            raw->sample.period < options->slower_than_ns) {
            raw_sample_drop_stack(raw);
            raw->has_stack = raw->truncated = false;
        }
        emit(processor, task, raw);
    }
    raw->sample.raw = NULL;
    open_call_remove(&processor->tracer, call);
}

static uint32_t syscall_event(const struct call_tracer *tracer, int64_t number) {
    return tracer->syscall_events[MIN((uint64_t)number, TRACED_SYSCALLS_MAX)] - 1U;
}

static bool syscall_is_exec(int64_t number) {
    return number == SYS_execve || number == SYS_execveat;
}

static bool syscall_makes_task(int64_t number) {
#ifdef SYS_fork
    if (number == SYS_fork || number == SYS_vfork)
        return true;
#endif
    return number == SYS_clone || number == 435; /* clone3, on every architecture */
}

static void syscall_enter(struct record_processor *processor, const struct raw_sample *raw) {
    struct syscall_entry entry;

    if (!take_raw_end(raw, &entry, sizeof(entry)))
        return;

    /* The kernel gives registers in the 32-bit ABI, which decoding leaves out. */
    bool native = raw->sample.registers;
    uint32_t event = syscall_event(&processor->tracer, native ? entry.number : -1);
    struct open_call *call = open_call_new(processor, SYSCALL_KEY | (uint32_t)raw->sample.tid, raw);

    if (!native)
        warnings_add(processor->tasks.warnings, "compatSyscalls",
                     "A 32-bit program numbers its system calls differently, so they have no "
                     "names. A trace of all system calls has them as [other].");
    if (!call)
        return;
    call->body = (uint32_t)entry.number;
    /* These two never return, so there is nothing to time or to miss. */
    if (event != UINT32_MAX &&
        !(native && (entry.number == SYS_exit || entry.number == SYS_exit_group)))
        open_call_add(call, (uint16_t)event, raw->sample.time);
}

/* A thread that calls exec returns with its process's id. */
static struct open_call *find_exec(const struct call_tracer *tracer, int32_t pid) {
    struct open_call *found = NULL;

    ARRAY_FOREACH (call, &tracer->open) {
        if (!(call->key & SYSCALL_KEY) || call->pid != pid || !syscall_is_exec(call->body))
            continue;
        if (found)
            return NULL;
        found = call;
    }
    return found;
}

static void syscall_exit(struct record_processor *processor, struct sampled_task *task,
                         struct raw_sample *raw) {
    struct call_tracer *tracer = &processor->tracer;
    struct open_call *call = open_call_find(tracer, SYSCALL_KEY | (uint32_t)raw->sample.tid);
    struct syscall_exit exit;

    if (!take_raw_end(raw, &exit, sizeof(exit)))
        return;
    if (!call && syscall_is_exec(exit.number) && exit.result == 0)
        call = find_exec(tracer, raw->sample.pid);

    /* sigreturn returns as -1 or with a restored number, and on x86-64 every exec as execve. */
    bool matches = call && (call->body == (uint32_t)exit.number || call->body == SYS_rt_sigreturn ||
                            (syscall_is_exec(call->body) && exit.result == 0));
    bool failed = exit.result < 0 && exit.result >= -ERRNO_MAX;

    if (matches) {
        raw->kind = failed ? KPERF_SAMPLE_FAILED_CALL : KPERF_SAMPLE_CALL;
        open_call_finish(processor, task, call, raw, failed ? (uint64_t)-exit.result : 0);
        return;
    }
    open_call_abandon(processor, call);
    /* A new task begins by returning from its parent's call. */
    if (exit.number != -1 && !(syscall_makes_task(exit.number) && exit.result == 0))
        emit_unpaired(processor, task, raw, syscall_event(tracer, exit.number));
}

static uint64_t probe_key(const struct call_tracer *tracer, int32_t id, uint64_t a, uint64_t b) {
    const uint64_t parts[] = {(uint32_t)id, a, b};

    return hash_bytes(tracer->seed, parts, sizeof(parts)) & ~SYSCALL_KEY;
}

/* Where there is no stack pointer to go by, a site pairs only with the very next of its two. */
static void usdt_hit(struct record_processor *processor, struct sampled_task *task,
                     struct raw_sample *raw, struct probe_tag tag, uint64_t sp) {
    uint64_t key = probe_key(&processor->tracer, raw->sample.tid,
                             tag.roles & PROBE_USDT_FRAMED ? sp : UINT64_MAX, tag.target);
    struct open_call *call = open_call_find(&processor->tracer, key);
    struct raw_sample hit = *raw;

    hit.event = tag.event;
    hit.sample.raw = NULL;
    hit.sample.period = hit.sample.raw_size = 0;
    hit.has_stack = processor->options->call_graph != KPERF_CALL_GRAPH_NONE &&
                    !processor->options->slower_than_ns;
    if (!hit.has_stack)
        raw_sample_drop_stack(&hit);
    emit(processor, task, &hit);
    raw->kind = KPERF_SAMPLE_CALL;
    if (tag.roles & PROBE_USDT_BEGIN)
        open_call_add(open_call_new(processor, key, raw), tag.target, raw->sample.time);
    else if (tag.roles & PROBE_USDT_END && call)
        open_call_finish(processor, task, call, raw, 0);
    else if (tag.roles & PROBE_USDT_END)
        emit_unpaired(processor, task, raw, tag.target);
}

/* Returns the open call that the body now runs in, or NULL. */
static struct open_call *function_enter(struct record_processor *processor,
                                        struct sampled_task *task, const struct raw_sample *raw,
                                        const struct probe_arguments *hit, uint64_t key) {
    struct open_call *call = open_call_find(&processor->tracer, key);
    bool jumped = call && call->next_body == hit->tag.body + 1U &&
                  call->return_address == hit->return_address;
    bool looped = jumped && call->body == hit->tag.body;
    bool traced = hit->tag.event != PROBE_NO_EVENT;

    if (!jumped && !traced) {
        open_call_abandon(processor, call);
        return NULL;
    }
    if (!jumped)
        call = open_call_new(processor, key, raw);
    if (!call)
        return NULL;
    call->body = hit->tag.body;
    call->next_body = 0;
    call->return_address = hit->return_address;
    if (traced && !looped && !open_call_add(call, hit->tag.event, raw->sample.time))
        emit_unpaired(processor, task, raw, hit->tag.event);
    return call;
}

static void probe_hit(struct record_processor *processor, struct sampled_task *task,
                      struct raw_sample *raw) {
    struct probe_arguments hit;

    if (!take_raw_end(raw, &hit, sizeof(hit)))
        return;
    /* Pointer authentication signs the upper bits, for part of a function. */
    hit.return_address &= UINT32_MAX;
    if (hit.tag.roles & PROBE_USDT) {
        usdt_hit(processor, task, raw, hit.tag, hit.sp);
        return;
    }

    uint64_t key =
        probe_key(&processor->tracer, raw->sample.pid, hit.stack_top - hit.sp, hit.goroutine);
    struct open_call *call = hit.tag.roles & PROBE_ENTRY
                                 ? function_enter(processor, task, raw, &hit, key)
                                 : open_call_find(&processor->tracer, key);

    if (call && (call->body != hit.tag.body || call->return_address != hit.return_address))
        call = NULL;
    /* Else, were this call abandoned, the next one from the same place would seem to continue it.
     */
    if (call && hit.tag.roles & PROBE_NOT_TAKEN)
        call->next_body = 0;
    if (call && hit.tag.roles & (PROBE_TAIL_CALL | PROBE_LOOP))
        call->next_body = 1U + (hit.tag.roles & PROBE_LOOP ? hit.tag.body : hit.tag.target);
    if (!(hit.tag.roles & PROBE_RETURN))
        return;
    raw->kind = KPERF_SAMPLE_CALL;
    if (call)
        open_call_finish(processor, task, call, raw, hit.goroutine);
    else
        emit_unpaired(processor, task, raw, hit.tag.event);
}

void call_tracer_sample(struct record_processor *processor, struct sampled_task *task,
                        struct raw_sample *raw) {
    const struct event *source = &processor->tracer.sources->events.items[raw->event];

    if (source->class == EVENT_PROBE)
        probe_hit(processor, task, raw);
    else if (trace_source_is_entry(processor->tracer.sources, source))
        syscall_enter(processor, raw);
    else
        syscall_exit(processor, task, raw);
}

void call_tracer_sideband(struct record_processor *processor,
                          const struct perf_event_header *header,
                          const struct record_sideband *record) {
    struct call_tracer *tracer = &processor->tracer;
    bool exec = header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC;

    if (!exec && header->type != PERF_RECORD_EXIT)
        return;
    if (!exec)
        open_call_abandon(processor, open_call_find(tracer, SYSCALL_KEY | (uint32_t)record->tid));
    for (size_t i = tracer->open.count; tracer->function_count && i-- > 0;) {
        struct open_call *call = &tracer->open.items[i];

        if (!(call->key & SYSCALL_KEY) &&
            (exec ? call->pid == record->pid : call->tid == record->tid))
            open_call_abandon(processor, call);
    }
    tracer->awaits_exec &= !exec;
}

void call_tracer_flush(struct record_processor *processor) {
    struct call_tracer *tracer = &processor->tracer;

    task_table_begin_round(&processor->tasks);
    while (tracer->open.count)
        open_call_abandon(processor, &tracer->open.items[tracer->open.count - 1]);
}
