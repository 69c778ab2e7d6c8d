/* Finds cgroups, by path or systemd unit, in the hierarchy with the perf_event controller. */
#include "lib/target/target.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>

#define WALK_DEPTH_MAX 16
#define WALK_VISITS_MAX 100000

struct cgroup_walk {
    struct target *target;
    struct error *error;
    const char *pattern; /* for a path, or for a last component if `by_unit` */
    bool by_unit;
    unsigned visits;
    unsigned matches;
    char path[PATH_MAX]; /* from the hierarchy's root, with no slash first */
};

DEFINE_CLEANUP(DIR, closedir)
DEFINE_CLEANUP(FILE, endmntent)

/* The controller is on the v2 hierarchy unless it is mounted on v1, for which this returns 1. */
static int hierarchy_find(char mount[PATH_MAX], struct error *error) {
    CLEANUP(endmntentp) FILE *mounts = setmntent("/proc/self/mounts", "re");
    struct mntent entry;
    char line[2 * PATH_MAX];

    if (!mounts)
        return negative_errno();
    mount[0] = 0;
    while (getmntent_r(mounts, &entry, line, sizeof(line))) {
        bool v1 = strcmp(entry.mnt_type, "cgroup") == 0 && hasmntopt(&entry, "perf_event");

        if (v1 || (!mount[0] && strcmp(entry.mnt_type, "cgroup2") == 0))
            snprintf(mount, PATH_MAX, "%s", entry.mnt_dir);
        if (v1)
            return 1;
    }
    if (!mount[0])
        return error_set(error, ERROR_UNSUPPORTED,
                         "Have the administrator mount cgroup2, or the v1 controller perf_event.",
                         "No mounted cgroup hierarchy has the perf_event controller.");
    return 0;
}

bool cgroups_are_v1(void) {
    char mount[PATH_MAX];

    return hierarchy_find(mount, NULL) > 0;
}

static int walk_accept(struct cgroup_walk *walk, int directory) {
    struct target *target = walk->target;
    struct stat info;

    if (fstat(directory, &info) < 0)
        return negative_errno();
    walk->matches++;
    ARRAY_FOREACH (cgroup, &target->cgroups)
        if (cgroup->inode == info.st_ino)
            return 0;
    if (target->cgroups.count == TARGET_CGROUPS_MAX)
        return error_set(walk->error, ERROR_INVALID_ARGUMENT,
                         "Use a narrower pattern, or several sessions.",
                         "A session can have at most %d cgroups.", TARGET_CGROUPS_MAX);

    CLEANUP(closep) int fd = fcntl(directory, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return negative_errno();
    CLEANUP(freep) char *name = strdup(walk->path[0] ? walk->path : "/");
    if (!name || array_reserve(&target->cgroups, 1) < 0)
        return -ENOMEM;
    target->cgroups.items[target->cgroups.count++] =
        (struct target_cgroup){TAKE_PTR(name), TAKE_FD(fd), info.st_ino};
    return 0;
}

/* Whether to enter a directory, and how much of the pattern is then left; NULL for no. */
static const char *walk_step(const struct cgroup_walk *walk, const char *rest, const char *name) {
    char component[NAME_MAX + 1];
    size_t length = strcspn(rest, "/");

    /* Units live in slices. What is below any other unit belongs to whoever runs that. */
    if (walk->by_unit)
        return strcmp(name, rest) == 0 || fnmatch(rest, name, FNM_NOESCAPE) == 0 ? ""
               : fnmatch("*.slice", name, 0) == 0                                ? rest
                                                                                 : NULL;
    snprintf(component, sizeof(component), "%.*s", (int)length, rest);
    if (strcmp(component, name) != 0 && fnmatch(component, name, FNM_NOESCAPE) != 0)
        return NULL;
    return rest + length + strspn(rest + length, "/");
}

/* Takes over `fd`. NOLINTNEXTLINE(misc-no-recursion): WALK_DEPTH_MAX bounds it. */
static int walk_directory(struct cgroup_walk *walk, int fd, const char *rest, unsigned depth) {
    CLEANUP(closedirp) DIR *directory = fdopendir(fd);
    size_t length = strlen(walk->path);

    if (!directory) {
        closep(&fd);
        return negative_errno();
    }
    if (!*rest)
        return walk_accept(walk, dirfd(directory));
    for (struct dirent *entry; depth < WALK_DEPTH_MAX && (entry = readdir(directory));) {
        if (entry->d_type != DT_DIR || strcmp(entry->d_name, ".") == 0 ||
            strcmp(entry->d_name, "..") == 0)
            continue;
        if (++walk->visits > WALK_VISITS_MAX)
            return error_set(walk->error, ERROR_INVALID_ARGUMENT, "Use a narrower pattern.",
                             "'%s' has more than %d cgroups to look through.", walk->pattern,
                             WALK_VISITS_MAX);

        const char *left = walk_step(walk, rest, entry->d_name);
        int child =
            left ? openat(dirfd(directory), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

        if (left && child < 0 && errno != ENOENT && errno != EACCES)
            return negative_errno();
        if (child < 0)
            continue;
        snprintf(walk->path + length, sizeof(walk->path) - length, "%s%s", length ? "/" : "",
                 entry->d_name);

        int r = walk_directory(walk, child, left, depth + 1);

        if (r < 0)
            return r;
    }
    return 0;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct target_cgroup *)a)->name, ((const struct target_cgroup *)b)->name);
}

/* The number of matches. */
static int walk_hierarchy(struct cgroup_walk *walk) {
    char mount[PATH_MAX];
    const char *rest = walk->pattern;
    int r = hierarchy_find(mount, walk->error);

    if (r < 0)
        return r;

    size_t length = strlen(mount);

    if (strncmp(rest, mount, length) == 0 && (rest[length] == '/' || !rest[length]))
        rest += length;

    int root = open(mount, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (root < 0)
        return negative_errno();
    r = walk_directory(walk, root, rest + strspn(rest, "/"), 0);
    array_sort(&walk->target->cgroups, compare_names);
    return r < 0 ? r : (int)walk->matches;
}

int target_add_cgroups(struct target *target, const char *pattern, struct error *error) {
    struct cgroup_walk walk = {.target = target, .error = error, .pattern = pattern};
    int r = *pattern ? walk_hierarchy(&walk) : 0;

    if (r == 0 && cgroups_are_v1())
        return error_set(
            error, ERROR_NO_SUCH_CGROUP,
            "Give its path from the perf_event line of /proc/PID/cgroup. " CGROUP_V1_REMEDY,
            "There is no cgroup '%s' in the v1 hierarchy perf_event, where systemd "
            "makes none.",
            pattern);
    if (r == 0)
        return error_set(
            error, ERROR_NO_SUCH_CGROUP,
            "Give its path as /proc/PID/cgroup shows it, such as system.slice/ssh.service.",
            "There is no cgroup '%s'.", pattern);
    return MIN(r, 0);
}

int target_add_unit(struct target *target, const char *unit, struct error *error) {
    static const char *const types[] = {"*.service", "*.scope", "*.slice",
                                        "*.socket",  "*.mount", "*.swap"};
    const char *suffix = ".service";
    char name[NAME_MAX + 1];

    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (fnmatch(types[i], unit, 0) == 0)
            suffix = "";
    snprintf(name, sizeof(name), "%s%s", unit, suffix);

    struct cgroup_walk walk = {.target = target, .error = error, .pattern = name, .by_unit = true};
    int r = strchr(name, '/') ? 0 : walk_hierarchy(&walk);

    if (r == 0 && cgroups_are_v1())
        return error_set(error, ERROR_NO_SUCH_CGROUP, CGROUP_V1_REMEDY,
                         "The unit '%s' cannot be a target: the perf_event controller is on cgroup "
                         "v1, where systemd gives units no cgroup.",
                         name);
    if (r == 0)
        return error_set(
            error, ERROR_NO_SUCH_CGROUP,
            "See 'systemctl status'; name a unit of a user's manager by its cgroup path.",
            "The unit '%s' is not running.", name);
    return MIN(r, 0);
}

bool target_cgroup_is_gone(const struct target_cgroup *cgroup) {
    return faccessat(cgroup->fd, "cgroup.procs", F_OK, 0) < 0 && errno == ENOENT;
}

bool target_cgroups_are_gone(const struct target *target) {
    ARRAY_FOREACH (cgroup, &target->cgroups)
        if (!target_cgroup_is_gone(cgroup))
            return false;
    return target->cgroups.count > 0;
}
