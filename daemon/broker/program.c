#include "daemon/broker/program.h"

#include "daemon/ipc/control.h"
#include "daemon/ipc/privileges.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/*
 * An exec leaves a process dumpable until it says otherwise, and all of ours have one uid. But the
 * kernel also keeps a process out of any that has a capability which it lacks. So each is exec'd
 * with the first of these that the broker has, and drops it once it is non-dumpable.
 */
#define SPAWN_GUARDS                                                                          \
    {                                                                                         \
        CAP_SYSLOG, CAP_PERFMON, CAP_CHECKPOINT_RESTORE, CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE, \
            CAP_SYS_ADMIN                                                                     \
    }
#define FIRST_FD (STDERR_FILENO + 1)

int program_open(struct program *program) {
    const char *name = program->name;
    /* Beside kperfd in a build folder; in libexec once installed, under whatever prefix. */
    static const char *const nearby[] = {".", "../libexec/kperfd"};
    CLEANUP(freep) char *self = realpath("/proc/self/exe", NULL);
    const char *folder = self ? dirname(self) : NULL;
    char path[PATH_MAX];
    int fd = -1;

    for (size_t i = 0; folder && fd < 0 && i < COUNT_OF(nearby); i++)
        if (snprintf(path, sizeof(path), "%s/%s/%s", folder, nearby[i], name) < PATH_MAX)
            fd = open(path, O_PATH | O_CLOEXEC);
    snprintf(path, sizeof(path), KPERF_LIBEXEC "/%s", name);
    if (fd < 0)
        fd = open(path, O_PATH | O_CLOEXEC);
    program->fd = fd;
    return fd < 0 ? negative_errno() : 0;
}

static int keep_capabilities(uint64_t wanted) {
    static const cap_value_t guards[] = SPAWN_GUARDS;
    uint64_t permitted = capabilities_permitted();
    size_t guard = 0;

    while (guard + 1 < COUNT_OF(guards) && !(permitted & CAP_BIT(guards[guard])))
        guard++;

    uint64_t keep = permitted & (wanted | CAP_BIT(guards[guard]));

    if (capabilities_limit(keep, keep) < 0)
        return -EPERM;
    for (cap_value_t bit = 0; bit < 64; bit++)
        if (keep & CAP_BIT(bit) && cap_set_ambient(bit, CAP_SET) < 0)
            return -EPERM;
    return 0;
}

/* Leaves only the fds that program_spawn promises, and after them the executable. */
static int keep_fds(int executable, const int *fds, int count) {
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int last = FIRST_FD + count;
    int moved[PROGRAM_FDS_MAX + 1];

    if (dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
        return negative_errno();
    for (int i = 0; i <= count; i++)
        moved[i] =
            fcntl(i == count ? executable : MAX(fds[i], STDIN_FILENO), F_DUPFD_CLOEXEC, last + 1);
    for (int i = 0; i <= count; i++)
        if (dup3(moved[i], FIRST_FD + i, i == count ? O_CLOEXEC : 0) < 0)
            return negative_errno();
    return syscall(__NR_close_range, last + 1, UINT_MAX, 0) < 0 ? negative_errno() : last;
}

pid_t program_spawn(const struct program *program, const char *argument, const int *fds,
                    size_t fd_count) {
    pid_t broker = getpid();
    pid_t pid = fork();

    if (pid != 0)
        return pid < 0 ? negative_errno() : pid;

    int executable = keep_fds(program->fd, fds, (int)fd_count);

    if (executable < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != broker ||
        keep_capabilities(program->capabilities) < 0)
        _exit(EXIT_UNCONFINED);
    fexecve(executable, (char *const[]){(char *)program->name, (char *)argument, NULL}, environ);
    _exit(EXIT_FAILURE);
}
