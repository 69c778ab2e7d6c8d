#include "daemon/worker/symclient/call.h"

#include "lib/perf/arch_regs.h"

#define BODY_BYTES_ENOUGH MIB
#define CACHE_LINE ((size_t)64)

struct unwind_call {
    struct call call; /* first, for the way back from it */
    struct unwind_query *queries;
    size_t count;
    size_t sent, done;
};

struct survey_call {
    struct call call;
    struct dso *dso;
    bool keeps;
};

/* `lists` numbers those that this request has already. */
static void put_mappings(struct call *call, struct buffer *body, struct table *lists,
                         const struct unwind_query *query) {
    uint64_t number = table_get(lists, (uintptr_t)query->mappings);

    buffer_varint(body, number);
    if (number)
        return;
    body->failed |= table_add(lists, (uintptr_t)query->mappings, lists->count + 1) < 0;
    buffer_varint(body, query->mapping_count);
    for (size_t i = 0; i < query->mapping_count; i++) {
        const struct mapping *mapping = &query->mappings[i];

        buffer_varint(body, mapping->start);
        buffer_varint(body, mapping->end);
        buffer_varint(body, mapping->offset);
        buffer_varint(body, call_add_dso(call, body, mapping->dso));
    }
}

/* Only the user's part: the symbolizer has no business with kernel addresses. */
static void put_chain(struct buffer *body, const struct unwind_query *query) {
    size_t first = 0;

    while (first < query->chain_length && (int64_t)query->chain[first] < 0)
        first++;

    size_t length = MIN(query->chain_length - first, STACK_DEPTH_MAX);

    buffer_varint(body, length);
    if (length)
        buffer_append(body, query->chain + first, length * sizeof(*query->chain));
}

static void stacks_write(struct call *call, struct buffer *body) {
    struct unwind_call *stacks = (struct unwind_call *)call;
    uint8_t *shared = call->resolver->symclient->link.exchange->stacks;
    CLEANUP(table_deinit) struct table lists = {0};
    size_t used = 0;

    for (stacks->sent = 0; stacks->sent < stacks->count; stacks->sent++) {
        const struct unwind_query *query = &stacks->queries[stacks->sent];
        size_t size = MIN(query->stack_size, EXCHANGE_STACK_BYTES);

        if (size > EXCHANGE_STACK_BYTES - used || body->size > BODY_BYTES_ENOUGH)
            break;
        put_mappings(call, body, &lists, query);
        buffer_append(body, query->registers,
                      arch_regs_native()->register_count * sizeof(uint64_t));
        buffer_varint(body, used);
        buffer_varint(body, size);
        put_chain(body, query);
        if (size)
            memcpy(shared + used, query->stack, size);
        used += roundup(size, CACHE_LINE);
    }
}

static bool is_plausible(const struct unwind_query *query, const uint64_t *addresses,
                         const uint8_t *is_return, size_t depth) {
    uint64_t top = query->mapping_count ? query->mappings[query->mapping_count - 1].end : 0;

    for (size_t i = 1; i < depth; i++)
        if (is_return[i] > 1 || addresses[i] > top)
            return false;
    return addresses[0] == query->registers[arch_regs_pc_index(arch_regs_native())] &&
           !is_return[0];
}

static int take_stack(struct cursor *in, struct arena *arena, struct unwind_query *query) {
    bool whole = cursor_varint(in);
    uint64_t stack_end = cursor_varint(in);
    uint64_t depth = cursor_varint(in);
    size_t size = depth * (sizeof(uint64_t) + 1);
    const uint8_t *bytes = depth && depth <= STACK_DEPTH_MAX ? cursor_take(in, size) : NULL;

    if (!bytes)
        return -EPROTO;

    const uint64_t *addresses = (void *)arena_copy(arena, bytes, size);

    if (!addresses)
        return -ENOMEM;
    if (!is_plausible(query, addresses, (const uint8_t *)(addresses + depth), depth))
        return -EPROTO;
    query->addresses = addresses;
    query->is_return = (const uint8_t *)(addresses + depth);
    query->depth = depth;
    query->whole = whole;
    query->stack_end = stack_end;
    return 0;
}

static int stacks_read(struct call *call, struct cursor *reply) {
    struct unwind_call *stacks = (struct unwind_call *)call;
    int r = 0;

    for (stacks->done = 0; r >= 0 && reply->left && stacks->done < stacks->sent; stacks->done++)
        r = take_stack(reply, call->allowance->arena, &stacks->queries[stacks->done]);
    return r >= 0 && (reply->left || !stacks->done) ? -EPROTO : r;
}

static void keep_leaf_only(struct unwind_query *query) {
    static const uint8_t not_return = 0;

    query->addresses = &query->registers[arch_regs_pc_index(arch_regs_native())];
    query->is_return = &not_return;
    query->depth = 1;
    query->whole = false;
}

uint64_t unwind_register_mask(void) {
    const struct arch_regs *machine = arch_regs_native();

    return machine ? machine->sample_mask : 0;
}

void resolver_unwind(struct resolver *resolver, struct unwind_query *queries, size_t count,
                     struct arena *arena) {
    struct allowance allowance = allowance_begin(resolver, arena);
    size_t done = 0;

    while (done < count) {
        struct unwind_call stacks = {
            .call = {resolver, &allowance, MESSAGE_UNWIND, TASK_UNWIND, .write = stacks_write,
                     .read = stacks_read},
            .queries = queries + done,
            .count = count - done,
        };

        if (call_make(&stacks.call) < 0)
            break;
        done += stacks.done;
    }
    while (done < count)
        keep_leaf_only(&queries[done++]);
}

static void survey_write(struct call *call, struct buffer *body) {
    call_add_dso(call, body, ((struct survey_call *)call)->dso);
}

static int survey_read(struct call *call, struct cursor *reply) {
    ((struct survey_call *)call)->keeps = cursor_varint(reply);
    return reply->failed || reply->left ? -EPROTO : 0;
}

bool resolver_has_frame_pointers(struct resolver *resolver, struct dso *dso) {
    struct allowance allowance = allowance_begin(resolver, NULL);
    struct survey_call survey = {
        .call = {resolver, &allowance, MESSAGE_FRAME_POINTERS, TASK_UNWIND, .write = survey_write,
                 .read = survey_read},
        .dso = dso,
    };

    if (dso->kind == DSO_JIT || dso->kind == DSO_KERNEL)
        return true;
    return call_make(&survey.call) >= 0 && survey.keeps;
}
