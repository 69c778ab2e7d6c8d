/*
 * as-user UID GID GROUP,... COMMAND...
 *
 * Becomes COMMAND with these ids, which need no account, and with perf_event_open denied: whatever
 * COMMAND learns from perf, it learned through the daemon. "-" is no supplementary groups.
 */
#include <err.h>
#include <errno.h>
#include <grp.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FAILED 125
#define GROUPS_MAX 1024

static id_t parse_id(const char *text) {
    char *end;
    unsigned long id = strtoul(text, &end, 10);

    if (end == text || *end || id != (id_t)id)
        errx(FAILED, "'%s' is not an id", text);
    return (id_t)id;
}

static void deny_perf_event_open(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

    /* Root can do without no_new_privs, which would stop tests from running setuid programs. */
    if (!filter || seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, geteuid() != 0) < 0 ||
        seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW) < 0 ||
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(perf_event_open), 0) < 0 ||
        seccomp_load(filter) < 0)
        errx(FAILED, "could not deny perf_event_open");
    seccomp_release(filter);
}

static void set_groups(char *list) {
    gid_t groups[GROUPS_MAX];
    size_t count = 0;

    for (char *item; count < GROUPS_MAX && (item = strsep(&list, ","));)
        if (strcmp(item, "-") != 0)
            groups[count++] = parse_id(item);
    if (setgroups(count, groups) < 0)
        err(FAILED, "setgroups");
}

int main(int argc, char **argv) {
    if (argc < 5)
        errx(FAILED, "usage: as-user UID GID GROUP,...|- COMMAND...");

    uid_t uid = parse_id(argv[1]);
    gid_t gid = parse_id(argv[2]);

    /* A suite that runs in the background, or under nohup, inherits these ignored. */
    signal(SIGINT, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    deny_perf_event_open();
    if (geteuid() == 0)
        set_groups(argv[3]);
    if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
        err(FAILED, "could not become %u:%u", uid, gid);
    execvp(argv[4], argv + 4);
    err(FAILED, "%s", argv[4]);
}
