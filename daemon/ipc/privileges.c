#include "daemon/ipc/privileges.h"

#include "daemon/ipc/control.h"

#include <sys/prctl.h>

static void cap_freep(cap_t *set) {
    cap_free(*set);
}

uint64_t capabilities_permitted(void) {
    CLEANUP(cap_freep) cap_t set = cap_get_proc();
    uint64_t permitted = 0;

    for (cap_value_t bit = 0; set && bit < 64; bit++) {
        cap_flag_value_t value;

        if (cap_get_flag(set, bit, CAP_PERMITTED, &value) == 0 && value == CAP_SET)
            permitted |= CAP_BIT(bit);
    }
    return permitted;
}

int capabilities_limit(uint64_t keep, uint64_t inheritable) {
    uint64_t permitted = capabilities_permitted() & keep;
    const uint64_t masks[] = {
        [CAP_PERMITTED] = permitted,
        [CAP_EFFECTIVE] = permitted,
        [CAP_INHERITABLE] = permitted & inheritable,
    };
    CLEANUP(cap_freep) cap_t set = cap_init();

    for (cap_flag_t flag = 0; flag < COUNT_OF(masks); flag++)
        for (cap_value_t bit = 0; bit < 64; bit++)
            if (masks[flag] & CAP_BIT(bit) && cap_set_flag(set, flag, 1, &bit, CAP_SET) < 0)
                return negative_errno();
    return cap_set_proc(set) < 0 ? negative_errno() : 0;
}

void process_confine(const char *name, uint64_t capabilities, enum sandbox_role role) {
    /* The order matters: see SPAWN_GUARDS in the broker. Standard input is /dev/null. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, name) < 0 ||
        capabilities_limit(capabilities, 0) < 0 ||
        (!SANITIZED && dup2(STDIN_FILENO, STDERR_FILENO) < 0) || sandbox_enter(role) < 0)
        _exit(EXIT_UNCONFINED);
}
