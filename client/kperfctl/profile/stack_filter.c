#include "client/kperfctl/profile/stack_filter.h"

static const struct stack_verdict no_verdict;

void stack_filter_clear(struct stack_filter *filter) {
    array_deinit(&filter->frames);
    array_deinit(&filter->stacks);
    array_deinit(&filter->path);
    arena_deinit(&filter->copies);
    array_deinit(&filter->branches);
    array_deinit(&filter->branch_list);
}

static bool frame_matches(const struct stack_filter *filter, enum stack_rule rule,
                          const struct kperf_frame *frame, bool without_rule) {
    const char *const texts[] = {frame->name, frame->file, frame->module};

    if (!filter->rules[rule])
        return without_rule;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i] && regexec(filter->rules[rule], texts[i], 0, NULL, 0) == 0)
            return true;
    return false;
}

/* The frame itself, or a copy with what the debug files add. NULL if out of memory. */
static const struct kperf_frame *complete_frame(struct stack_filter *filter,
                                                const struct kperf_frame *frame) {
    struct kperf_frame copy = *frame;
    int r = filter->debug_files ? debug_files_complete(filter->debug_files, &copy,
                                                       frame != filter->leaf, &filter->copies)
                                : 0;

    return r < 0 ? NULL
           : r   ? (const void *)arena_copy(&filter->copies, &copy, sizeof(copy))
                 : frame;
}

/* The frame that it is inlined in has its verdict already. */
static int judge_function(struct stack_filter *filter, const struct kperf_frame *original) {
    struct stack_verdict verdict =
        original->inlined_in ? filter->frames.items[original->inlined_in->id] : no_verdict;
    const struct kperf_frame *frame = complete_frame(filter, original);

    if (!frame)
        return -ENOMEM;
    verdict.renamed += frame->named && !original->named;
    verdict.known = true;
    verdict.focused |= frame_matches(filter, RULE_FOCUS, frame, true);
    verdict.ignored |= frame_matches(filter, RULE_IGNORE, frame, false);
    if (frame_matches(filter, RULE_SHOW, frame, true) &&
        !frame_matches(filter, RULE_HIDE, frame, false)) {
        struct kperf_frame copy = *frame;

        copy.inlined_in = verdict.left;
        verdict.left = copy.inlined_in == frame->inlined_in
                           ? (const void *)frame
                           : arena_copy(&filter->copies, &copy, sizeof(copy));
        if (!verdict.left)
            return -ENOMEM;
    }
    filter->frames.items[frame->id] = verdict;
    return 0;
}

/* NULL if out of memory. */
static const struct stack_verdict *judge_frame(struct stack_filter *filter,
                                               const struct kperf_frame *frame) {
    size_t base = filter->path.count;
    uint32_t id = frame->id;

    for (const struct kperf_frame *at = frame; at; at = at->inlined_in) {
        if (array_reach(&filter->frames, at->id) < 0)
            return NULL;
        if (filter->frames.items[at->id].known)
            break;
        if (array_push(&filter->path, at) < 0)
            return NULL;
    }
    while (filter->path.count > base)
        if (judge_function(filter, filter->path.items[--filter->path.count]) < 0)
            return NULL;
    return &filter->frames.items[id];
}

/* Its caller has its verdict already. */
static int judge_node(struct stack_filter *filter, const struct kperf_stack *stack) {
    struct stack_verdict verdict =
        stack->caller ? filter->stacks.items[stack->caller->id] : no_verdict;
    const struct stack_verdict *frame = judge_frame(filter, stack->frame);
    const struct kperf_stack *caller = verdict.left;

    if (!frame)
        return -ENOMEM;
    verdict.known = true;
    verdict.focused |= frame->focused;
    verdict.ignored |= frame->ignored;
    verdict.renamed += frame->renamed;
    if (frame->left == stack->frame && caller == stack->caller) {
        verdict.left = stack;
    } else if (frame->left) {
        struct kperf_stack copy = {stack->id, caller ? caller->depth + 1 : 1, frame->left, caller};

        if (!(verdict.left = arena_copy(&filter->copies, &copy, sizeof(copy))))
            return -ENOMEM;
    }
    filter->stacks.items[stack->id] = verdict;
    return 0;
}

/* NULL if out of memory. */
static const struct stack_verdict *judge_stack(struct stack_filter *filter,
                                               const struct kperf_stack *stack) {
    uint32_t id = stack->id;

    for (const struct kperf_stack *at = stack; at; at = at->caller) {
        if (array_reach(&filter->stacks, at->id) < 0)
            return NULL;
        if (filter->stacks.items[at->id].known)
            break;
        if (array_push(&filter->path, at) < 0)
            return NULL;
    }
    while (filter->path.count)
        if (judge_node(filter, filter->path.items[--filter->path.count]) < 0)
            return NULL;
    return &filter->stacks.items[id];
}

static int replace_branch_end(struct stack_filter *filter, const struct kperf_frame **frame) {
    filter->leaf = *frame;

    const struct stack_verdict *verdict = *frame ? judge_frame(filter, *frame) : &no_verdict;

    if (!verdict)
        return -ENOMEM;
    *frame = verdict->left ?: *frame;
    return 0;
}

/* An id must mean one frame, so a branch gets the copy that stacks get. */
static int replace_branches(struct stack_filter *filter, struct kperf_sample *sample) {
    if (array_reach(&filter->branches, sample->branch_count) < 0 ||
        array_reach(&filter->branch_list, sample->branch_count) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < sample->branch_count; i++) {
        struct kperf_branch *branch = &filter->branches.items[i];

        *branch = *sample->branches[i];
        filter->branch_list.items[i] = branch;
        if (replace_branch_end(filter, &branch->from) < 0 ||
            replace_branch_end(filter, &branch->to) < 0)
            return -ENOMEM;
    }
    sample->branches = filter->branch_list.items;
    return 0;
}

int stack_filter_apply(struct stack_filter *filter, struct kperf_sample *sample) {
    const struct kperf_stack *user = filter->debug_files ? sample->stack : NULL;

    while (user && user->frame->kind != KPERF_FRAME_USER)
        user = user->caller;
    filter->leaf = user ? user->frame : NULL;

    const struct stack_verdict *verdict = judge_stack(filter, sample->stack ?: &unknown_stack);

    if (!verdict)
        return -ENOMEM;
    filter->renamed += verdict->renamed * sample->count;
    if (!verdict->focused || verdict->ignored || !verdict->left)
        return 0;
    if (sample->stack)
        sample->stack = verdict->left;
    return sample->branch_count && replace_branches(filter, sample) < 0 ? -ENOMEM : 1;
}
