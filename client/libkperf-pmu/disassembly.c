/* Instructions, as libkperf lists them. */
#include "client/binutils/binutils.h"
#include "client/libkperf-pmu/internal.h"

#include <sys/stat.h>

/* The first instruction, and the memory of them all. */
struct asm_stack {
    struct StackAsm first;
    struct arena arena;
};

static int disassemble(const char *path, unsigned long start, unsigned long end,
                       struct arena *arena, instruction_list *found) {
    struct stat status;

    if (!path || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(LIBSYM_ERR_FILE_INVALID, "'%s' is not a regular file.", path ?: "");
    if (start >= end)
        return fail(LIBSYM_ERR_START_SMALLER_END, "The start, %#lx, is not before the end, %#lx.",
                    start, end);

    int r = binutils_disassemble(path, start, end, arena, found);

    return r < 0 ? fail(LIBSYM_ERR_CMD_OPERATE_FAILED,
                        "Cannot run objdump, which is in the package binutils: %s.", strerror(-r))
                 : 0;
}

static int link_instructions(const instruction_list *found, struct asm_stack *list) {
    struct arena *arena = &list->arena;
    char *unknown = arena_strdup(arena, "UNKNOWN");
    struct StackAsm *last = NULL;

    ARRAY_FOREACH (each, found) {
        struct StackAsm *node = last ? arena_alloc(arena, 1, sizeof(*node)) : &list->first;
        struct AsmCode *code = arena_alloc(arena, 1, sizeof(*code));

        if (!node || !code || !unknown)
            return fail_memory();
        *code = (struct AsmCode){.addr = each->address,
                                 .code = (char *)each->text,
                                 .fileName = (char *)each->source.file ?: unknown,
                                 .lineNum = each->source.line};
        *node = (struct StackAsm){.funcName = (char *)each->symbol ?: unknown,
                                  .funcStartAddr = each->symbol_start,
                                  .functFileOffset = each->symbol_offset,
                                  .asmCode = code};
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
        arena_deinit(&((struct asm_stack *)stack)->arena);
    free(stack);
}

DEFINE_CLEANUP(struct StackAsm, FreeAsmStack)

struct StackAsm *SymResolverAsmCode(const char *moduleName, unsigned long startAddr,
                                    unsigned long endAddr) {
    struct asm_stack *list = calloc(1, sizeof(*list));
    CLEANUP(FreeAsmStackp) struct StackAsm *first = (struct StackAsm *)list;
    CLEANUP(array_cleanup) instruction_list found = {0};

    status_clear();
    if (!list)
        fail_memory();
    else if (disassemble(moduleName, startAddr, endAddr, &list->arena, &found) == 0 &&
             link_instructions(&found, list) == 0)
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
