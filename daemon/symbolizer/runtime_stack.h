/* Unwinds one sample, and puts the functions of a managed runtime among its native frames. */
#pragma once

#include "daemon/symbolizer/request.h"
#include "daemon/symbolizer/unwind/unwind.h"

/* Set the first four members, and the rest to zeros. */
struct runtime_stack {
    struct symbolizer *symbolizer;
    uint64_t query; /* its index in the request */
    uint64_t image;
    int32_t tid;

    const struct unwind_input *input;
    struct request_dso *dso; /* the runtime's file, once it is known */
    struct tracked_process *tracked;
    int error;   /* of entering that */
    bool sought; /* among the mappings */
    size_t visited;
};

/* As unwind. The owners of the code are request_dsos. The note's texts last until the next call. */
struct runtime_note runtime_stack_unwind(struct runtime_stack *stack, struct unwind_input *input,
                                         struct unwind_result *out);
