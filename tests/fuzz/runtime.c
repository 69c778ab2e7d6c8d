/*
 * The memory of a process that runs Python or Java. The input is that memory, and begins with a
 * struct scene, which says where the runtime's symbols are and what the sample is.
 */
#include "daemon/symbolizer/runtime/processes.h"
#include "lib/base/clock.h"
#include "tests/fuzz/fuzz.h"

#include <elf.h>
#include <sys/mman.h>

#define BASE UINT64_C(0x100000)
#define FRAMES 4
#define FRAME_BYTES 128
#define SYMBOL_BYTES 0x100

struct scene {
    uint8_t is_java, is_arm64;
    uint8_t codes[FRAMES];
    uint16_t spoilt; /* where the memory changes */
    uint16_t symbols[RUNTIME_SYMBOLS_MAX];
    uint16_t pcs[FRAMES];
    uint64_t registers[ARCH_REGS_MAX];
    uint8_t stack[FRAMES * FRAME_BYTES];
};

static int memory_fd;

static int open_memory(void *context) {
    return dup(memory_fd);
}

static void check_function(const struct runtime_function *function) {
    REQUIRE(function && *function->name && strlen(function->name) < FUNCTION_TEXT_MAX);
    REQUIRE(strlen(function->module) < FUNCTION_TEXT_MAX);
    REQUIRE(!function->file || strlen(function->file) < FUNCTION_TEXT_MAX);
}

static void sample_scene(struct tracked_process *tracked, const struct scene *scene) {
    static struct runtime_sample sample;
    struct runtime_process *process = &tracked->process;
    struct native_frame frames[FRAMES];

    for (size_t i = 0; i < FRAMES; i++) {
        struct native_frame *frame = &frames[i];

        *frame = (struct native_frame){
            .code = scene->codes[i] & 1 ? CODE_GENERATED : CODE_RUNTIME,
            .pc = BASE + scene->pcs[i],
            .is_return = i,
            .state = {.known = scene->codes[i] & 2 ? 0 : UINT64_MAX,
                      .stack = scene->stack,
                      .stack_start = BASE + offsetof(struct scene, stack),
                      .stack_size = sizeof(scene->stack)},
        };
        frame->sp = i && scene->codes[i] & 4 ? 0 : frame->state.stack_start + i * FRAME_BYTES;
        memcpy(frame->state.registers, scene->registers, sizeof(scene->registers));
        frame->state.registers[process->arch->sp] = frame->sp;

        const struct cfi_rule *rule = frame->code == CODE_GENERATED && frame->sp
                                          ? tracked->runtime->unwind(process, frame)
                                          : NULL;

        REQUIRE(!rule || (rule->count <= 3 && rule->cfa.base < process->arch->register_count));
    }
    sample.frames = frames;
    sample.depth = FRAMES;
    sample.carry = 0;
    for (size_t i = 0; i < FRAMES; i++) {
        sample.count = 0;
        tracked->runtime->describe(process, &sample, i);
        for (size_t j = 0; j < sample.count; j++)
            check_function(function_table_find(process->functions, sample.ids[j]));
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    memory_fd = memfd_create("memory", 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct runtime_processes all;
    struct scene scene;

    if (size < sizeof(scene))
        return 0;
    memcpy(&scene, data, sizeof(scene));
    /* A read past the end is as one from a process that has exited. */
    REQUIRE(ftruncate(memory_fd, 0) == 0 && ftruncate(memory_fd, 1024 * BASE) == 0);
    REQUIRE(pwrite(memory_fd, data, size, BASE) == (ssize_t)size);

    struct runtime_file file = {.runtime = scene.is_java & 1 ? &hotspot_runtime : &cpython_runtime};

    for (size_t i = 0; i < RUNTIME_SYMBOLS_MAX; i++)
        file.symbols[i] = (struct runtime_symbol){scene.symbols[i], SYMBOL_BYTES};

    struct tracked_process *tracked = runtime_processes_add(&all, 1, &file, BASE, 0);

    tracked->process.arch = arch_regs_for(scene.is_arm64 & 1 ? EM_AARCH64 : EM_X86_64);
    /* Later samples find what is cached, then find it due for a check, and then find it spoilt. */
    for (uint64_t round = 0; round < 4; round++) {
        runtime_processes_begin(&all);
        all.now = NS_PER_S + round / 2 * round * 200 * NS_PER_MS;
        if (round == 3)
            REQUIRE(pwrite(memory_fd, data, MIN(size, 64), (off_t)(BASE + scene.spoilt)) >= 0);
        if (runtime_processes_enter(&all, tracked, open_memory, NULL) == 0)
            sample_scene(tracked, &scene);
    }
    runtime_processes_deinit(&all);
    return 0;
}
