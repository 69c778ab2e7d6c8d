/* A function's samples by source line and by instruction. */
#pragma once

#include "client/binutils/binutils.h"
#include "client/kperfctl/formats/report.h"

/* Samples in the function's own code, and in other functions that it called from there. */
struct code_cost {
    struct sample_sum self, callees;
};

/* The samples of one frame. A stack counts once, for its innermost call of the function. */
struct sampled_site {
    uint64_t address; /* 0 if it is hidden */
    struct source_line source;
    enum {
        SITE_RUNNING,
        SITE_IN_CALL,
        SITE_IN_KERNEL
    } state;
    struct sample_sum amount;
};

struct code_row {
    uint64_t address;          /* 0 for a source line */
    struct source_line source; /* in the function itself, where inlined code is at its call */
    const char *inlined;       /* the function that an instruction was inlined from; or NULL */
    const char *text;          /* NULL if the binary or the source is not at hand */
    struct code_cost cost;
};

typedef ARRAY(struct code_row) code_row_list;

/* Of one function, in one series. Strings belong to the profile or to the annotator. */
struct annotation {
    const struct profile_series *series;
    const struct frame *frame; /* any of the function's */
    struct code_cost cost;
    ARRAY(struct sampled_site) sites;
    code_row_list lines, instructions;
};

/* Set the first three, and `warnings` to WARNINGS_INIT. */
struct annotator {
    const struct profile *profile;
    const char *binary, *source_dir; /* as the flags give them; or NULL */
    struct warnings warnings;
    struct arena arena;
    ARRAY(struct annotation) annotations; /* hottest first */
};

void annotator_deinit(struct annotator *annotator);
/* Finds the sites of every function with this name; with NULL, of the hottest function. */
MUST_CHECK int annotator_find(struct annotator *annotator, const char *name, struct error *error);
/* Makes the lines and instructions. What is missing, or not what was recorded, is a warning. */
MUST_CHECK int annotator_read_code(struct annotator *annotator, struct annotation *annotation);

/* `limit` is how many of the hottest rows of a long listing to show; 0 for the default. */
MUST_CHECK int annotations_print(const struct annotator *annotator, size_t limit,
                                 struct output *out);
/* The member "functions". */
void annotations_json(const struct annotator *annotator, struct output *out);

static inline struct sample_sum code_cost_total(struct code_cost cost) {
    sample_sum_add(&cost.self, cost.callees);
    return cost.self;
}
