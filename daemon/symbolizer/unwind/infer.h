/* Rules for code that no table covers, from its instructions. For x86-64 and arm64. */
#pragma once

#include "daemon/symbolizer/elf/image.h"
#include "daemon/symbolizer/unwind/rule.h"

/*
 * The rule at the instruction at `address`: RULE_INFERRED, or for the code that starts a thread
 * RULE_OUTERMOST. False if the instructions do not tell.
 */
bool infer_rule(struct elf_image *image, struct file_source *source, uint64_t address,
                bool after_call, struct cfi_rule *rule);
/*
 * 1 if a call ends at `address`, 0 if none does, -1 if that is not known. `distance` is from there
 * to the callee, and 0 for an indirect call.
 */
int infer_call_before(struct elf_image *image, struct file_source *source, uint64_t address,
                      int32_t *distance);
