#include "daemon/symbolizer/runtime/cpython_chains.h"

#define THREAD_INTERPRETER 16
#define FRAME_STACK_TOP 64 /* 3.11 to 3.13: -1 while the frame is the last of its chain */
/* 3.11 and 3.12 keep a _PyCFrame in each native frame. */
#define CFRAME_CURRENT(minor) ((minor) == 11 ? 8U : 0U)
#define CFRAME_PREVIOUS(minor) (CFRAME_CURRENT(minor) + 8)
#define OWNED_BY_NATIVE_CODE 3
#define INTERPRETERS_MAX 64
#define WALK_DEPTH_MAX 2048
#define REREADS_MAX 256 /* in one request, of all processes */
/* A process has this many in hand after any read that shows a new frame, and earns few more. */
#define REREADS_IN_HAND 1024
#define REREADS_PER_READ 1
#define STILL_READS 4

struct read_frame {
    uint64_t address, position, anchor, code_address;
    const struct python_code *code;
    bool is_running;
};

void python_chains_clear(struct python_chains *chains) {
    table_deinit(&chains->threads);
    table_deinit(&chains->read_in);
    table_deinit(&chains->still_in);
    intern_deinit(&chains->nodes);
    table_deinit(&chains->seen);
    arena_deinit(&chains->arena);
}

size_t python_chains_size(const struct python_chains *chains) {
    return MAX(MAX(chains->seen.count, chains->nodes.entries.count),
               chains->read_in.count + chains->still_in.count);
}

static uint64_t seen_key(const struct python_code *code, uint64_t address) {
    return hash_bytes(code->serial, &address, sizeof(address));
}

static bool has_anchor(uint64_t value, const void *anchor) {
    return ((const struct seen_frame *)table_pointer(value))->anchor == *(const uint64_t *)anchor;
}

static bool is_anchored_in(const struct eval_words *eval, uint64_t anchor) {
    return anchor >= eval->bottom && anchor < eval->top;
}

/* That a native frame was running the Python frame at `address`. */
struct frame_guess {
    const struct eval_words *eval;
    uint64_t address;
    unsigned minor;
};

static bool bears_out_guess(uint64_t value, const void *context) {
    const struct seen_frame *seen = table_pointer(value);
    const struct frame_guess *guess = context;
    const struct eval_words *eval = guess->eval;
    uint64_t current;

    if (!is_anchored_in(eval, seen->anchor))
        return false;
    /* Earlier calls leave their frames' addresses too, but not in the _PyCFrame. */
    return guess->minor > 12 ||
           (frame_read(eval->state, seen->anchor + CFRAME_CURRENT(guess->minor), &current) &&
            current == guess->address);
}

/* Reads a thread's frames, innermost first. Those of a chain that does not end well are left out.
 */
static size_t read_frames(struct python_chains *chains, struct runtime_process *process,
                          uint64_t thread, struct read_frame frames[static WALK_DEPTH_MAX]) {
    const struct cpython_layout *layout = &chains->codes->layout;
    struct target_memory *memory = process->memory;
    unsigned minor = chains->codes->minor;
    uint64_t address = memory_word(memory, thread + layout->thread_frame);
    uint64_t cframe = address;
    size_t count = 0, anchored = 0;

    if (minor <= 12)
        address = memory_word(memory, cframe + CFRAME_CURRENT(minor));
    for (size_t steps = 0; address && steps < WALK_DEPTH_MAX; steps++) {
        uint64_t owner = memory_number(memory, address + layout->frame_owner, 1);
        bool is_boundary = minor > 11 && owner >= OWNED_BY_NATIVE_CODE;
        uint64_t anchor = is_boundary && minor > 12 ? address : 0;

        chains->frames_walked++;
        if (!is_boundary) {
            uint64_t code = memory_word(memory, address + layout->frame_code) & ~UINT64_C(3);
            struct read_frame *frame = &frames[count++];

            *frame = (struct read_frame){
                .address = address,
                .position = memory_word(memory, address + layout->frame_position),
                .code_address = code,
                .is_running = minor < 14 && memory_int(memory, address + FRAME_STACK_TOP) < 0,
            };
        }
        if (minor == 11 ? owner /* is_entry */ : minor == 12 && is_boundary) {
            anchor = cframe;
            cframe = memory_word(memory, cframe + CFRAME_PREVIOUS(minor));
        }
        while (anchor && anchored < count)
            frames[anchored++].anchor = anchor;
        address = memory_word(memory, address + layout->frame_caller);
    }
    /* Only now, since a new one drops the blocks that show the frames at one instant. */
    for (size_t i = 0; i < anchored; i++)
        frames[i].code = python_code_get(chains->codes, process, frames[i].code_address);
    return anchored;
}

static bool remember_frame(struct python_chains *chains, const struct read_frame *frame,
                           uint64_t caller) {
    uint64_t key = seen_key(frame->code, frame->address);
    struct seen_frame *seen =
        table_pointer(table_find(&chains->seen, key, has_anchor, &frame->anchor));

    if (!seen) {
        seen = arena_alloc(&chains->arena, 1, sizeof(*seen));
        if (!seen || table_add(&chains->seen, key, (uintptr_t)seen) < 0)
            return false;
    }
    *seen = (struct seen_frame){frame->anchor, caller};
    return true;
}

/* The thread runs on while it is read, so a chain holds only as far as it is consistent. */
static void remember_frames(struct python_chains *chains, struct runtime_process *process,
                            const struct read_frame *frames, size_t count) {
    uint64_t caller = 0;
    bool holds = true;

    for (size_t i = count; i-- > 0;) {
        const struct read_frame *frame = &frames[i];

        if (i + 1 == count || frame->anchor != frames[i + 1].anchor) {
            caller = holds ? caller : 0;
            holds = true;
        }
        holds = holds && frame->code && python_code_holds(frame->code, frame->position + 2) &&
                remember_frame(chains, frame, caller);
        if (!holds || !i)
            continue;

        struct chain_node node = {
            python_code_function(chains->codes, process, frame->code, frame->position),
            frame->code->serial, frame->anchor, caller};

        caller = intern_add(&chains->nodes, &node, sizeof(node));
        holds = caller && (!frame->is_running || frames[i - 1].anchor != frame->anchor);
    }
}

static bool is_thread_state(struct python_chains *chains, struct runtime_process *process,
                            uint64_t address) {
    const struct cpython_layout *layout = &chains->codes->layout;
    struct target_memory *memory = process->memory;
    uint64_t own = address % 8 ? 0 : memory_word(memory, address + THREAD_INTERPRETER);
    uint64_t each = memory_word(memory, chains->runtime + layout->interpreters);

    for (size_t i = 0; own && each && i < INTERPRETERS_MAX; i++) {
        if (each == own)
            return true;
        each = memory_word(memory, each + layout->interpreter_next);
    }
    return false;
}

/*
 * The interpreter keeps its PyThreadState at hand, which spares matching threads by their ids.
 * Returns the instruction that the thread is at, or 0.
 */
static uint64_t read_thread(struct python_chains *chains, struct runtime_process *process,
                            int32_t tid, const struct eval_words *eval) {
    static struct read_frame frames[WALK_DEPTH_MAX];
    uint64_t known = table_get(&chains->threads, (uint32_t)tid);
    bool is_known = false;

    for (size_t i = 0; i < eval->count; i++)
        is_known |= eval->words[i] == known;
    for (size_t i = 0; i < eval->count; i++) {
        uint64_t thread = eval->words[i];

        if (is_known ? thread != known : !is_thread_state(chains, process, thread))
            continue;
        memory_forget(process->memory);

        size_t count = read_frames(chains, process, thread, frames);

        /* Its outermost chain is on this stack, or this is another thread's. */
        if (!count || frames[count - 1].anchor - eval->bottom > 8 * MIB) {
            table_remove(&chains->threads, (uint32_t)tid, 0);
            if (is_known)
                return 0;
            continue;
        }

        size_t seen = chains->seen.count;

        remember_frames(chains, process, frames, count);
        if (chains->seen.count > seen)
            chains->rereads = 0;
        if (table_put(&chains->threads, (uint32_t)tid, thread) >= 0)
            (void)!table_put(&chains->read_in, (uint32_t)tid, process->request);
        return frames[0].position;
    }
    return 0;
}

void python_chains_read(struct python_chains *chains, struct runtime_process *process, int32_t tid,
                        const struct eval_words *eval) {
    if (table_get(&chains->read_in, (uint32_t)tid) != process->request) {
        chains->rereads -= MIN(chains->rereads, REREADS_PER_READ);
        read_thread(chains, process, tid, eval);
    }
}

const struct seen_frame *python_chains_find(const struct python_chains *chains,
                                            const struct python_code *code,
                                            const struct eval_words *eval) {
    uint64_t value = 0;

    for (size_t i = 0; i < eval->count && !value; i++)
        value = table_find(&chains->seen, seen_key(code, eval->words[i]), bears_out_guess,
                           &(struct frame_guess){eval, eval->words[i], chains->codes->minor});
    return table_pointer(value);
}

const struct chain_node *python_chains_node(const struct python_chains *chains, uint64_t number,
                                            const struct eval_words *eval) {
    const struct chain_node *node =
        number ? (const void *)intern_get(&chains->nodes, (uint32_t)number)->bytes : NULL;

    return node && is_anchored_in(eval, node->anchor) ? node : NULL;
}

/* New frames may never end, so the count alone is no limit. */
static bool may_reread(const struct python_chains *chains, const struct runtime_process *process) {
    return chains->rereads < REREADS_IN_HAND && reread_budget_has_room(&process->budget);
}

static uint64_t reread_thread(struct python_chains *chains, struct runtime_process *process,
                              int32_t tid, const struct eval_words *eval) {
    uint64_t frames_walked = chains->frames_walked, reads_left = process->memory->reads_left;
    uint64_t position = read_thread(chains, process, tid, eval);

    chains->rereads++;
    reread_budget_spend(&process->budget, chains->frames_walked - frames_walked,
                        reads_left - process->memory->reads_left);
    return position;
}

/*
 * A thread that is still running has moved on since it was read, and may be there again. One that
 * sleeps, or that waits for this very CPU, shows nothing new.
 */
const struct seen_frame *python_chains_reread(struct python_chains *chains,
                                              struct runtime_process *process, int32_t tid,
                                              const struct python_code *code,
                                              const struct eval_words *eval) {
    static uint64_t request, rereads;
    const struct seen_frame *seen = NULL;

    if (request != process->request)
        rereads = 0;
    request = process->request;
    if (table_get(&chains->still_in, (uint32_t)tid) == request)
        return NULL;
    for (uint64_t last = 0, still = 0;
         !seen && rereads < REREADS_MAX && may_reread(chains, process); rereads++) {
        uint64_t position = reread_thread(chains, process, tid, eval);

        seen = python_chains_find(chains, code, eval);
        still = position == last ? still + 1 : 0;
        last = position;
        if (still == STILL_READS) {
            (void)!table_put(&chains->still_in, (uint32_t)tid, request);
            break;
        }
    }
    return seen;
}
