/*
 * How the sampling engine gets symbols and unwound stacks. The engine parses no file that a target
 * maps: the worker links a resolver that asks the user's symbolizer, and tests link their own.
 *
 * A resolver serves one session. resolver_map, resolver_map_dump, dso_ref and dso_unref are called
 * by the thread that reads the rings and must be quick; the rest are called by one other thread,
 * and block for a bounded time. No failure is fatal: the frames stay raw, and the resolver adds a
 * warning that says why.
 */
#pragma once

#include "lib/base/arena.h"

#define STACK_DEPTH_MAX 4096
#define UNWIND_REGISTERS_MAX 34
#define RESOLVER_STRING_MAX 4096 /* longer ones are truncated */
/* Once a call has taken this much from its arena, it leaves the remaining queries unanswered. */
#define RESOLVER_ARENA_BYTES (32 * MIB)

struct resolver;

enum dso_kind {
    DSO_FILE,
    DSO_VDSO,
    DSO_JIT,     /* all the anonymous code of one process image; its offsets are addresses */
    DSO_KERNEL,  /* with the loadable modules; its offsets are addresses */
    DSO_RUNTIME, /* the functions of managed runtimes; its offsets are ids from resolver_unwind */
};

/* One version of one mapped file. Refcounted; the resolver embeds it in its own struct. */
struct dso {
    uint64_t id; /* shared only by DSOs of the same path and version of a file */
    enum dso_kind kind;
    const char *path;
    /* Incremented by the resolver when names that it gave for this JIT DSO have become wrong. */
    _Atomic uint32_t epoch;
    _Atomic bool has_dump; /* a jitdump, whose records have times and are often written late */
};

struct dso *dso_ref(struct dso *dso);
void dso_unref(struct dso *dso);

/* An executable mapping, from an MMAP2 record or from /proc/PID/maps. */
struct mapping_event {
    enum dso_kind kind;
    int32_t pid;
    int32_t tid;    /* the thread to go by if the leader has exited; or 0 */
    int32_t parent; /* whose root directory is tried if `pid` has exited; or 0 */
    uint64_t time;  /* when it was mapped, or listed */
    uint64_t start, end;
    uint32_t major, minor;
    uint64_t inode, inode_generation; /* the generation is 0 from maps */
    const char *path;
};

/*
 * A new reference to the DSO for a mapping. It takes an O_PATH fd at once, before the file can be
 * renamed; a file that cannot be found still gets a DSO. Each call for DSO_JIT makes a new one.
 * -EDQUOT if a new one does not fit the quota on stored bytes.
 */
MUST_CHECK int resolver_map(struct resolver *resolver, const struct mapping_event *event,
                            struct dso **dso);

/* A runtime maps its jit-PID.dump only to show where that is. It then names the code of `jit`. */
void resolver_map_dump(struct resolver *resolver, struct dso *jit,
                       const struct mapping_event *event);

struct function_name {
    const char *name;   /* demangled */
    const char *symbol; /* NULL if the same */
    const char *file;   /* or NULL */
    uint32_t line, first_line;
};

struct frame_query {
    struct dso *dso;
    uint64_t offset;
    bool return_address; /* name the instruction before it */
    uint64_t time;       /* of a sample there, since generated code changes; or 0 */

    /* Out. What is unknown is 0 or NULL. */
    const char *build_id;      /* hexadecimal */
    const char *kernel_module; /* "[ext4]"; or the module of a runtime's function */
    uint64_t file_address, symbol_start, symbol_size;
    const struct function_name *functions; /* innermost first; more than one only with lines */
    size_t function_count;
};

/* Fills in each query, with memory from `arena`. */
void resolver_name(struct resolver *resolver, struct frame_query *queries, size_t count, bool lines,
                   struct arena *arena);
/* Checks JIT maps for changes, and increments epochs. Cheap; call it with each sample block. */
void resolver_poll(struct resolver *resolver);

struct mapping {
    uint64_t start, end, offset;
    struct dso *dso;
};

/* Why a stack does not reach its outermost frame. */
enum stack_cut {
    CUT_UNKNOWN,
    CUT_COPY,             /* the copy of the stack ended */
    CUT_ABSENT_PAGE,      /* the same, but short of the size that was asked for */
    CUT_CHAIN_LIMIT,      /* the kernel's callchain reached perf_event_max_stack */
    CUT_DEPTH,            /* STACK_DEPTH_MAX */
    CUT_NO_RULE,          /* code without unwind tables keeps no frame pointer either */
    CUT_OTHER_STACK,      /* the caller runs on a stack that was not copied */
    CUT_NO_FRAME_POINTER, /* the kernel's callchain went astray */
    CUT_COUNT,
};

/* What became of the frames of a managed runtime, in one stack. */
enum runtime_outcome {
    RUNTIME_SEEN = 1 << 0,
    RUNTIME_APPROXIMATE = 1 << 1, /* some are not of the very instant of the sample */
    RUNTIME_REJECTED = 1 << 2,    /* some could not be confirmed, and have no name */
    RUNTIME_UNREAD = 1 << 3,      /* none could be looked for */
};

struct runtime_note {
    unsigned outcome;     /* 0 in a stack of no runtime, and then so is the rest */
    const char *name;     /* letters only */
    const char *text;     /* why it was not read; or else what is approximate */
    unsigned interval_ms; /* how soon its samples should be unwound */
    struct dso *dso;      /* of its functions; the resolver's own reference */
};

/* In place of an is_return: the address is the id of a runtime's function. */
#define IS_RUNTIME_FUNCTION 2

struct unwind_query {
    const struct mapping *mappings; /* sorted; queries with equal pointers have equal mappings */
    size_t mapping_count;
    const uint64_t *registers; /* as sampled with unwind_register_mask(), for the native ABI */
    const uint8_t *stack;      /* copied from the stack pointer up */
    size_t stack_size;
    const uint64_t *chain; /* the kernel's user callchain, used where the copy ends */
    size_t chain_length;
    uint64_t image;   /* stands for one process from one exec to the next; 0 if it is not known */
    int32_t pid, tid; /* in the daemon's namespace */
    uint64_t time;

    /* Out. At least the sampled instruction. */
    const uint64_t *addresses; /* leaf first */
    const uint8_t *is_return;  /* by address: 0 for the leaf, and where a signal interrupted */
    size_t depth;
    bool complete;      /* it reached the outermost frame */
    enum stack_cut cut; /* if not, why */
    uint64_t stack_end; /* that frame's stack pointer, above which nothing was read; or 0 */
    struct runtime_note runtime;
};

/* For perf_event_attr.sample_regs_user; 0 where this architecture cannot be unwound. */
uint64_t unwind_register_mask(void);
void resolver_unwind(struct resolver *resolver, struct unwind_query *queries, size_t count,
                     struct arena *arena);

/* Whether all the code of a DSO keeps frame pointers, as far as its unwind tables show. */
bool resolver_has_frame_pointers(struct resolver *resolver, struct dso *dso);
