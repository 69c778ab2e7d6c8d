/* The warnings about cut stacks and unnamed frames, each with the remedy for its main cause. */
#include "daemon/worker/record/sampling.h"
#include "lib/record/sampling_plan.h"

#include <inttypes.h>
#include <stdio.h>

/* No warning about a percentage is given for fewer samples. */
#define SHARE_SAMPLES_MIN 20
#define WHOLE_PERCENT_LOW 80
#define NAMED_PERCENT_LOW 70

#define KEEP_FRAME_POINTERS "Build the program and its libraries with -fno-omit-frame-pointer."

static void explain_depth(const struct sampling_options *options, enum stack_cut cut,
                          struct buffer *text) {
    bool dwarf = options->call_graph == KPERF_CALL_GRAPH_DWARF;
    bool can_copy_more = dwarf ? options->stack_bytes < STACK_BYTES_MAX : unwind_register_mask();

    if (dwarf)
        buffer_printf(text, "are deeper than the %" PRIu32 " bytes that were copied",
                      options->stack_bytes);
    if (cut == CUT_CHAIN_LIMIT)
        buffer_printf(text, "%s the %zu frames of kernel.perf_event_max_stack",
                      dwarf ? ", and than" : "are deeper than", kernel_max_stack());
    if (can_copy_more)
        buffer_printf(text, ". Use --call-graph dwarf,%d.", STACK_BYTES_MAX);
    else if (cut == CUT_CHAIN_LIMIT)
        buffer_text(text, ". Have the administrator raise that sysctl.");
    else
        buffer_text(text, ", which is the kernel's limit. " KEEP_FRAME_POINTERS);
}

static void explain_no_rule(const struct stack_fault *fault, struct buffer *text) {
    if (fault->kind == KPERF_FRAME_JIT)
        buffer_text(text,
                    "end in generated code that keeps no frame pointer. Have the runtime keep "
                    "it, as Java does with -XX:+PreserveFramePointer.");
    else
        buffer_printf(text,
                      "end in code of %s that has neither unwind tables nor frame pointers. Build "
                      "it with -fasynchronous-unwind-tables, or give assembly its .cfi directives.",
                      fault->module);
}

static void explain_cut(const struct sampling_options *options, const struct stack_fault *fault,
                        struct buffer *text) {
    buffer_text(text, "Most of the others ");
    switch (fault->cause) {
    case CUT_COPY:
    case CUT_CHAIN_LIMIT:
        explain_depth(options, (enum stack_cut)fault->cause, text);
        break;
    case CUT_ABSENT_PAGE:
        buffer_text(text, "cross a page of the stack that is not in memory, such as an unused "
                          "buffer, where the kernel stops copying. " KEEP_FRAME_POINTERS);
        break;
    case CUT_DEPTH:
        buffer_printf(text,
                      "are deeper than the %d frames that a stack can have. Their innermost frames "
                      "are right; only less recursion would show the rest.",
                      STACK_DEPTH_MAX);
        break;
    case CUT_NO_RULE:
        explain_no_rule(fault, text);
        break;
    case CUT_OTHER_STACK:
        buffer_text(text, "go on in another stack, a goroutine's or the one that a signal "
                          "interrupted, which only frame pointers lead to. Build the C code with "
                          "-fno-omit-frame-pointer; for cgo, set that in CGO_CFLAGS. On arm64 the "
                          "kernel follows them only to a higher address, so that may not help.");
        break;
    case CUT_NO_FRAME_POINTER:
        buffer_printf(text, "end in code that keeps no frame pointer. %s",
                      unwind_register_mask() ? "Use --call-graph dwarf." : KEEP_FRAME_POINTERS);
        break;
    default:
        buffer_text(text, "could not be unwound. If no other warning says why, the program is "
                          "32-bit, and needs --call-graph fp, or its unwind tables are wrong.");
    }
}

static bool is_packaged(const char *path) {
    static const char *const folders[] = {"/usr/", "/lib", "/bin/", "/sbin/"};

    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (strncmp(path, folders[i], strlen(folders[i])) == 0)
            return strncmp(path, "/usr/local/", strlen("/usr/local/")) != 0;
    return false;
}

static void explain_unnamed(const struct sampling_options *options, const struct stack_fault *fault,
                            struct buffer *text) {
    buffer_text(text, "The largest share of the others is in ");
    if (fault->kind == KPERF_FRAME_JIT)
        buffer_text(text, "generated code. Have the runtime write its perf map, as Node does with "
                          "--perf-basic-prof and .NET with DOTNET_PerfMapEnabled=3.");
    else if (fault->kind == KPERF_FRAME_KERNEL)
        buffer_text(text, options->kernel ? "kernel code that /proc/kallsyms does not name."
                                          : "the kernel, whose names need the right 'kernel'.");
    else if (fault->kind == KPERF_FRAME_RUNTIME)
        buffer_text(
            text, "a runtime's functions, whose names were lost with the process that finds them.");
    else if (fault->kind != KPERF_FRAME_USER)
        buffer_text(text, "no mapping that is known, as when a process exits before its maps can "
                          "be read.");
    else if (fault->module[0] != '/')
        buffer_printf(text, "%s, to whose inner functions the kernel gives no symbols.",
                      fault->module);
    else
        buffer_printf(text, "%s. If no other warning says why, it is stripped: %s.", fault->module,
                      is_packaged(fault->module) ? "install its debug package (-dbgsym, -dbg or "
                                                   "-debuginfo), or use --debug-dir or --debuginfod"
                                                 : "profile a build that keeps its symbols");
}

static void warn_of_runtime(struct warnings *warnings, const struct runtime_tally *tally) {
    char code[WARNING_CODE_MAX];

    snprintf(code, sizeof(code), "approximate%s", tally->name);
    if (tally->approximate || tally->rejected)
        warnings_add(warnings, code,
                     "Of %" PRIu64 " samples in %s, %" PRIu64
                     " have approximate frames, and %" PRIu64 " have frames that were rejected. %s",
                     tally->seen - tally->unread, tally->name, tally->approximate, tally->rejected,
                     tally->caveat);
    else
        warnings_remove(warnings, code);
    snprintf(code, sizeof(code), "unread%s", tally->name);
    if (tally->unread)
        warnings_add(warnings, code,
                     "%" PRIu64 " of %" PRIu64 " samples in %s lack its functions. %s",
                     tally->unread, tally->seen, tally->name, tally->why_unread);
    else
        warnings_remove(warnings, code);
}

/* The causes are not saved, so after a restart the saved warning stands until new ones are seen. */
void sampling_warn_of_stacks(struct sampling *sampling, const struct kperf_summary *totals) {
    struct warnings *warnings = &sampling->ctx->warnings;
    uint64_t whole = totals->whole_stacks * 100 / MAX(totals->stacks, 1);
    uint64_t named = totals->named_frames * 100 / MAX(totals->frames, 1);
    struct stack_fault cut = stack_faults_worst(&sampling->faults, 0, CUT_COUNT - 1);
    struct stack_fault unnamed =
        stack_faults_worst(&sampling->faults, FAULT_UNNAMED, FAULT_UNNAMED);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    uint64_t in_runtimes = 0;

    for (size_t i = 0; i < RUNTIMES_MAX; i++) {
        struct runtime_tally tally = stack_faults_runtime(&sampling->faults, i);

        if (tally.seen)
            warn_of_runtime(warnings, &tally);
        in_runtimes += tally.seen - tally.unread;
    }
    if (totals->stacks < SHARE_SAMPLES_MIN || whole >= WHOLE_PERCENT_LOW) {
        warnings_remove(warnings, "cutStacks");
    } else if (cut.count) {
        explain_cut(&sampling->options, &cut, &text);
        warnings_add(warnings, "cutStacks", "Only %" PRIu64 "%% of the stacks are whole. %s", whole,
                     buffer_cstring(&text) ?: "");
    }
    buffer_clear(&text);

    /* Generated code is the user's own, however many of the runtime's named frames surround it. */
    bool lacks_map = unnamed.kind == KPERF_FRAME_JIT && 2 * unnamed.count > totals->samples;

    /* Reports leave out the frames of an interpreter, so it does not matter that it is stripped. */
    if (totals->samples < SHARE_SAMPLES_MIN || !totals->frames ||
        (named >= NAMED_PERCENT_LOW && !lacks_map) ||
        (unnamed.kind == KPERF_FRAME_USER && 2 * in_runtimes > totals->samples)) {
        warnings_remove(warnings, "unnamedFrames");
    } else if (unnamed.count) {
        explain_unnamed(&sampling->options, &unnamed, &text);
        warnings_add(warnings, "unnamedFrames", "Only %" PRIu64 "%% of the frames have names. %s",
                     named, buffer_cstring(&text) ?: "");
    }
}
