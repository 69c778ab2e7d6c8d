/* Instructions, from objdump, which knows this machine's instruction set wherever it is installed.
 */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/file.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define OUTPUT_MAX (256 * MIB)
#define FILE_OFFSET "> (File Offset: "

/* The first instruction, and the memory of them all. */
struct instruction_list {
    struct StackAsm first;
    struct arena arena;
};

static int spawn_objdump(const char *path, unsigned long start, unsigned long end, int output,
                         pid_t *pid) {
    char from[48], to[48];
    char *command[] = {"objdump", "-dlCF", "--no-show-raw-insn", from,
                       to,        "--",    (char *)path,         NULL};
    posix_spawn_file_actions_t actions;

    snprintf(from, sizeof(from), "--start-address=%#lx", start);
    snprintf(to, sizeof(to), "--stop-address=%#lx", end);
    posix_spawn_file_actions_init(&actions);

    /* With no environment, it writes English. */
    int r = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ?:
            posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) ?:
            posix_spawnp(pid, command[0], &actions, NULL, command, (char *[]){NULL});

    posix_spawn_file_actions_destroy(&actions);
    return -r;
}

static int run_objdump(const char *path, unsigned long start, unsigned long end,
                       struct buffer *text) {
    struct stat status;
    int ends[2];
    pid_t pid;

    if (!path || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(LIBSYM_ERR_FILE_INVALID, "'%s' is not a regular file.", path ?: "");
    if (start >= end)
        return fail(LIBSYM_ERR_START_SMALLER_END, "The start, %#lx, is not before the end, %#lx.",
                    start, end);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_client(NULL, negative_errno(), UNKNOWN_ERROR);

    int r = spawn_objdump(path, start, end, ends[1], &pid);
    bool started = r == 0;

    close(ends[1]);
    r = r ?: file_read_all(ends[0], OUTPUT_MAX, text);
    close(ends[0]);
    if (started)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return r < 0 ? fail(LIBSYM_ERR_CMD_OPERATE_FAILED,
                        "Cannot run objdump, which is in the package binutils: %s.", strerror(-r))
                 : 0;
}

/* "0000000000001139 <main+0x4> (File Offset: 0x1139):" */
static bool parse_function(char *line, struct StackAsm *function, struct arena *arena) {
    char *name_end = strstr(line, FILE_OFFSET), *name;
    unsigned long address = strtoul(line, &name, 16), inside = 0;

    if (*line == ' ' || !name_end || strncmp(name, " <", 2) != 0)
        return false;
    *name_end = 0;

    char *plus = strrchr(name, '+');
    if (plus && strncmp(plus, "+0x", 3) == 0) {
        inside = strtoul(plus + 1, NULL, 16);
        *plus = 0;
    }
    function->funcName = arena_strdup(arena, name + 2);
    function->funcStartAddr = address - inside;
    function->functFileOffset = strtoul(name_end + strlen(FILE_OFFSET), NULL, 16) - inside;
    return true;
}

/* "/src/main.c:3 (discriminator 1)" */
static void parse_source(char *line, struct AsmCode *code, struct arena *arena) {
    const char *colon = strrchr(line, ':');

    if (*line == ' ' || !colon || !strspn(colon + 1, "0123456789"))
        return;
    code->fileName = arena_copy(arena, line, (size_t)(colon - line));
    code->lineNum = (unsigned)strtoul(colon + 1, NULL, 10);
}

/* "    1139:\tpush   %rbp" */
static bool parse_instruction(char *line, struct AsmCode *code, struct arena *arena) {
    char *rest;
    unsigned long address = strtoul(line, &rest, 16);

    if (rest == line || strncmp(rest, ":\t", 2) != 0)
        return false;
    code->addr = address;
    code->code = arena_strdup(arena, rest + 2);
    return true;
}

static int parse_listing(char *text, struct instruction_list *list) {
    struct arena *arena = &list->arena;
    char *unknown = arena_strdup(arena, "UNKNOWN");
    struct StackAsm function = {.funcName = unknown}, *last = NULL;
    struct AsmCode code = {.fileName = unknown};

    for (char *line; (line = strsep(&text, "\n"));) {
        if (!parse_instruction(line, &code, arena)) {
            if (parse_function(line, &function, arena))
                code = (struct AsmCode){.fileName = unknown};
            else
                parse_source(line, &code, arena);
            continue;
        }

        struct StackAsm *node = last ? arena_alloc(arena, 1, sizeof(*node)) : &list->first;

        function.asmCode = (struct AsmCode *)(void *)arena_copy(arena, &code, sizeof(code));
        if (!node || !function.asmCode || !function.funcName || !code.code || !code.fileName)
            return fail_memory();
        *node = function;
        if (last)
            last->next = node;
        last = node;
    }
    return last ? 0
                : fail(LIBSYM_ERR_ASM_RESOLVE_FAILED, "objdump finds no instructions there. Give "
                                                      "addresses as linked, such as codeMapAddr.");
}

void FreeAsmStack(struct StackAsm *stack) {
    if (stack)
        arena_deinit(&((struct instruction_list *)stack)->arena);
    free(stack);
}

DEFINE_CLEANUP(struct StackAsm, FreeAsmStack)

struct StackAsm *SymResolverAsmCode(const char *moduleName, unsigned long startAddr,
                                    unsigned long endAddr) {
    struct instruction_list *list = calloc(1, sizeof(*list));
    CLEANUP(FreeAsmStackp) struct StackAsm *first = (struct StackAsm *)list;
    CLEANUP(buffer_deinit) struct buffer text = {0};

    status_clear();
    if (!list)
        fail_memory();
    else if (run_objdump(moduleName, startAddr, endAddr, &text) == 0 &&
             parse_listing((char *)text.data, list) == 0)
        return TAKE_PTR(first);
    return NULL;
}

int GetAsmCodeByAddr(const char *moduleName, unsigned long startAddr, unsigned long endAddr,
                     char **asmCode) {
    CLEANUP(FreeAsmStackp)
    struct StackAsm *first = SymResolverAsmCode(moduleName, startAddr, endAddr);
    CLEANUP(buffer_deinit) struct buffer text = {0};

    for (const struct StackAsm *at = first; at; at = at->next)
        buffer_printf(&text, "%lx:\t%s\n", at->asmCode->addr, at->asmCode->code);
    if (!asmCode)
        fail(LIBPERF_ERR_NULL_POINTER, "GetAsmCodeByAddr needs somewhere to put the text.");
    else if (first && !buffer_cstring(&text))
        fail_memory();
    else if (first)
        *asmCode = (char *)TAKE_PTR(text.data);
    return Perrorno();
}
