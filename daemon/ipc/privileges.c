#include "daemon/ipc/privileges.h"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Between the ranges that systemd gives to containers' users and to dynamic users. */
#define UNUSED_UID_FIRST 60800
#define UNUSED_UID_LAST 61183

static int capabilities_change(uint64_t keep, uint64_t use, uint64_t inherit) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct words[2] = {0};

    if (syscall(SYS_capget, &header, words) < 0)
        return negative_errno();
    for (unsigned i = 0; i < 2; i++) {
        words[i].permitted &= (uint32_t)(keep >> 32 * i);
        words[i].effective = words[i].permitted & (uint32_t)(use >> 32 * i);
        words[i].inheritable = words[i].permitted & (uint32_t)(inherit >> 32 * i);
    }
    return syscall(SYS_capset, &header, words) < 0 ? negative_errno() : 0;
}

bool capability_held(int capability) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct words[2] = {0};

    return syscall(SYS_capget, &header, words) == 0 &&
           words[capability / 32].effective >> capability % 32 & 1;
}

int capabilities_limit(uint64_t keep) {
    return capabilities_change(keep, keep, 0);
}

int capabilities_use(bool use) {
    return capabilities_change(UINT64_MAX, use ? UINT64_MAX : 0, 0);
}

int capabilities_keep_across_exec(uint64_t keep) {
    int r = capabilities_change(keep, keep, keep);

    for (int capability = 0; r == 0 && capability < 64; capability++)
        if (keep & CAP_BIT(capability) && capability_held(capability) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) < 0)
            r = negative_errno();
    return r == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? negative_errno() : r;
}

int account_choose(struct account *account) {
    const struct passwd *user = geteuid() == 0 ? getpwnam("kperfd") : NULL;

    if (geteuid() != 0 || (user && user->pw_uid != 0)) {
        *account = user ? (struct account){user->pw_uid, user->pw_gid}
                        : (struct account){geteuid(), getegid()};
        return 0;
    }
    for (uid_t id = UNUSED_UID_FIRST; id <= UNUSED_UID_LAST; id++) {
        if (!getpwuid(id) && !getgrgid(id)) {
            *account = (struct account){id, id};
            return 0;
        }
    }
    return -EUSERS;
}

int account_enter(struct account account, uint64_t keep) {
    if (geteuid() == 0) {
        /* What is to be inheritable must be in the bounding set. */
        for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
            if (!(SERVER_CAPABILITIES & CAP_BIT(capability)))
                (void)prctl(PR_CAPBSET_DROP, capability);
        if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(0, NULL) < 0 ||
            setresgid(account.gid, account.gid, account.gid) < 0 ||
            setresuid(account.uid, account.uid, account.uid) < 0 || prctl(PR_SET_KEEPCAPS, 0) < 0)
            return negative_errno();
    }
    return prctl(PR_SET_DUMPABLE, 0) < 0 ? negative_errno() : capabilities_limit(keep);
}
