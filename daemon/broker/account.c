#include "daemon/broker/account.h"

#include "daemon/ipc/privileges.h"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>

/* Between the ranges that systemd gives to containers' users and to dynamic users. */
#define UNUSED_UID_FIRST 60800
#define UNUSED_UID_LAST 61183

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

int account_enter(struct account account, uint64_t keep, uint64_t inheritable) {
    if (geteuid() == 0) {
        /* Without CAP_SETPCAP this fails, and no_new_privs keeps an exec from gaining any. */
        for (cap_value_t bit = 0; cap_get_bound(bit) >= 0; bit++)
            if (!(inheritable & CAP_BIT(bit)))
                (void)cap_drop_bound(bit);
        if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(0, NULL) < 0 ||
            setresgid(account.gid, account.gid, account.gid) < 0 ||
            setresuid(account.uid, account.uid, account.uid) < 0 || prctl(PR_SET_KEEPCAPS, 0) < 0)
            return negative_errno();
    }
    return prctl(PR_SET_DUMPABLE, 0) < 0 ? negative_errno() : capabilities_limit(keep, inheritable);
}
