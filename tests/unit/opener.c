/* What no request can time from outside: a change to the task between the opener's two checks. */
#include "daemon/opener/opener.h"
#include "tests/unit/suite.h"

#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define USER 54001

static const struct {
    const char *script; /* /dev/fd/9 is a shell that the user cannot read, and so not dumpable */
    int confirmed;
    int checked_afresh;
} changes[] = {
    {"echo", 0, 0},
    {"exec sh -c 'echo; read _'", 0, 0},
    {"exec /dev/fd/9 -c 'echo; read _'", -EACCES, -EACCES},
    {"exec /dev/fd/9 -c 'exec sh -c \"echo; read _\"'", -ESRCH, 0},
};

static void become_shell(int socket) {
    int copy = memfd_create("sh", 0);

    if (sendfile(copy, open("/bin/sh", O_RDONLY), NULL, GIB) > 0 && fchmod(copy, 0711) == 0 &&
        dup2(copy, 9) == 9 && dup2(socket, STDIN_FILENO) >= 0 && dup2(socket, STDOUT_FILENO) >= 0 &&
        setgroups(0, NULL) == 0 && setgid(USER) == 0 && setuid(USER) == 0)
        execl("/bin/sh", "sh", NULL);
    _exit(EXIT_FAILURE);
}

static void run(int shell, const char *script) {
    char answer;

    dprintf(shell, "%s\n", script);
    ck_assert_int_eq(read(shell, &answer, 1), 1);
}

START_TEST(a_task_that_was_privileged_between_the_checks_is_not_confirmed) {
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    CLEANUP(grant_match_deinit) struct grant_match afresh = {0};
    char grant[sizeof(struct grant_info) + sizeof(gid_t)];
    int ends[2];

    worker_creds.uid = USER;
    memcpy(grant, &(struct grant_info){.id = 1, .rights = RIGHT_OWN, .group_count = 1},
           sizeof(struct grant_info));
    memcpy(grant + offsetof(struct grant_info, groups), &(gid_t){USER}, sizeof(gid_t));
    ck_assert_int_eq(grants_update(grant, sizeof(grant)), 0);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);

    pid_t pid = fork();

    if (pid == 0)
        become_shell(ends[1]);
    close(ends[1]);
    run(ends[0], "echo");
    ck_assert_int_eq(grant_match_task(&match, &(struct needs){0}, pid, true), 0);
    run(ends[0], changes[_i].script);
    ck_assert_int_eq(grant_match_confirm(&match), changes[_i].confirmed);
    ck_assert_int_eq(grant_match_task(&afresh, &(struct needs){0}, pid, true),
                     changes[_i].checked_afresh);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    ck_assert_int_eq(grant_match_confirm(&match), -ESRCH);
}

void add_tests(TCase *tests) {
    if (geteuid() != 0)
        puts("SKIP a_task_that_was_privileged_between_the_checks_is_not_confirmed: needs root");
    else
        tcase_add_loop_test(tests, a_task_that_was_privileged_between_the_checks_is_not_confirmed,
                            0, COUNT_OF(changes));
}
