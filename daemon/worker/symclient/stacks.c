#include "daemon/worker/symclient/request.h"

#include "lib/base/clock.h"
#include "lib/perf/arch_regs.h"
#include "lib/proc/proc.h"

#define BODY_SOFT_LIMIT MIB
#define CACHE_LINE ((size_t)64)
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define INTERVAL_MS_MAX 1000

struct unwind_request {
    struct symclient_request request; /* first, so that the callbacks can cast it back */
    struct unwind_query *queries;
    size_t count;
    size_t sent, done;
};

struct frame_pointers_request {
    struct symclient_request request;
    struct dso *dso;
    bool keeps;
};

/* `lists` numbers the lists of mappings that are already in this request. */
static void put_mappings(struct symclient_request *request, struct buffer *body,
                         struct table *lists, const struct unwind_query *query) {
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
        buffer_varint(body, symclient_request_add_dso(request, body, mapping->dso));
        buffer_string(body, basename(mapping->dso->path));
    }
}

/* Only the user part: the symbolizer must not see the callchain's kernel addresses. */
static void put_chain(struct buffer *body, const struct unwind_query *query) {
    size_t first = 0;

    while (first < query->chain_length && (int64_t)query->chain[first] < 0)
        first++;

    size_t length = MIN(query->chain_length - first, STACK_DEPTH_MAX);

    buffer_varint(body, length);
    if (length)
        buffer_append(body, query->chain + first, length * sizeof(*query->chain));
}

static void stacks_write(struct symclient_request *request, struct buffer *body) {
    struct unwind_request *stacks = (struct unwind_request *)request;
    uint8_t *shared = request->resolver->symclient->process.shm->stacks;
    CLEANUP(table_deinit) struct table lists = {0};
    size_t used = 0;

    for (stacks->sent = 0; stacks->sent < stacks->count; stacks->sent++) {
        const struct unwind_query *query = &stacks->queries[stacks->sent];
        size_t size = MIN(query->stack_size, SHM_STACK_BYTES);

        if (size > SHM_STACK_BYTES - used || body->size > BODY_SOFT_LIMIT)
            break;
        put_mappings(request, body, &lists, query);
        buffer_append(body, query->registers,
                      arch_regs_native()->register_count * sizeof(uint64_t));
        buffer_varint(body, used);
        buffer_varint(body, size);
        put_chain(body, query);
        buffer_varint(body, query->image);
        buffer_varint(body, (uint32_t)query->tid);
        if (size)
            memcpy(shared + used, query->stack, size);
        used += roundup(size, CACHE_LINE);
    }
}

/* The opener checks the right. That the task is the sample's, and not a later one, is checked here.
 */
static int send_memory_of(struct symbolizer_client *symclient, const struct unwind_query *query,
                          int32_t tid, int socket) {
    bool unreaped = symbolizer_process_has_unreaped(&symclient->process);
    struct proc_stat stat;
    int r = hung_memory_admit(&symclient->hung, query->image, tid, unreaped)
                ?: opener_send_memory(OPEN_TIMEOUT_MS, tid, socket);

    if (r < 0)
        return r == -ENOENT ? -ESRCH : r;
    return proc_read_stat(tid, &stat) >= 0 &&
                   start_time_to_realtime(stat.start_time) <=
                       clock_to_realtime(CLOCK_MONOTONIC, query->time) + (int64_t)NS_PER_MS
               ? 0
               : -ESRCH;
}

static int stacks_send_memory(struct symclient_request *request, uint64_t index, int socket) {
    struct unwind_request *stacks = (struct unwind_request *)request;

    if (index >= stacks->sent)
        return -EPROTO;

    const struct unwind_query *query = &stacks->queries[index];
    struct symbolizer_client *symclient = request->resolver->symclient;
    int r = send_memory_of(symclient, query, query->tid, socket);

    return r == -ESRCH && query->tid != query->pid
               ? send_memory_of(symclient, query, query->pid, socket)
               : r;
}

static bool is_plausible(const struct unwind_query *query, const uint64_t *addresses,
                         const uint8_t *is_return, size_t depth, bool has_runtime) {
    uint64_t top = query->mapping_count ? query->mappings[query->mapping_count - 1].end : 0;

    for (size_t i = 0; i < depth; i++) {
        if (is_return[i] == IS_RUNTIME_FUNCTION && has_runtime)
            continue;
        if (i ? is_return[i] > 1 || addresses[i] > top
              : is_return[0] ||
                    addresses[0] != query->registers[arch_regs_pc_index(arch_regs_native())])
            return false;
    }
    return true;
}

static int take_runtime(struct resolver *resolver, struct cursor *in, struct arena *arena,
                        struct runtime_note *note) {
    struct mapping_event functions = {.kind = DSO_RUNTIME, .path = "[runtime]"};
    const char *name = cursor_string(in);
    uint64_t interval_ms = cursor_varint(in);
    const char *text = cursor_string(in);

    if (!name || !*name || name[strspn(name, LETTERS)] || !text || interval_ms > INTERVAL_MS_MAX)
        return -EPROTO;
    if (!resolver->functions && resolver_map(resolver, &functions, &resolver->functions) < 0)
        return -ENOMEM;
    note->name = arena_copy(arena, name, strnlen(name, WARNING_CODE_MAX));
    note->text = arena_copy(arena, text, strnlen(text, WARNING_MESSAGE_MAX));
    note->interval_ms = (unsigned)interval_ms;
    note->dso = resolver->functions;
    return note->name && note->text ? 0 : -ENOMEM;
}

static int take_stack(struct resolver *resolver, struct cursor *in, struct arena *arena,
                      struct unwind_query *query) {
    uint64_t flags = cursor_varint(in);
    struct runtime_note runtime = {.outcome = (unsigned)(flags >> 1)};
    int r = runtime.outcome ? take_runtime(resolver, in, arena, &runtime) : 0;

    if (r < 0)
        return r;

    uint64_t cut = cursor_varint(in);
    uint64_t stack_end = cursor_varint(in);
    uint64_t depth = cursor_varint(in);
    size_t size = depth * (sizeof(uint64_t) + 1);
    const uint8_t *bytes = depth && depth <= STACK_DEPTH_MAX ? cursor_take(in, size) : NULL;

    if (!bytes || cut >= CUT_COUNT)
        return -EPROTO;

    const uint64_t *addresses = (void *)arena_copy(arena, bytes, size);

    if (!addresses)
        return -ENOMEM;
    if (!is_plausible(query, addresses, (const uint8_t *)(addresses + depth), depth,
                      runtime.outcome))
        return -EPROTO;
    query->addresses = addresses;
    query->is_return = (const uint8_t *)(addresses + depth);
    query->depth = depth;
    query->complete = flags & 1;
    query->runtime = runtime;
    query->cut = (enum stack_cut)cut;
    query->stack_end = stack_end;
    return 0;
}

static int stacks_read(struct symclient_request *request, struct cursor *reply) {
    struct unwind_request *stacks = (struct unwind_request *)request;

    for (stacks->done = 0; reply->left && stacks->done < stacks->sent; stacks->done++) {
        int r = take_stack(request->resolver, reply, request->budget->arena,
                           &stacks->queries[stacks->done]);

        if (r < 0)
            return r;
    }
    return reply->left || !stacks->done ? -EPROTO : 0;
}

static void keep_leaf_only(struct unwind_query *query) {
    static const uint8_t not_return = 0;

    query->addresses = &query->registers[arch_regs_pc_index(arch_regs_native())];
    query->is_return = &not_return;
    query->depth = 1;
    query->complete = false;
    query->runtime = (struct runtime_note){0};
}

uint64_t unwind_register_mask(void) {
    const struct arch_regs *machine = arch_regs_native();

    return machine ? machine->sample_mask : 0;
}

void resolver_unwind(struct resolver *resolver, struct unwind_query *queries, size_t count,
                     struct arena *arena) {
    struct resolver_budget budget = budget_begin(resolver, arena);
    size_t done = 0;

    resolver->has_unwound = true;
    while (done < count) {
        struct unwind_request stacks = {
            .request =
                symclient_request_init(resolver, &budget, MESSAGE_UNWIND,
                                       PHASE_UNWIND | PHASE_RUNTIME, stacks_write, stacks_read),
            .queries = queries + done,
            .count = count - done,
        };

        stacks.request.send_memory = stacks_send_memory;
        if (symclient_request_run(&stacks.request) < 0)
            break;
        done += stacks.done;
    }
    while (done < count)
        keep_leaf_only(&queries[done++]);
}

static void frame_pointers_write(struct symclient_request *request, struct buffer *body) {
    symclient_request_add_dso(request, body, ((struct frame_pointers_request *)request)->dso);
}

static int frame_pointers_read(struct symclient_request *request, struct cursor *reply) {
    ((struct frame_pointers_request *)request)->keeps = cursor_varint(reply);
    return reply->failed || reply->left ? -EPROTO : 0;
}

bool resolver_has_frame_pointers(struct resolver *resolver, struct dso *dso) {
    struct resolver_budget budget = budget_begin(resolver, NULL);
    struct frame_pointers_request check = {
        .request = symclient_request_init(resolver, &budget, MESSAGE_FRAME_POINTERS, PHASE_UNWIND,
                                          frame_pointers_write, frame_pointers_read),
        .dso = dso,
    };

    if (dso->kind == DSO_JIT || dso->kind == DSO_KERNEL)
        return true;
    return symclient_request_run(&check.request) >= 0 && check.keeps;
}
