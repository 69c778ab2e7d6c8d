/*
 * deny-syscall NAME ERRNO COMMAND...
 *
 * Becomes COMMAND, in which that system call fails with that number, as it would on an old kernel
 * or under a container's seccomp profile.
 */
#include <err.h>
#include <seccomp.h>
#include <stdlib.h>
#include <unistd.h>

#define FAILED 125

int main(int argc, char **argv) {
    if (argc < 4)
        errx(FAILED, "usage: deny-syscall NAME ERRNO COMMAND...");

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    uint32_t action = SCMP_ACT_ERRNO((uint32_t)strtoul(argv[2], NULL, 10));

    if (!filter || seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(argv[1]), 0) < 0 ||
        seccomp_load(filter) < 0)
        errx(FAILED, "could not deny %s", argv[1]);
    execvp(argv[3], argv + 3);
    err(FAILED, "%s", argv[3]);
}
