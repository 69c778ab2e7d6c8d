/* Rules for Go code, from the frame sizes in its own table. */
#pragma once

#include "daemon/symbolizer/elf/image.h"
#include "daemon/symbolizer/unwind/rule.h"

/* -ENOENT if the table does not cover `address`; -EINVAL if no rule can be given there. */
MUST_CHECK int go_rule(const struct go_table *table, const struct arch_regs *arch, uint64_t address,
                       enum code_site site, struct cfi_rule *rule);
