#include "daemon/symbolizer/unwind/rule.h"

void rule_save_at(struct cfi_rule *rule, uint8_t target, int32_t offset) {
    rule->locations[rule->count++] =
        (struct cfi_location){.target = target, .kind = LOCATION_AT_CFA, .offset = offset};
}

void rule_init(struct cfi_rule *rule, const struct arch_regs *arch, enum cfi_rule_kind kind,
               uint8_t base, int32_t offset) {
    *rule = (struct cfi_rule){
        .kind = (uint8_t)kind,
        .return_address = arch->return_address,
        .cfa = {.kind = LOCATION_REGISTER, .base = base, .offset = offset},
    };
}

void rule_guess(const struct arch_regs *arch, struct cfi_rule *rule) {
    rule_init(rule, arch, RULE_GUESS, arch->fp, 16 - arch->record_offset);
    rule->has_frame_record = true;
    rule->record = -16;
    rule_save_at(rule, arch->fp, -16);
    rule_save_at(rule, arch->return_address, -8);
}
