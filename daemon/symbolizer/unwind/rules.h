/*
 * The CFI of a file, from its tables or else from its code. libdw takes microseconds
 * to compute a row, so each is computed once and cached in a form that takes nanoseconds to apply.
 */
#pragma once

#include "daemon/symbolizer/elf/image.h"
#include "daemon/symbolizer/unwind/rule.h"
#include "lib/base/intern.h"

/* The rules of one image. All zeros is empty. */
struct cfi_rules {
    struct table by_offset;
    struct intern stored; /* rules and expressions */
    uint64_t generation;  /* of the guesses in `by_offset` */
};

void rules_deinit(struct cfi_rules *rules);
/* The rule at a file offset, which lasts as long as `rules`. NULL if it cannot be known. */
const struct cfi_rule *rules_find(struct cfi_rules *rules, struct elf_image *image,
                                  struct file_source *source, uint64_t offset, enum code_site site);
/* Whether the functions that make a frame also keep a frame pointer, from a few hundred of them. */
bool rules_keep_frame_pointers(struct cfi_rules *rules, struct elf_image *image,
                               struct file_source *source);
