/* libkperf-pmu: call stacks. They belong to their PmuData, and rows may share them. */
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
};

struct Stack {
    struct Symbol *symbol;
    struct Stack *next; /* the caller */
    struct Stack *prev;
};

#endif
