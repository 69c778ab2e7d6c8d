/*
 * HotSpot 11 to 25, on x86-64 and arm64. Its frames are on the native stack, so they come from the
 * sample. Memory is read only for what changes slowly: which code is at an address, the size of its
 * frame, and the methods that it stands for.
 */
#include "daemon/symbolizer/runtime/hotspot_frame.h"
#include "daemon/symbolizer/unwind/rule.h"

#include "lib/base/clock.h"

#include <elf.h>
#include <stdio.h>

#define RECHECK_NS (100 * NS_PER_MS) /* code is freed only some collections after its last use */
#define CACHE_BYTES_MAX (32 * MIB)

/* An interpreter's frame, in bytes from its frame pointer. */
#define CALLER_SP (-8)
#define METHOD (-24)
#define BYTECODE_POINTER(arch) ((arch)->elf_machine == EM_X86_64 ? -64 : -72)
/* Its registers. */
#define BYTECODE_REGISTER(arch) ((arch)->elf_machine == EM_X86_64 ? 13 : 22)

/* What is known of one pc. */
struct java_site {
    struct code_blob blob;
    uint64_t checked_at;
    bool is_partial, is_exact;
    struct frame_shape partial;
    size_t count;
    uint64_t ids[];
};

struct interpreted_site {
    uint64_t id;
    uint64_t checked_at;
};

struct hotspot {
    struct hotspot_vm vm;
    struct table sites;       /* by pc and whether it is a return address */
    struct table interpreted; /* by the hash of a method and its bytecode pointers */
    struct arena arena;
};

static void hotspot_clear(struct hotspot *java) {
    table_deinit(&java->sites);
    table_deinit(&java->interpreted);
    arena_deinit(&java->arena);
}

static void hotspot_detach(void *state) {
    hotspot_clear(state);
    free(state);
}

static int hotspot_attach(struct runtime_process *process) {
    CLEANUP(freep) struct hotspot *java = calloc(1, sizeof(*java));
    int r = java ? hotspot_vm_init(&java->vm, process) : -ENOMEM;

    if (r < 0)
        return r;
    if (process->arch->elf_machine != EM_X86_64 && process->arch->elf_machine != EM_AARCH64) {
        snprintf(process->version, sizeof(process->version), "on this architecture");
        return -EOPNOTSUPP;
    }
    process->state = TAKE_PTR(java);
    return 0;
}

static struct java_site *site_new(struct runtime_process *process, const struct code_blob *blob,
                                  uint64_t pc, bool is_return) {
    struct hotspot *java = process->state;
    uint64_t ids[INLINE_DEPTH_MAX];
    size_t count = 0;
    bool exact = true;

    if (blob->kind == BLOB_METHOD) {
        count = hotspot_compiled_functions(&java->vm, blob, pc, is_return, ids, &exact);
    } else {
        ids[0] = function_table_add(process->functions,
                                    &(struct runtime_function){blob->name, .module = "[java]"});
        count = *blob->name && ids[0];
    }

    struct java_site *site = arena_alloc(&java->arena, 1, sizeof(*site) + count * sizeof(*ids));

    if (!site)
        return NULL;
    *site = (struct java_site){
        .blob = *blob, .checked_at = process->now, .is_exact = exact, .count = count};
    memcpy(site->ids, ids, count * sizeof(*ids));
    site->is_partial =
        !is_return && blob->kind != BLOB_INTERPRETER &&
        frame_shape_partial(process->arch, process->memory, blob, pc, &site->partial);
    return site;
}

static const struct java_site *site_get(struct runtime_process *process, uint64_t pc,
                                        bool is_return) {
    struct hotspot *java = process->state;
    uint64_t key = pc << 1 | is_return;
    struct java_site *site = table_pointer(table_get(&java->sites, key));
    struct code_blob blob;

    if (site && process->now - site->checked_at < RECHECK_NS)
        return site;
    if (site && site->count && hotspot_blob_is_unchanged(&java->vm, &site->blob)) {
        site->checked_at = process->now;
        return site;
    }

    bool exists = hotspot_find_blob(&java->vm, pc - is_return, &blob);

    if (process->memory->gone)
        return site;
    if (site && exists && site->count && blob.address == site->blob.address &&
        blob.kind == site->blob.kind && blob.compile_id == site->blob.compile_id) {
        site->blob = blob;
        site->checked_at = process->now;
        return site;
    }
    table_remove(&java->sites, key, 0);
    site = exists ? site_new(process, &blob, pc, is_return) : NULL;
    return site && table_add(&java->sites, key, (uintptr_t)site) >= 0 ? site : NULL;
}

static const struct java_site *site_of(struct runtime_process *process,
                                       const struct native_frame *frame) {
    const struct java_site *site = site_get(process, frame->pc, frame->is_return);
    uint64_t pc;

    if (site && frame->is_return && frame->pc == site->blob.deoptimizer && frame->sp &&
        frame_read(&frame->state, frame->sp + (uint32_t)site->blob.original_pc, &pc))
        return site_get(process, pc, true) ?: site;
    return site;
}

/* The id of the method of an interpreter's frame; 0 if the frame has none yet. */
static uint64_t interpreted_function(struct runtime_process *process,
                                     const struct native_frame *frame) {
    struct hotspot *java = process->state;
    const struct arch_regs *arch = process->arch;
    uint64_t fp, words[3] = {0};

    if (!frame->sp || !frame_register(&frame->state, arch->fp, &fp) ||
        !frame_read(&frame->state, fp + (uint64_t)METHOD, &words[0]))
        return 0;
    /* The slot is brought up to date only for a call. */
    if (!frame->is_return)
        frame_register(&frame->state, BYTECODE_REGISTER(arch), &words[1]);
    frame_read(&frame->state, fp + (uint64_t)BYTECODE_POINTER(arch), &words[2]);

    uint64_t key = hash_bytes(process->functions->seed, words, sizeof(words));
    struct interpreted_site *site = table_pointer(table_get(&java->interpreted, key));

    if (site && process->now - site->checked_at < RECHECK_NS)
        return site->id;

    uint64_t id = hotspot_interpreted_function(&java->vm, words[0], words + 1);

    if (process->memory->gone)
        return site ? site->id : 0;
    if (!site) {
        site = arena_alloc(&java->arena, 1, sizeof(*site));
        if (!site || table_add(&java->interpreted, key, (uintptr_t)site) < 0)
            return id;
    }
    *site = (struct interpreted_site){id, process->now};
    return id;
}

static struct cfi_rule *rule_of(const struct arch_regs *arch, struct frame_shape shape) {
    static struct cfi_rule rule;

    rule.return_address = arch->return_address;
    rule.cfa = (struct cfi_location){.kind = LOCATION_REGISTER,
                                     .base = shape.from_fp ? arch->fp : arch->sp,
                                     .offset = shape.height};
    rule.count = 0;
    if (shape.fp_is_saved)
        rule_save_at(&rule, arch->fp, -16);
    if (shape.pc_is_saved)
        rule_save_at(&rule, arch->return_address, -8);
    return &rule;
}

/* Whether a frame of this shape would return to generated code that makes calls. */
static bool returns_to_java(struct runtime_process *process, const struct native_frame *frame,
                            struct frame_shape shape) {
    const struct arch_regs *arch = process->arch;
    uint64_t base, pc;

    if (!frame_register(&frame->state, shape.from_fp ? arch->fp : arch->sp, &base) ||
        !(shape.pc_is_saved ? frame_read(&frame->state, base + (uint64_t)shape.height - 8, &pc)
                            : frame_register(&frame->state, arch->return_address, &pc)))
        return false;

    const struct java_site *site = is_user_address(pc) ? site_get(process, pc, true) : NULL;

    return site && site->blob.kind != BLOB_FRAMELESS && pc > site->blob.frame_ready;
}

/* On arm64, whether the link register shows that a stub has made no frame. */
static bool is_leaf_routine(struct runtime_process *process, const struct native_frame *frame,
                            const struct java_site *site) {
    const struct arch_regs *arch = process->arch;
    uint64_t link = frame->state.registers[arch->return_address], saved = 0;

    if (frame->is_return || arch->return_address == arch->pc)
        return false;

    const struct java_site *caller = site_get(process, link, true);

    frame_read(&frame->state, frame->state.registers[arch->fp] + 8, &saved);
    return caller && caller->blob.address != site->blob.address && saved != link;
}

static const struct frame_shape by_frame_pointer = {
    .from_fp = true, .height = 16, .fp_is_saved = true, .pc_is_saved = true};

/* Stubs are written by hand. Most have a frame of a known size, or keep a frame pointer. */
static struct frame_shape stub_shape(struct runtime_process *process,
                                     const struct native_frame *frame,
                                     const struct java_site *site) {
    const struct hotspot *java = process->state;
    struct frame_shape fixed = frame_shape_whole(site->blob.frame_size);
    struct frame_shape none = frame_shape_none(process->arch);

    if (frame->pc == java->vm.call_stub_return)
        return by_frame_pointer;
    if (fixed.height && returns_to_java(process, frame, fixed))
        return fixed;
    if (is_leaf_routine(process, frame, site))
        return none;
    if (frame->is_return || returns_to_java(process, frame, by_frame_pointer))
        return by_frame_pointer;
    return returns_to_java(process, frame, none) ? none : by_frame_pointer;
}

static const struct cfi_rule *interpreter_rule(struct runtime_process *process,
                                               const struct native_frame *frame) {
    const struct arch_regs *arch = process->arch;
    bool is_built = frame->is_return || frame->state.registers[arch->fp] != frame->sp;
    struct cfi_rule *rule = rule_of(arch, by_frame_pointer);

    /* It grows its caller's frame to make room for its locals, so that has its own slot. */
    if (is_built)
        rule_save_at(rule, arch->sp, CALLER_SP - 16);
    return rule;
}

static const struct cfi_rule *hotspot_unwind(struct runtime_process *process,
                                             const struct native_frame *frame) {
    struct hotspot *java = process->state;

    if (java->arena.bytes > CACHE_BYTES_MAX)
        hotspot_clear(java);

    const struct java_site *site = site_of(process, frame);

    if (!site)
        return NULL;
    if (site->is_partial)
        return rule_of(process->arch, site->partial);
    switch (site->blob.kind) {
    case BLOB_INTERPRETER:
        return interpreter_rule(process, frame);
    case BLOB_METHOD:
        /* The intrinsics of method handles only jump. */
        return rule_of(process->arch, site->blob.frame_size
                                          ? frame_shape_whole(site->blob.frame_size)
                                          : frame_shape_none(process->arch));
    case BLOB_FRAMELESS:
        return frame->is_return ? NULL : rule_of(process->arch, frame_shape_none(process->arch));
    default:
        return rule_of(process->arch, stub_shape(process, frame, site));
    }
}

static bool hotspot_describe(struct runtime_process *process, struct runtime_sample *sample,
                             size_t index) {
    const struct native_frame *frame = &sample->frames[index];
    const struct java_site *site = frame->code == CODE_GENERATED ? site_of(process, frame) : NULL;

    if (!site) {
        sample->rejected |= frame->code == CODE_GENERATED;
        return false;
    }
    if (site->blob.kind == BLOB_INTERPRETER)
        runtime_sample_add(sample, interpreted_function(process, frame));
    if (sample->count)
        return true;
    for (size_t i = 0; i < site->count; i++)
        runtime_sample_add(sample, site->ids[i]);
    sample->approximate |= !site->is_exact;
    sample->rejected |= !site->count;
    return site->count;
}

const struct runtime hotspot_runtime = {
    .name = "Java",
    .marker = "JNI_CreateJavaVM",
    .library = "libjvm.so",
    .symbols = {HOTSPOT_SYMBOLS},
    .remedy =
        "From 17, start it with -XX:+PreserveFramePointer, and run 'jcmd PID Compiler.perfmap'.",
    .caveat = "In compiled code, the line and the inlined methods are those of the next place that "
              "the JVM has a record of. For finer records, start it with "
              "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints.",
    .interval_ms = 20,
    .rejections_ms = 20,
    .attach = hotspot_attach,
    .detach = hotspot_detach,
    .unwind = hotspot_unwind,
    .describe = hotspot_describe,
};
