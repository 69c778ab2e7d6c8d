/* CPython's code objects, from 3.9 on: where their bytecode is, their names and their lines. */
#pragma once

#include "daemon/symbolizer/runtime/runtime.h"

/* Offsets in an ordinary 64-bit build. What a version lacks or does not need is 0. */
struct cpython_layout {
    uint64_t code_file, code_name, code_first_line, code_lines;
    uint64_t code_bytecode; /* before 3.11, of a pointer to a bytes object */
    uint64_t ascii_text, wide_text;
    uint64_t interpreters, interpreter_next, thread_frame;
    uint64_t frame_caller, frame_code, frame_position, frame_owner;
};

/* What tells a code object from another that was made at its address. */
struct code_identity {
    uint64_t bytecode, size;
    uint64_t file, name, lines;
    uint64_t name_hash; /* as the name, too, may be made at the address of the last one */
    int64_t first_line;
};

struct python_code {
    uint64_t address;
    uint64_t serial; /* never reused within one `python_codes` */
    struct code_identity identity;
    uint64_t checked_at;
    bool is_shim; /* of the interpreter's own making */
    const char *name, *file;
    struct cursor lines;
};

struct python_codes {
    unsigned minor;
    struct cpython_layout layout;
    uint64_t type;            /* &PyCode_Type */
    struct table by_address;  /* of the object */
    struct table by_cell;     /* of its bytecode, from 3.11 */
    struct table trampolines; /* a serial, to the return address in its trampoline */
    struct table ids;         /* a serial and an offset, to the id of its function */
    struct arena arena;
    uint64_t serial;
};

/* Forgets every code object. */
void python_codes_clear(struct python_codes *codes);
/* The code object at `address`, or NULL. */
const struct python_code *python_code_get(struct python_codes *codes,
                                          struct runtime_process *process, uint64_t address);
/* From 3.11: the one whose bytecode `pointer` is in, among those that are known; or NULL. */
const struct python_code *python_code_holding(struct python_codes *codes,
                                              struct runtime_process *process, uint64_t pointer);
/* The same, by a search of the memory before `pointer`. */
const struct python_code *python_code_search(struct python_codes *codes,
                                             struct runtime_process *process, uint64_t pointer);
/* From 3.12: whether `address` is in the trampoline that -X perf made for it. */
bool python_code_has_trampoline(struct python_codes *codes, struct runtime_process *process,
                                const struct python_code *code, uint64_t address);
/* The id of its function, with the line of the instruction at that address; or 0. */
uint64_t python_code_function(struct python_codes *codes, struct runtime_process *process,
                              const struct python_code *code, uint64_t instruction);

/* A pointer to the next instruction may be just past the last. */
static inline bool python_code_holds(const struct python_code *code, uint64_t pointer) {
    return pointer - code->identity.bytecode <= code->identity.size;
}
