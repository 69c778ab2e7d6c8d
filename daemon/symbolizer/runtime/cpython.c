/*
 * CPython 3.9 to 3.14. Its frames are on the heap, and have changed by the time that they can be
 * read. But each native frame of _PyEval_EvalFrameDefault holds a pointer to its next instruction,
 * in a register or a stack slot, and those are in the sample. So the function and line that each
 * such frame was running come from the sample, and memory is read only to name the code object.
 *
 * Before 3.11 that is every Python frame. From 3.11, one native frame runs a whole chain of calls
 * from Python to Python, of which the sample shows only the last: see cpython_chains.h.
 */
#include "daemon/symbolizer/runtime/cpython_chains.h"

#include "lib/base/clock.h"

#include <elf.h>
#include <stdio.h>

#define MINOR_FIRST 9
#define MINOR_LAST 14
#define TYPE_NAME 24
#define DEBUG_OFFSETS_COOKIE "xdebugpy"

#define CANDIDATES_MAX 8
#define ENTRIES_MAX 100000 /* in any one table; then all are cleared */
#define CODE_BYTES_MAX (32 * MIB)
#define MISSES_KEPT_NS (100 * NS_PER_MS)

enum {
    SYMBOL_CODE_TYPE,
    SYMBOL_RUNTIME,
    SYMBOL_EVAL,
    SYMBOL_VERSION,
    SYMBOL_SINCE_3_9,
    SYMBOL_SINCE_3_10,
};

static const struct cpython_layout layouts[MINOR_LAST + 1] = {
    [9] = {104, 112, 40, 120, 48, .ascii_text = 48, .wide_text = 72},
    [10] = {104, 112, 40, 120, 48, .ascii_text = 48, .wide_text = 72},
    [11] = {112, 128, 72, 136, 184, 48, 72, 40, 0, 56, 48, 32, 56, 68},
    [12] = {112, 128, 68, 136, 192, 40, 56, 40, 0, 56, 8, 0, 56, 70},
    /* These say where in _Py_DebugOffsets each offset is. */
    [13] = {280, 296, 312, 304, 344, 560, 0, 40, 64, 184, 232, 240, 248, 264},
    [14] = {320, 336, 352, 344, 384, 640, 0, 40, 64, 208, 256, 264, 272, 288},
};

struct cpython {
    struct python_codes codes;
    uint64_t eval_size;  /* of a native frame of the interpreter; 0 until one has been seen */
    uint64_t unknown;    /* the id that stands in for rejected frames */
    struct table misses; /* words that were found to lead to no code */
    uint64_t misses_since;
    struct python_chains chains;
};

struct running_code {
    const struct python_code *code;
    uint64_t next; /* the pointer to its next instruction */
};

enum code_lookup {
    LOOKUP_KNOWN,  /* from 3.11, among the code objects that have been read */
    LOOKUP_MEMORY, /* which takes up to two reads for every word */
};

struct code_candidates {
    struct running_code items[CANDIDATES_MAX];
    size_t count;
};

static void cpython_clear(struct cpython *python) {
    python_codes_clear(&python->codes);
    table_deinit(&python->misses);
    python_chains_clear(&python->chains);
}

static void cpython_detach(void *state) {
    cpython_clear(state);
    free(state);
}

static unsigned read_minor(const struct runtime_process *process) {
    const struct runtime_symbol *symbols = process->symbols;

    if (symbols[SYMBOL_VERSION].address)
        return (unsigned)memory_number(process->memory, symbols[SYMBOL_VERSION].address + 2, 1);
    return symbols[SYMBOL_SINCE_3_10].address ? 10 : symbols[SYMBOL_SINCE_3_9].address ? 9 : 0;
}

static bool read_debug_offsets(const struct runtime_process *process,
                               struct cpython_layout *layout) {
    uint64_t table = process->symbols[SYMBOL_RUNTIME].address;
    uint64_t offsets[sizeof(*layout) / sizeof(uint64_t)];
    char cookie[8];

    memory_read(process->memory, table, cookie, sizeof(cookie));
    memcpy(offsets, layout, sizeof(offsets));
    for (size_t i = 0; i < COUNT_OF(offsets); i++)
        offsets[i] = memory_word(process->memory, table + offsets[i]);
    memcpy(layout, offsets, sizeof(offsets));
    layout->wide_text = layout->ascii_text + 16;
    return memcmp(cookie, DEBUG_OFFSETS_COOKIE, sizeof(cookie)) == 0;
}

static int cpython_attach(struct runtime_process *process) {
    struct target_memory *memory = process->memory;
    uint64_t type = process->symbols[SYMBOL_CODE_TYPE].address;
    unsigned minor = read_minor(process);
    char name[8];

    /* Free-threaded builds, and those that trace references, have larger object headers. */
    memory_string(memory, memory_word(memory, type + TYPE_NAME), name, sizeof(name));
    if (!memory_read(memory, type, &(uint64_t){0}, sizeof(uint64_t)))
        return -EIO;
    snprintf(process->version, sizeof(process->version), minor ? "3.%u%s" : "3.8 or earlier", minor,
             strcmp(name, "code") == 0 ? "" : ", free-threaded or built for debugging,");
    if (minor < MINOR_FIRST || minor > MINOR_LAST || strcmp(name, "code") != 0)
        return -EOPNOTSUPP;

    struct cpython_layout layout = layouts[minor];

    if (minor >= 13 && !read_debug_offsets(process, &layout))
        return -EIO;

    struct cpython *python = calloc(1, sizeof(*python));

    if (!python)
        return -ENOMEM;
    python->codes = (struct python_codes){.minor = minor, .layout = layout, .type = type};
    python->chains = (struct python_chains){.codes = &python->codes,
                                            .runtime = process->symbols[SYMBOL_RUNTIME].address};
    python->unknown = function_table_add(
        process->functions,
        &(struct runtime_function){"[unknown Python frames]", "[python]", .file = "[python]"});
    process->state = python;
    return 0;
}

static uint64_t callee_saved(const struct arch_regs *arch) {
    switch (arch->elf_machine) {
    case EM_X86_64:
        return 0xf048; /* rbx, rbp, r12 to r15 */
    case EM_AARCH64:
        return 0x3ff80000; /* x19 to x29 */
    default:
        return 0xffc0300; /* s0 to s11 */
    }
}

static void add_word(struct eval_words *out, uint64_t word) {
    if (is_user_address(word) && word % 2 == 0 && out->count < WORDS_MAX)
        out->words[out->count++] = word;
}

/*
 * Puts last what is the caller's, and may so be an outer frame's of the interpreter: registers that
 * have not been written yet, and the slots in which the others were saved.
 */
static void gather_words(const struct arch_regs *arch, const struct native_frame *frame,
                         const struct native_frame *caller, uint64_t size, struct eval_words *out) {
    uint64_t saved = callee_saved(arch), theirs[ARCH_REGS_MAX] = {0}, word;

    out->count = 0;
    out->state = &frame->state;
    out->bottom = frame->sp;
    out->top = frame->sp + size;
    out->trampoline = caller && caller->code == CODE_GENERATED ? caller->pc : 0;
    for (unsigned i = 0; i < arch->register_count; i++) {
        if (saved >> i & 1 && caller && caller->code != CODE_OTHER)
            frame_register(&caller->state, i, &theirs[i]);
        if (saved >> i & 1 && frame_register(&frame->state, i, &word) && word != theirs[i])
            add_word(out, word);
    }
    out->registers = out->count;
    for (unsigned i = 0; !frame->is_return && i < arch->register_count; i++)
        if (!(saved >> i & 1) && i != arch->pc && frame_register(&frame->state, i, &word))
            add_word(out, word);
    for (uint64_t at = out->bottom; at < out->top && frame_read(&frame->state, at, &word);
         at += 8) {
        size_t i = 0;

        while (i < arch->register_count && theirs[i] != word)
            i++;
        if (i < arch->register_count)
            theirs[i] = 0;
        else
            add_word(out, word);
    }
    out->own = out->count;
    for (unsigned i = 0; i < arch->register_count; i++)
        if (saved >> i & 1 && frame_register(&frame->state, i, &word))
            add_word(out, word);
}

/* The code object that a word leads to: from 3.11 by its bytecode, and before by its address. */
static const struct python_code *code_of_word(struct runtime_process *process, uint64_t word,
                                              enum code_lookup lookup) {
    struct cpython *python = process->state;
    struct python_codes *codes = &python->codes;
    bool by_bytecode = codes->minor >= 11;
    const struct python_code *code = by_bytecode ? python_code_holding(codes, process, word) : NULL;

    if (code || lookup == LOOKUP_KNOWN ||
        (table_get(&python->misses, word) && !table_get(&codes->by_address, word)))
        return code;
    code = (by_bytecode ? python_code_search : python_code_get)(codes, process, word);
    if (!code && table_put(&python->misses, word, 1) < 0)
        table_clear(&python->misses);
    return code;
}

static void add_candidate(struct code_candidates *found, const struct python_code *code,
                          const struct eval_words *eval, size_t limit) {
    uint64_t next = 0;

    for (size_t i = 0; i < found->count; i++)
        if (found->items[i].code == code)
            return;
    for (size_t i = 0; i < limit && !next; i++)
        if (python_code_holds(code, eval->words[i]))
            next = eval->words[i];
    if (!next || found->count == CANDIDATES_MAX)
        return;
    /* Some versions also keep a pointer to the first instruction, or to the present one. */
    for (size_t i = 0; i < eval->own && (i < eval->registers || next == code->identity.bytecode);
         i++)
        if (python_code_holds(code, eval->words[i]))
            next = MAX(next, eval->words[i]);
    found->items[found->count++] = (struct running_code){code, next};
}

/* The code objects that the first `limit` words point into. */
static void find_candidates(struct runtime_process *process, const struct eval_words *eval,
                            size_t limit, enum code_lookup lookup, struct code_candidates *found) {
    const struct cpython *python = process->state;
    /* Before 3.11, code objects can share their bytecode, so the object has to be seen too. */
    size_t leads = python->codes.minor >= 11 ? limit : eval->count;

    found->count = 0;
    for (size_t i = 0; i < leads; i++) {
        /* Not further: the heap may begin just above a thread's stack. */
        bool on_stack = eval->words[i] >= eval->bottom && eval->words[i] < eval->top;
        const struct python_code *code =
            on_stack ? NULL : code_of_word(process, eval->words[i], lookup);

        if (code)
            add_candidate(found, code, eval, limit);
    }
}

/* A trampoline belongs to one code object, which tells it from what older calls left in the frame.
 */
static struct running_code identify_by_trampoline(struct runtime_process *process,
                                                  const struct eval_words *eval) {
    struct python_codes *codes = &((struct cpython *)process->state)->codes;
    struct code_candidates found;

    /* Not past registers that hold other code: 3.13.0 still inlines a call of __init__. */
    find_candidates(process, eval, eval->registers, LOOKUP_MEMORY, &found);
    if (!found.count)
        find_candidates(process, eval, eval->count, LOOKUP_MEMORY, &found);
    for (size_t i = 0; i < found.count; i++)
        if (python_code_has_trampoline(codes, process, found.items[i].code, eval->trampoline))
            return found.items[i];
    return (struct running_code){0};
}

/* The only candidate whose frame has been seen; else `seen` is NULL. */
static struct running_code confirm(const struct cpython *python, const struct eval_words *eval,
                                   const struct code_candidates *found,
                                   const struct seen_frame **seen) {
    struct running_code running = {0};
    size_t confirmed = 0;

    for (size_t i = 0; i < found->count && python->chains.seen.count; i++) {
        const struct seen_frame *frame =
            python_chains_find(&python->chains, found->items[i].code, eval);

        if (frame) {
            running = found->items[i];
            *seen = frame;
            confirmed++;
        }
    }
    if (confirmed != 1)
        *seen = NULL;
    return running;
}

/* What was running, if the sample leaves no doubt; and its frame, if that has been seen. */
static struct running_code identify(struct runtime_process *process, const struct eval_words *eval,
                                    const struct seen_frame **seen) {
    const struct cpython *python = process->state;
    struct code_candidates found;

    /* Code that has not been read has no frame that was seen, so a search confirms no other. */
    find_candidates(process, eval, eval->registers, LOOKUP_KNOWN, &found);

    struct running_code running = confirm(python, eval, &found, seen);

    if (*seen)
        return running;
    find_candidates(process, eval, eval->registers, LOOKUP_MEMORY, &found);
    if (!found.count) {
        find_candidates(process, eval, eval->own, LOOKUP_KNOWN, &found);
        running = confirm(python, eval, &found, seen);
        if (*seen)
            return running;
        find_candidates(process, eval, eval->own, LOOKUP_MEMORY, &found);
    }
    return found.count == 1 ? found.items[0] : (struct running_code){0};
}

static void cpython_trim(struct runtime_process *process) {
    struct cpython *python = process->state;

    if (MAX(python_chains_size(&python->chains),
            MAX(python->codes.ids.count, python->codes.by_cell.count)) > ENTRIES_MAX ||
        python->codes.arena.bytes > CODE_BYTES_MAX)
        cpython_clear(python);
    if (process->now - python->misses_since > MISSES_KEPT_NS ||
        python->misses.count > ENTRIES_MAX) {
        table_clear(&python->misses);
        python->misses_since = process->now;
    }
}

/* False unless all that the frame was running is known. `carry` is the node of its callee's caller.
 */
static bool describe_eval(struct runtime_process *process, struct runtime_sample *sample,
                          const struct eval_words *eval) {
    struct cpython *python = process->state;
    bool has_chains = python->codes.minor >= 11;
    const struct seen_frame *seen = NULL;
    struct running_code running = eval->trampoline && python->codes.minor >= 12
                                      ? identify_by_trampoline(process, eval)
                                      : (struct running_code){0};

    if (running.code) {
        runtime_sample_add(
            sample, python_code_function(&python->codes, process, running.code, running.next - 2));
        sample->carry = 0;
        return true;
    }
    if (has_chains)
        python_chains_read(&python->chains, process, sample->tid, eval);
    running = identify(process, eval, &seen);

    const struct chain_node *node = python_chains_node(&python->chains, sample->carry, eval);

    if (node && running.code && node->code_serial != running.code->serial)
        node = NULL;
    if (has_chains && running.code && !seen && !node)
        seen = python_chains_reread(&python->chains, process, sample->tid, running.code, eval);
    if (running.code)
        runtime_sample_add(
            sample, python_code_function(&python->codes, process, running.code, running.next - 2));
    if (seen || !node || running.code)
        sample->carry = seen ? seen->caller : node ? node->caller : 0;

    bool is_known = seen || node || (running.code && !has_chains);

    for (; (node = python_chains_node(&python->chains, sample->carry, eval));
         sample->carry = node->caller) {
        runtime_sample_add(sample, node->function);
        sample->approximate = true;
    }
    return is_known;
}

static bool is_in_eval(const struct runtime_process *process, const struct native_frame *frame) {
    const struct runtime_symbol *eval = &process->symbols[SYMBOL_EVAL];

    return frame->pc - frame->is_return - eval->address < eval->size;
}

static bool cpython_describe(struct runtime_process *process, struct runtime_sample *sample,
                             size_t index) {
    struct cpython *python = process->state;
    const struct native_frame *frame = &sample->frames[index];
    bool in_eval = is_in_eval(process, frame);
    const struct native_frame *caller = index + 1 < sample->depth && frame[1].sp ? frame + 1 : NULL;
    uint64_t size = caller ? caller->sp - frame->sp : python->eval_size;
    struct eval_words eval;

    /* The trampolines of -X perf would repeat the function that the interpreter below them runs. */
    if (frame->code == CODE_GENERATED)
        return index && is_in_eval(process, &sample->frames[index - 1]);
    if (in_eval && frame->is_return && caller)
        python->eval_size = size;
    /* The compiler moves cold parts away, where no exported symbol covers them. */
    if (!in_eval && (!frame->sp || !caller || size != python->eval_size))
        return false;
    /* In its prologue or epilogue, it runs nothing. */
    if (frame->sp && size < python->eval_size)
        return false;
    if (!sample->carry)
        cpython_trim(process);
    if (frame->sp)
        gather_words(process->arch, frame, caller, MIN(size, UINT64_C(8) * WORDS_MAX), &eval);
    if (!in_eval) {
        struct code_candidates found;

        find_candidates(process, &eval, eval.registers, LOOKUP_MEMORY, &found);
        if (!found.count)
            return false;
    }
    if (!frame->sp || !describe_eval(process, sample, &eval)) {
        runtime_sample_add(sample, python->unknown);
        sample->rejected = true;
    }
    return false;
}

/*
 * A trampoline of -X perf has a frame of two words at its call, with or without a frame pointer.
 * The rule is only tried, since the code may be another's, such as a regular expression's.
 */
static const struct cfi_rule *unwind_trampoline(const struct arch_regs *arch,
                                                const struct native_frame *frame) {
    static struct cfi_rule rule;
    uint64_t fp;

    if (!frame->is_return)
        return NULL;
    rule_init(&rule, arch, RULE_INFERRED, arch->sp, 16);
    rule_save_at(&rule, arch->return_address, -8);
    if (frame_register(&frame->state, arch->fp, &fp) && fp == frame->sp)
        rule_save_at(&rule, arch->fp, -16);
    return &rule;
}

static const struct cfi_rule *cpython_unwind(struct runtime_process *process,
                                             const struct native_frame *frame) {
    return unwind_trampoline(process->arch, frame);
}

const struct runtime cpython_runtime = {
    .name = "Python",
    .marker = "PyEval_EvalCode",
    .symbols =
        {
            [SYMBOL_CODE_TYPE] = "PyCode_Type",
            [SYMBOL_RUNTIME] = "_PyRuntime",
            [SYMBOL_EVAL] = "_PyEval_EvalFrameDefault",
            [SYMBOL_VERSION] = "Py_Version",
            [SYMBOL_SINCE_3_9] = "PyFrame_GetCode",
            [SYMBOL_SINCE_3_10] = "Py_NewRef",
        },
    .remedy = "From 3.12, python -X perf names them.",
    .caveat = "Callers between Python functions are read just after a sample, and matched to it by "
              "address. Those that match nothing are shown as [unknown Python frames]. They grow "
              "fewer as a recording goes on; from 3.12, python -X perf leaves few.",
    .interval_ms = 10,
    .rejections_ms = 1,
    .attach = cpython_attach,
    .detach = cpython_detach,
    .unwind = cpython_unwind,
    .unwind_unread = unwind_trampoline,
    .describe = cpython_describe,
};
