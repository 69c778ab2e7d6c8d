/* libkperf-pmu: call stacks, and a resolver for addresses of your own. */
#ifndef KPERF_SYMBOL_H
#define KPERF_SYMBOL_H

/* No string is NULL. A kernel frame's addresses are 0 without the right 'addresses'. */
struct Symbol {
    unsigned long addr; /* at run time, in the first process where this place was seen */
    char *module;
    char *symbolName; /* demangled; "file+0xoffset" if it is in no function */
    char *mangleName;
    char *fileName; /* with RESOLVE_ELF_DWARF; else, or if it is not found, "UNKNOWN" */
    unsigned int lineNum;
    unsigned long offset;         /* from the start of the function */
    unsigned long codeMapEndAddr; /* the function's end, as linked */
    unsigned long codeMapAddr;    /* as linked: what addr2line takes */
    unsigned int firstLine;       /* of the function; 0 where lineNum is */
    char *mntPoint; /* what to put before `module` for a process in a container; else "" */
};

/* A row's stack belongs to its PmuData, and rows may share it. */
struct Stack {
    struct Symbol *symbol;
    struct Stack *next; /* the caller */
    struct Stack *prev;
};

struct AsmCode {
    unsigned long addr;
    char *code;
    char *fileName;
    unsigned int lineNum;
};

/* One instruction, and the function that it is in. */
struct StackAsm {
    char *funcName;
    unsigned long funcStartAddr;
    unsigned long functFileOffset;
    struct StackAsm *next;
    struct AsmCode *asmCode;
};

#ifdef __cplusplus
extern "C" {
#endif

/*
 * The resolver runs in the caller, with the caller's own rights, and needs no daemon. An int is 0
 * or a code, and a pointer is NULL on failure; Perrorno() has the code in both cases.
 */
void SymResolverInit(void);
/* Forgets everything, and frees the results of SymResolverMapAddr and StackToHash. */
void SymResolverDestroy(void);
/* The same for one process. */
void FreeModuleData(int pid);

/* Needs the addresses in /proc/kallsyms, which most hosts show only to root. */
int SymResolverRecordKernel(void);
/* Opens what the process has mapped, so that it can be named after it exits. Once is enough. */
int SymResolverRecordModule(int pid);
int SymResolverRecordModuleNoDwarf(int pid);
/* Adds what it has mapped since. */
int SymResolverIncrUpdateModule(int pid);
int SymResolverIncrUpdateModuleNoDwarf(int pid);
/* Adds a file whose first segment is mapped at `startAddr`. */
int SymResolverUpdateModule(int pid, const char *moduleName, unsigned long startAddr);
int SymResolverUpdateModuleNoDwarf(int pid, const char *moduleName, unsigned long startAddr);

struct Symbol *SymResolverMapAddr(int pid, unsigned long addr);
/* From the leaf, `stack[0]`. An address that is in no module has the module "UNKNOWN". */
struct Stack *StackToHash(int pid, unsigned long *stack, int nr);

/* An address as linked. */
struct Symbol *SymResolverMapCodeAddr(const char *moduleName, unsigned long startAddr);
/* For those results only. Takes NULL. */
void FreeSymbolPtr(struct Symbol *symbol);
/* In hexadecimal, for free(). */
int SymGetBuildId(const char *moduleName, char **buildId);

/* The instructions from `startAddr` up to `endAddr`, as linked. These two run objdump. */
struct StackAsm *SymResolverAsmCode(const char *moduleName, unsigned long startAddr,
                                    unsigned long endAddr);
/* A line for each, for free(). */
int GetAsmCodeByAddr(const char *moduleName, unsigned long startAddr, unsigned long endAddr,
                     char **asmCode);
/* Takes NULL. */
void FreeAsmStack(struct StackAsm *stack);

#ifdef __cplusplus
}
#endif

#endif
