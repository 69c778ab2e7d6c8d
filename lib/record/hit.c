#include "lib/record/hit.h"

#include "lib/perf/machine.h"

static size_t padded(size_t size) {
    return (size + 7) & ~(size_t)7;
}

size_t hit_copy_size(const struct hit *hit) {
    const struct record_sample *sample = &hit->sample;

    return sizeof(*hit) + 8UL * (sample->chain_length + sample->register_count) +
           padded(sample->raw_size) + sample->branch_count * sizeof(*sample->branches) +
           padded(sample->stack_size) + (hit->spe ? sizeof(*hit->spe) : 0);
}

static const void *copy_part(uint8_t **at, const void *part, size_t size) {
    if (!part)
        return NULL;

    void *copy = memcpy(*at, part, size);

    *at += padded(size);
    return copy;
}

struct hit *hit_copy(void *memory, const struct hit *hit) {
    struct hit *copy = memory;
    struct record_sample *sample = &copy->sample;
    uint8_t *at = (uint8_t *)(copy + 1);

    *copy = *hit;
    space_ref(copy->space);
    sample->chain = copy_part(&at, sample->chain, 8UL * sample->chain_length);
    sample->registers = copy_part(&at, sample->registers, 8UL * sample->register_count);
    sample->raw = copy_part(&at, sample->raw, sample->raw_size);
    sample->branches =
        copy_part(&at, sample->branches, sample->branch_count * sizeof(*sample->branches));
    sample->stack = copy_part(&at, sample->stack, sample->stack_size);
    copy->spe = copy_part(&at, hit->spe, sizeof(*hit->spe));
    return copy;
}

void hit_shed_stack(struct hit *hit) {
    hit->cut |= hit->sample.registers != NULL;
    hit->sample.registers = NULL;
    hit->sample.stack = NULL;
    hit->sample.register_count = hit->sample.stack_size = 0;
}

void hit_learn_stack_end(const struct hit *hit, uint64_t end) {
    /* Other threads' stacks come and go, and the main thread's is above any of its coroutines'. */
    if (hit->space && hit->identity.tid == hit->identity.pid && end > hit->space->stack_end)
        hit->space->stack_end = end;
}

void hit_trim_stack(struct hit *hit) {
    const struct machine *machine = machine_native();
    struct record_sample *sample = &hit->sample;

    if (!hit->space || !machine || !sample->registers ||
        sample->register_count != machine->register_count)
        return;

    uint64_t sp = sample->registers[machine_sampled_at(machine, machine->sp)];
    uint64_t end = hit->space->stack_end;

    if (sp < end && end - sp < sample->stack_size)
        sample->stack_size = (uint32_t)(end - sp);
}

struct chain hit_chain(const struct hit *hit) {
    const uint64_t *at = hit->sample.chain;
    const uint64_t *end = at ? at + hit->sample.chain_length : NULL;
    const uint64_t *ip = &hit->sample.ip;
    struct chain chain = {0};

    /* The first marker of user mode is the last: the target chooses the words that follow it. */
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
    if (address_is_kernel(*ip) && !chain.kernel_length) {
        chain.kernel = ip;
        chain.kernel_length = 1;
    } else if (*ip && !chain.kernel_length && !chain.user_length) {
        chain.user = ip;
        chain.user_length = 1;
    }
    return chain;
}
