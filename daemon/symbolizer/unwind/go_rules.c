#include "daemon/symbolizer/unwind/go_rules.h"

static bool is_runtime(const struct go_function *function, const char *name) {
    return strncmp(function->name, "runtime.", strlen("runtime.")) == 0 &&
           strcmp(function->name + strlen("runtime."), name) == 0;
}

/* On x86-64 a frame ends with the saved rbp. Elsewhere the return address is at its bottom. */
static void rule_for_frame(const struct arch_regs *arch, int32_t size, struct cfi_rule *rule) {
    bool pushes = arch->return_address == arch->pc;

    rule_init(rule, arch, RULE_CALL, arch->sp, pushes ? size + 8 : size);
    if (pushes || size)
        rule_save_at(rule, arch->return_address, pushes ? -8 : -size);
    if (!size || arch->elf_machine == EM_RISCV)
        return;
    rule->has_frame_record = true;
    rule->record = pushes ? -16 : -size - 8;
    rule_save_at(rule, arch->fp, rule->record);
}

int go_rule(const struct go_table *table, const struct arch_regs *arch, uint64_t address,
            enum code_site site, struct cfi_rule *rule) {
    bool pushes = arch->return_address == arch->pc;
    struct go_function function;

    /* For a callback from C, the runtime makes up a return to the very start of this one. */
    if (site == SITE_RETURN && go_table_find(table, address + 1, &function) &&
        function.start == address + 1 && is_runtime(&function, "systemstack_switch")) {
        rule_for_frame(arch, 0, rule);
        rule->is_planted = true;
        return 0;
    }
    if (!go_table_find(table, address, &function))
        return -ENOENT;

    int32_t size = go_table_frame_size(table, &function, address);

    if (size < 0)
        return -ENOENT;
    rule_for_frame(arch, size, rule);
    /* The last two leave the goroutine for the scheduler, which may go on with another. */
    if (function.is_outermost || is_runtime(&function, "mcall") ||
        is_runtime(&function, "morestack")) {
        rule->kind = RULE_ROOT;
    } else if (is_runtime(&function, "cgocallback") && site == SITE_RETURN) {
        /* Its frame is laid out to lead past the C code, but its frame pointer leads into it. */
        rule->has_frame_record = false;
    } else if (function.writes_sp) {
        rule->kind = RULE_SWITCH;
        rule->hides_caller = !size;
        rule->has_frame_record = true;
    } else if (is_runtime(&function, "asyncPreempt")) {
        if (!pushes)
            return -EINVAL; /* the interrupted link register is saved where no table says */
        rule->kind = RULE_SIGNAL;
    }
    return 0;
}
