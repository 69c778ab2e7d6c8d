/*
 * What HotSpot's memory says of its code cache and methods. The layouts come from the tables that
 * libjvm.so exports for debuggers, vmStructs.
 */
#pragma once

#include "daemon/symbolizer/runtime/runtime.h"

#define HOTSPOT_FIELDS_MAX 64
#define HOTSPOT_SYMBOLS                                                                           \
    "gHotSpotVMStructs", "gHotSpotVMStructEntryArrayStride",                                      \
        "gHotSpotVMStructEntryTypeNameOffset", "gHotSpotVMStructEntryFieldNameOffset",            \
        "gHotSpotVMStructEntryOffsetOffset", "gHotSpotVMStructEntryAddressOffset",                \
        "gHotSpotVMTypes", "gHotSpotVMTypeEntryArrayStride", "gHotSpotVMTypeEntryTypeNameOffset", \
        "gHotSpotVMTypeEntrySizeOffset"

struct hotspot_vm {
    struct target_memory *memory;
    struct function_table *functions;
    uint64_t fields[HOTSPOT_FIELDS_MAX]; /* offsets, sizes, and the addresses of static ones */
    int version;
    uint64_t call_stub_return; /* where Java returns to the native code that called it */
};

enum blob_kind {
    BLOB_NONE,
    BLOB_INTERPRETER,
    BLOB_METHOD, /* compiled, or the wrapper of a native one */
    BLOB_FRAMELESS,
    BLOB_STUB,
};

/* One piece of generated code. */
struct code_blob {
    enum blob_kind kind;
    uint64_t address;
    uint64_t code;        /* its first instruction */
    uint64_t frame_ready; /* the end of its prologue; 0 if that is not known */
    int32_t frame_size;   /* in bytes, with the return address; 0 if it is not fixed */
    int32_t compile_id;
    uint64_t heap_block[2]; /* the header before it */
    uint64_t deoptimizer;   /* a frame that returns here keeps its own pc at `sp + original_pc` */
    int32_t original_pc;
    char name[48];
};

/* -EOPNOTSUPP, with the process's `version`, if the tables lack what is needed. */
MUST_CHECK int hotspot_vm_init(struct hotspot_vm *vm, struct runtime_process *process);
/* False if no blob holds `pc`. */
bool hotspot_find_blob(const struct hotspot_vm *vm, uint64_t pc, struct code_blob *blob);
/* True if one small read shows that a blob is still there; else it has to be found again. */
bool hotspot_blob_is_unchanged(const struct hotspot_vm *vm, const struct code_blob *blob);
/*
 * The ids of the method at a pc and of those that it is inlined in, innermost first. Returns their
 * number. `exact` says whether the compiler kept a record for that very pc.
 */
size_t hotspot_compiled_functions(const struct hotspot_vm *vm, const struct code_blob *blob,
                                  uint64_t pc, bool is_return,
                                  uint64_t ids[static INLINE_DEPTH_MAX], bool *exact);
/* The id of a Method, with the line of whichever of two pointers is in its bytecode; or 0. */
uint64_t hotspot_interpreted_function(const struct hotspot_vm *vm, uint64_t method,
                                      const uint64_t pointers[static 2]);
