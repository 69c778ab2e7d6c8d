#include "lib/profile/batch.h"

#define LAYOUT(...)                                                                             \
    {                                                                                           \
        COUNT_OF(((const struct model_member[]){__VA_ARGS__})), (const struct model_member[]) { \
            __VA_ARGS__                                                                         \
        }                                                                                       \
    }
#define FRAME(name) MODEL_MEMBER(struct frame, name)
#define STACK(name) MODEL_MEMBER(struct stack_node, name)
#define TASK(name) MODEL_MEMBER(struct sample_task, name)
#define BRANCH(name) MODEL_MEMBER(struct branch, name)
#define SPE(name) MODEL_MEMBER(struct kperf_spe, name)

const struct batch_layout batch_layouts[TABLE_COUNT] = {
    [TABLE_STRINGS] = {.columns = 1},
    [TABLE_FRAMES] = LAYOUT(FRAME(kind), FRAME(named), FRAME(name), FRAME(symbol), FRAME(module),
                            FRAME(build_id), FRAME(file), FRAME(line), FRAME(offset),
                            FRAME(address), FRAME(file_address), FRAME(symbol_start),
                            FRAME(symbol_size), FRAME(inlined_in), FRAME(first_line)),
    [TABLE_STACKS] = LAYOUT(STACK(frame), STACK(caller)),
    [TABLE_TASKS] = LAYOUT(TASK(pid), TASK(tid), TASK(comm), TASK(cgroup)),
    [TABLE_SAMPLES] = {.columns = SAMPLE_FIELDS + 1},
    [TABLE_BRANCHES] = LAYOUT(BRANCH(from), BRANCH(to), BRANCH(from_address), BRANCH(to_address),
                              BRANCH(cycles), BRANCH(mispredicted), BRANCH(predicted)),
    [TABLE_SPE] = LAYOUT(SPE(operation), SPE(subclass), SPE(events), SPE(virtual_address),
                         SPE(physical_address), SPE(target_address), SPE(total_latency),
                         SPE(issue_latency), SPE(translation_latency), SPE(source)),
};
