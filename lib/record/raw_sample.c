#include "lib/record/raw_sample.h"

#include "lib/perf/arch_regs.h"

static size_t padded(size_t size) {
    return (size + 7) & ~(size_t)7;
}

size_t raw_sample_copy_size(const struct raw_sample *raw) {
    const struct perf_sample *sample = &raw->sample;

    return sizeof(*raw) + 8UL * (sample->chain_length + sample->register_count) +
           padded(sample->raw_size) + sample->branch_count * sizeof(*sample->branches) +
           padded(sample->stack_size) + (raw->spe ? sizeof(*raw->spe) : 0);
}

static const void *copy_part(uint8_t **at, const void *part, size_t size) {
    if (!part)
        return NULL;

    void *copy = memcpy(*at, part, size);

    *at += padded(size);
    return copy;
}

struct raw_sample *raw_sample_copy(void *memory, const struct raw_sample *raw) {
    struct raw_sample *copy = memory;
    struct perf_sample *sample = &copy->sample;
    uint8_t *at = (uint8_t *)(copy + 1);

    *copy = *raw;
    maps_ref(copy->maps);
    sample->chain = copy_part(&at, sample->chain, 8UL * sample->chain_length);
    sample->registers = copy_part(&at, sample->registers, 8UL * sample->register_count);
    sample->raw = copy_part(&at, sample->raw, sample->raw_size);
    sample->branches =
        copy_part(&at, sample->branches, sample->branch_count * sizeof(*sample->branches));
    sample->stack = copy_part(&at, sample->stack, sample->stack_size);
    copy->spe = copy_part(&at, raw->spe, sizeof(*raw->spe));
    return copy;
}

void raw_sample_drop_stack(struct raw_sample *raw) {
    raw->truncated |= raw->sample.registers != NULL;
    raw->sample.registers = NULL;
    raw->sample.stack = NULL;
    raw->sample.register_count = raw->sample.stack_size = 0;
}

void raw_sample_learn_stack_end(const struct raw_sample *raw, uint64_t end) {
    /* Other threads' stacks come and go, and the main thread's is above any of its coroutines'. */
    if (raw->maps && raw->identity.tid == raw->identity.pid && end > raw->maps->stack_end)
        raw->maps->stack_end = end;
}

void raw_sample_trim_stack(struct raw_sample *raw) {
    const struct arch_regs *machine = arch_regs_native();
    struct perf_sample *sample = &raw->sample;

    if (!raw->maps || !machine || !sample->registers ||
        sample->register_count != machine->register_count)
        return;

    uint64_t sp = sample->registers[arch_regs_sample_index(machine, machine->sp)];
    uint64_t end = raw->maps->stack_end;

    if (sp < end && end - sp < sample->stack_size)
        sample->stack_size = (uint32_t)(end - sp);
}

struct callchain raw_sample_callchain(const struct raw_sample *raw) {
    const uint64_t *at = raw->sample.chain;
    const uint64_t *end = at ? at + raw->sample.chain_length : NULL;
    const uint64_t *ip = &raw->sample.ip;
    struct callchain chain = {0};

    /* No marker counts after PERF_CONTEXT_USER: the target controls the words that follow. */
    while (at != end && !chain.user) {
        uint64_t marker = *at++;
        const uint64_t *first = at;

        while (at != end && (*at < PERF_CONTEXT_MAX || marker == PERF_CONTEXT_USER))
            at++;
        if (marker == PERF_CONTEXT_KERNEL) {
            chain.kernel = first;
            chain.kernel_length = (size_t)(at - first);
        } else if (marker == PERF_CONTEXT_USER) {
            chain.user = first;
            chain.user_length = (size_t)(at - first);
        }
    }
    /* A precise event in user code can skid into a system call. */
    if (*ip && !address_is_kernel(*ip))
        chain.kernel_length = 0;
    if (address_is_kernel(*ip) && !chain.kernel_length) {
        chain.kernel = ip;
        chain.kernel_length = 1;
    } else if (*ip && !chain.kernel_length && !chain.user_length) {
        chain.user = ip;
        chain.user_length = 1;
    }
    return chain;
}
