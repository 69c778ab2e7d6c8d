#include "client/kperfctl/profile/profile.h"

#include "lib/profile/wall_clock.h"

#define UNKNOWN "[unknown]"
#define INLINE_DEPTH_MAX 256
#define NO_MODULE ((1U << 30) - 1) /* more than the strings that fit in memory */
#define WAIT_SLICES_MAX 100000     /* the last of them gets the rest of a longer wait */

static const struct kperf_frame unknown_frame = {.kind = KPERF_FRAME_UNKNOWN, .name = UNKNOWN};
const struct kperf_stack unknown_stack = {.depth = 1, .frame = &unknown_frame};

/* How far a stack has come in a Go program, whose every stack begins in the runtime. */
enum go_depth {
    GO_NONE,
    GO_RUNTIME,
    GO_PROGRAM,
};

struct known_stack {
    uint32_t node;
    uint32_t entry;        /* of the latest sample with this stack, from 1; or 0 */
    uint32_t runtime : 30; /* below a function of a runtime, the module of that runtime; else 0 */
    enum go_depth go : 2;
};

int array_zero_fill(void *items, size_t *count, size_t *capacity, size_t index, size_t item_size) {
    char *bytes;

    if (index >= *capacity && array_grow(items, capacity, index + 1, item_size) < 0)
        return -ENOMEM;
    memcpy(&bytes, items, sizeof(bytes));
    memset(bytes + *count * item_size, 0, (index + 1 - *count) * item_size);
    *count = index + 1;
    return 0;
}

/* Sets *id, to 0 for NULL. False if out of memory. */
static bool profile_intern(struct profile *profile, const char *text, uint32_t *id) {
    *id = text ? intern_add(&profile->strings, text, strlen(text)) : 0;
    return *id || !text;
}

int profile_init(struct profile *profile, const struct kperf_session_info *info, unsigned keys) {
    *profile = (struct profile){.keys = keys, .info = info};
    for (size_t i = 0; i < info->event_count; i++) {
        struct profile_series series = {.timed = event_is_clock(info->events[i])};
        uint32_t name;

        if (!profile_intern(profile, info->events[i]->name, &name))
            return -ENOMEM;
        series.name = profile_string(profile, name);
        if (array_push(&profile->series, series) < 0)
            return -ENOMEM;
    }
    if (!info->off_cpu)
        return 0;
    profile->has_wall_event = info->event_count && event_measures_time(info->events[0]);
    profile->off_cpu_series = profile->waiting_series = (uint32_t)profile->series.count;
    return array_push(
        &profile->series,
        (struct profile_series){.name = profile->has_wall_event ? "wall-time" : "off-cpu",
                                .timed = true,
                                .off_cpu = true});
}

int profile_split_already_waiting(struct profile *profile) {
    profile->waiting_series = (uint32_t)profile->series.count;
    return array_push(&profile->series, (struct profile_series){.name = "already-waiting",
                                                                .timed = true,
                                                                .off_cpu = true,
                                                                .already_waiting = true});
}

void profile_end(struct profile *profile) {
    table_deinit(&profile->stacks.branches);
    array_deinit(&profile->first_entries);
    table_deinit(&profile->later_entries);
    array_deinit(&profile->known_stacks);
}

void profile_deinit(struct profile *profile) {
    profile_end(profile);
    intern_deinit(&profile->strings);
    intern_deinit(&profile->functions);
    intern_deinit(&profile->frames);
    intern_deinit(&profile->contexts);
    array_deinit(&profile->function_of_frame);
    stack_tree_deinit(&profile->stacks);
    array_deinit(&profile->entries);
    array_deinit(&profile->series);
    array_deinit(&profile->frame_ids);
    array_deinit(&profile->path);
    table_deinit(&profile->string_of_pointer);
    buffer_deinit(&profile->scratch);
    *profile = (struct profile){0};
}

static uint32_t profile_intern_frame(struct profile *profile, const struct kperf_frame *frame,
                                     uint32_t inlined_in) {
    struct frame copy;

    memset(&copy, 0, sizeof(copy)); /* the padding is hashed too */
    copy.kind = frame->kind;
    copy.line = frame->line;
    copy.first_line = frame->first_line;
    copy.inlined_in = inlined_in;
    copy.offset = frame->offset;
    if (frame->kind == KPERF_FRAME_USER || frame->kind == KPERF_FRAME_KERNEL) {
        copy.file_address = frame->file_address;
        copy.symbol_start = frame->symbol_start;
        copy.symbol_size = frame->symbol_size;
    }
    if (!profile_intern(profile, frame->name, &copy.name) ||
        !profile_intern(profile, frame->module ?: UNKNOWN, &copy.module) ||
        !profile_intern(profile, frame->symbol, &copy.symbol) ||
        !profile_intern(profile, frame->build_id, &copy.build_id) ||
        !profile_intern(profile, frame->file, &copy.file))
        return 0;

    struct profile_function function = {
        .name = copy.name, .module = copy.module, .kind = copy.kind};
    uint32_t function_id = intern_add(&profile->functions, &function, sizeof(function));

    if (!function_id ||
        array_reach(&profile->function_of_frame, profile->frames.entries.count + 1) < 0)
        return 0;

    uint32_t id = intern_add(&profile->frames, &copy, sizeof(copy));

    profile->function_of_frame.items[id] = function_id;
    return id;
}

uint32_t profile_add_frame(struct profile *profile, const struct kperf_frame *frame) {
    const struct kperf_frame *chain[INLINE_DEPTH_MAX];
    uint32_t id = 0;
    size_t depth = 0;

    if (array_reach(&profile->frame_ids, frame->id) < 0)
        return 0;
    if (profile->frame_ids.items[frame->id])
        return profile->frame_ids.items[frame->id];
    for (const struct kperf_frame *at = frame; at && depth < COUNT_OF(chain); at = at->inlined_in)
        chain[depth++] = at;
    while (depth--)
        if (!(id = profile_intern_frame(profile, chain[depth], id)))
            return 0;
    return profile->frame_ids.items[frame->id] = id;
}

/* Adds a frame below `caller`, with the functions that were inlined there. */
static uint32_t profile_descend(struct profile *profile, uint32_t caller,
                                const struct kperf_frame *frame) {
    uint32_t chain[INLINE_DEPTH_MAX];
    size_t depth = 0;

    for (uint32_t at = profile_add_frame(profile, frame); at;
         at = profile_frame(profile, at)->inlined_in)
        chain[depth++] = at;
    if (!depth)
        return 0;
    while (depth--)
        if (!(caller = stack_tree_add(&profile->stacks, caller, chain[depth])))
            return 0;
    return caller;
}

static bool is_users_function(const struct kperf_frame *frame) {
    return frame->kind == KPERF_FRAME_RUNTIME && frame->file;
}

static uint32_t profile_module_of(const struct profile *profile, const struct kperf_frame *frame) {
    return profile_frame(profile, profile->frame_ids.items[frame->id])->module;
}

/*
 * For the outermost function of a runtime. The runtime is the file that called it, and `known` goes
 * back to before the stack entered that file.
 */
static void profile_enter_runtime(struct profile *profile, const struct kperf_stack *stack,
                                  struct known_stack *known) {
    known->runtime = NO_MODULE;
    for (const struct kperf_stack *at = stack->caller; at; at = at->caller) {
        uint32_t module = profile_module_of(profile, at->frame);

        if (at->frame->kind == KPERF_FRAME_USER && known->runtime == NO_MODULE)
            known->runtime = module & NO_MODULE;
        if (module == known->runtime || at->frame->kind == KPERF_FRAME_RUNTIME)
            known->node = at->caller ? profile->known_stacks.items[at->caller->id].node : 0;
    }
}

static bool is_go_runtime(const struct kperf_frame *frame) {
    while (frame->inlined_in)
        frame = frame->inlined_in;
    return frame->kind == KPERF_FRAME_USER && frame->named &&
           (strncmp(frame->name, "runtime.", strlen("runtime.")) == 0 ||
            strncmp(frame->name, "internal/runtime/", strlen("internal/runtime/")) == 0);
}

/* Whether a ranking leaves the frame out. Graphs keep these, as Go's own tools do. */
static bool is_charged_to_go_caller(const struct kperf_frame *frame, struct known_stack *known) {
    bool in_runtime = is_go_runtime(frame);

    if (known->go == (in_runtime ? GO_NONE : GO_RUNTIME))
        known->go = in_runtime ? GO_RUNTIME : GO_PROGRAM;
    return in_runtime && known->go == GO_PROGRAM;
}

/* Moves `known` from a stack's caller to the stack. */
static int profile_step(struct profile *profile, const struct kperf_stack *stack,
                        struct known_stack *known) {
    const struct kperf_frame *frame = stack->frame;
    bool every_frame = profile->keys & (KEY_ALL_FRAMES | KEY_ADDRESS);

    if (!every_frame && profile->keys & KEYS_OF_CODE && is_charged_to_go_caller(frame, known))
        return profile_add_frame(profile, frame) ? 0 : -ENOMEM;
    if (UNLIKELY(is_users_function(frame)) && !known->runtime && !every_frame)
        profile_enter_runtime(profile, stack, known);
    if (UNLIKELY(known->runtime) && !is_users_function(frame)) {
        if (!profile_add_frame(profile, frame))
            return -ENOMEM;
        if (frame->kind == KPERF_FRAME_RUNTIME ||
            profile_module_of(profile, frame) == known->runtime)
            return 0;
    }
    known->node = profile_descend(profile, known->node, frame);
    return known->node ? 0 : -ENOMEM;
}

uint32_t profile_add_stack(struct profile *profile, const struct kperf_stack *stack) {
    struct known_stack known = {0};

    profile->path.count = 0;
    for (stack = stack ?: &unknown_stack; stack; stack = stack->caller) {
        if (array_reach(&profile->known_stacks, stack->id) < 0)
            return 0;
        known = profile->known_stacks.items[stack->id];
        if (known.node)
            break;
        if (array_push(&profile->path, stack) < 0)
            return 0;
    }
    while (profile->path.count) {
        stack = profile->path.items[--profile->path.count];
        if (profile_step(profile, stack, &known) < 0)
            return 0;
        profile->known_stacks.items[stack->id] =
            (struct known_stack){.node = known.node, .runtime = known.runtime, .go = known.go};
    }
    return known.node;
}

static bool profile_intern_pointer(struct profile *profile, const char *text, uint32_t *id) {
    *id = (uint32_t)table_get(&profile->string_of_pointer, (uintptr_t)text);
    return *id || !text ||
           (profile_intern(profile, text, id) &&
            table_add(&profile->string_of_pointer, (uintptr_t)text, *id) == 0);
}

/* `context` has its series and activity. 0 if out of memory. */
static uint32_t profile_add_context(struct profile *profile, const struct kperf_sample *sample,
                                    struct sample_context context) {
    const char *cgroup = profile->keys & KEY_CGROUP ? sample->cgroup : NULL;
    unsigned keys =
        profile->keys | (profile->series.items[context.series].already_waiting ? KEY_THREAD : 0);

    context.pid = keys & (KEY_PROCESS | KEY_THREAD) ? sample->pid : 0;
    context.tid = keys & KEY_THREAD ? sample->tid : 0;
    context.cpu = profile->keys & KEY_CPU ? sample->cpu : 0;
    context.comm = profile->last_context.comm;
    context.cgroup = profile->last_context.cgroup;
    if (profile->last_context_id && sample->comm == profile->last_comm &&
        cgroup == profile->last_cgroup &&
        memcmp(&context, &profile->last_context, sizeof(context)) == 0)
        return profile->last_context_id;
    if (!profile_intern_pointer(profile, sample->comm && *sample->comm ? sample->comm : UNKNOWN,
                                &context.comm) ||
        !profile_intern_pointer(profile, cgroup, &context.cgroup))
        return 0;
    profile->last_comm = sample->comm;
    profile->last_cgroup = cgroup;
    profile->last_context = context;
    return profile->last_context_id = intern_add(&profile->contexts, &context, sizeof(context));
}

static struct profile_entry *profile_entry_of_node(struct profile *profile, uint32_t node,
                                                   uint32_t context) {
    if (!node || array_reach(&profile->first_entries, node) < 0)
        return NULL;

    uint32_t *first = &profile->first_entries.items[node];
    uint64_t key = id_pair(node, context), entry = *first;

    if (entry && profile->entries.items[entry - 1].context != context)
        entry = table_get(&profile->later_entries, key);
    if (!entry) {
        entry = profile->entries.count + 1;
        if (array_push(&profile->entries,
                       (struct profile_entry){.node = node, .context = context}) < 0 ||
            (*first && table_add(&profile->later_entries, key, entry) < 0))
            return NULL;
        *first = *first ?: (uint32_t)entry;
    }
    return &profile->entries.items[entry - 1];
}

static struct profile_entry *profile_entry(struct profile *profile, const struct kperf_stack *stack,
                                           uint32_t context) {
    uint32_t id = stack ? stack->id : 0;
    uint32_t latest = id < profile->known_stacks.count ? profile->known_stacks.items[id].entry : 0;

    if (latest && profile->entries.items[latest - 1].context == context)
        return &profile->entries.items[latest - 1];

    struct profile_entry *entry =
        profile_entry_of_node(profile, profile_add_stack(profile, stack), context);

    if (!entry)
        return NULL;
    profile->known_stacks.items[id].entry = (uint32_t)(entry - profile->entries.items) + 1;
    return entry;
}

/* For a sample that the daemon worked out from switch records: one frame says what it is. */
static struct profile_entry *profile_entry_without_stack(struct profile *profile, bool waiting,
                                                         uint32_t context) {
    struct kperf_frame frame = {.kind = KPERF_FRAME_UNKNOWN,
                                .name = waiting ? "[already waiting]" : "[not sampled]"};
    uint32_t *node = &profile->stackless_nodes[waiting];
    uint32_t id = *node ? 0 : profile_intern_frame(profile, &frame, 0);

    if (id)
        *node = stack_tree_add(&profile->stacks, 0, id);
    return profile_entry_of_node(profile, *node, context);
}

static void profile_enter_generation(struct profile *profile, uint32_t generation) {
    profile->generation = generation;
    profile->frame_ids.count = 0;
    profile->known_stacks.count = 0;
    profile->last_context_id = 0;
    table_clear(&profile->string_of_pointer);
}

static inline bool is_stackless(const struct profile *profile, const struct kperf_sample *sample) {
    return !sample->stack && sample->cpu < 0 &&
           (sample->kind != KPERF_SAMPLE_EVENT || profile->has_wall_event);
}

static inline int profile_charge(struct profile *profile, const struct kperf_sample *sample,
                                 struct sample_context context, struct sample_sum amount) {
    uint32_t context_id = profile_add_context(profile, sample, context);

    if (!context_id)
        return -ENOMEM;

    struct profile_entry *entry =
        is_stackless(profile, sample)
            ? profile_entry_without_stack(profile, sample->kind != KPERF_SAMPLE_EVENT, context_id)
            : profile_entry(profile, sample->stack, context_id);
    struct profile_series *series = &profile->series.items[context.series];

    if (!entry)
        return -ENOMEM;
    sample_sum_add(&entry->amount, amount);
    sample_sum_add(&series->total, amount);
    series->by_activity[context.activity] += amount.weight;
    profile->samples += amount.samples;
    profile->last_entry = (uint32_t)(entry - profile->entries.items);
    profile->last_amount = amount;
    return 0;
}

static int profile_add_fields(struct profile *profile, const struct kperf_sample *sample,
                              struct sample_context *context) {
    for (size_t i = 0; i < profile->split.field_count; i++) {
        const char *value = sample_split_value(&profile->split, i, sample, &profile->scratch);

        if (profile->scratch.failed || !profile_intern(profile, value, &context->fields[i]))
            return -ENOMEM;
    }
    return 0;
}

/* A wait is shared between the slices that it spans. */
static int profile_charge_slices(struct profile *profile, const struct kperf_sample *sample,
                                 struct sample_context context, struct sample_sum amount) {
    uint64_t length = profile->split.slice_ns;

    for (uint64_t time = sample->time, count = 1;; count++) {
        uint64_t wall = wall_time(profile->info, time), room = length - wall % length;

        context.slice = wall - wall % length;
        if (!sample_kind_is_wait(sample->kind) || amount.weight <= room || count == WAIT_SLICES_MAX)
            return profile_charge(profile, sample, context, amount);
        if (profile_charge(profile, sample, context, (struct sample_sum){amount.samples, room}) < 0)
            return -ENOMEM;
        amount = (struct sample_sum){.weight = amount.weight - room};
        time += room;
    }
}

int profile_add(struct profile *profile, const struct kperf_sample *sample) {
    struct sample_context context = {.series = sample->event_index};
    struct sample_sum amount = {.samples = sample->count, .weight = sample->period};

    if (UNLIKELY(sample->generation != profile->generation))
        profile_enter_generation(profile, sample->generation);
    if (sample_kind_is_switch(sample->kind))
        return 0;
    if (sample->kind != KPERF_SAMPLE_EVENT) {
        context.series =
            is_stackless(profile, sample) ? profile->waiting_series : profile->off_cpu_series;
        context.activity =
            sample->kind == KPERF_SAMPLE_BLOCKED ? ACTIVITY_BLOCKED : ACTIVITY_PREEMPTED;
    } else if (profile->has_wall_event && sample->event_index == 0) {
        context.series = profile->off_cpu_series;
        amount.weight = sample_cpu_ns(sample);
    } else if (!amount.weight) {
        amount.weight = sample->count;
    }
    if (context.series >= profile->series.count)
        return -EBADMSG;
    if (UNLIKELY(profile->keys & KEY_FIELD) && profile_add_fields(profile, sample, &context) < 0)
        return -ENOMEM;
    if (UNLIKELY(profile->keys & KEY_TIME) && profile->split.slice_ns && sample->time)
        return profile_charge_slices(profile, sample, context, amount);
    return profile_charge(profile, sample, context, amount);
}

size_t profile_series_in_use(const struct profile *profile) {
    size_t count = 0;

    ARRAY_FOREACH (series, &profile->series)
        count += series->total.samples > 0;
    return count;
}
