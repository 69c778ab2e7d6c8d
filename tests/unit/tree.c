#include "tests/unit/tree.h"

#include "lib/privileged.h"
#include "lib/proc/cpus.h"

#include <check.h>
#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define XEON_CAPTURE SOURCE_ROOT "/../shared/data/sysfs-broadwell-ep.tar.gz"

static char root[64];

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    return remove(path);
}

void tree_remove(const char *path) {
    char full[PATH_MAX];

    snprintf(full, sizeof(full), "%s/%s", root, path);
    nftw(full, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

__attribute__((destructor)) static void tree_delete(void) {
    if (*root)
        tree_remove("");
}

const char *tree_new(void) {
    tree_delete();
    strcpy(root, "/tmp/kperf-tree-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(root));
    return root;
}

void tree_write(const char *text, const char *path, ...) {
    char full[PATH_MAX];
    size_t length = (size_t)snprintf(full, sizeof(full), "%s/", root);
    va_list arguments;

    va_start(arguments, path);
    vsnprintf(full + length, sizeof(full) - length, path, arguments);
    va_end(arguments);
    for (char *slash = full + length; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = 0;
        mkdir(full, 0755);
    }

    CLEANUP(closep) int fd = open(full, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

    if (fd < 0 || dprintf(fd, "%s\n", text) < 0)
        ck_abort_msg("could not write %s", full);
}

void tree_add_pmu(const char *name, unsigned type, const char *files) {
    CLEANUP(freep) char *lines = NULL;

    ck_assert_int_gt(asprintf(&lines, "type %u\n%s", type, files), 0);
    for (char *rest = lines, *text; (text = strsep(&rest, "\n")) && *text;) {
        const char *path = strsep(&text, " ");

        tree_write(text ? text : "", "bus/event_source/devices/%s/%s", name, path);
    }
}

static void write_cpus(const struct cpus *cpus, const char *path, int number) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    cpus_format(cpus, &text);
    tree_write(buffer_cstring(&text), path, number);
}

static void write_id(int id, int cpu, const char *name) {
    char text[16];

    snprintf(text, sizeof(text), "%d", id);
    tree_write(text, "devices/system/cpu/cpu%d/topology/%s", cpu, name);
}

void tree_add_cpus(int sockets, int dies, int cores, int threads) {
    int all_cores = sockets * dies * cores;
    struct cpus all = {0};

    for (int node = 0; node < sockets * dies; node++) {
        struct cpus in_node = {0};

        for (int core = node * cores; core < (node + 1) * cores; core++) {
            struct cpus siblings = {0};

            for (int thread = 0; thread < threads; thread++)
                cpus_add(&siblings, thread * all_cores + core);
            CPUS_FOREACH (cpu, &siblings) {
                write_id(node / dies, cpu, "physical_package_id");
                write_id(core % cores, cpu, "core_id");
                write_cpus(&siblings, "devices/system/cpu/cpu%d/topology/thread_siblings_list",
                           cpu);
                cpus_add(&in_node, cpu);
                cpus_add(&all, cpu);
            }
        }
        write_cpus(&in_node, "devices/system/node/node%d/cpulist", node);
    }
    write_cpus(&all, "devices/system/cpu/present", 0);
    write_cpus(&all, "devices/system/cpu/online", 0);
}

const char *tree_xeon_missing(void) {
    return access(XEON_CAPTURE, R_OK) < 0 ? "needs the capture sysfs-broadwell-ep.tar.gz" : NULL;
}

void tree_add_xeon(void) {
    char capture[] = XEON_CAPTURE;
    char *command[] = {"tar", "-xzf", capture, "-C", root, "--strip-components=2", NULL};
    int status;
    pid_t pid;

    ck_assert_int_eq(posix_spawnp(&pid, "tar", NULL, NULL, command, environ), 0);
    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    ck_assert_int_eq(status, 0);
}

/* The tree's tracing/ stands for tracefs's events/. */
int privileged_tracefs_open(const char *path) {
    char full[PATH_MAX];

    snprintf(full, sizeof(full), "%s/tracing", root);
    if (strncmp(path, "..", 2) == 0 || strstr(path, "/..") || *path == '/')
        ck_abort_msg("the path '%s' leaves tracefs", path);

    CLEANUP(closep) int events = open(full, O_PATH | O_CLOEXEC);
    int fd = events < 0 ? -1 : openat(events, path, O_RDONLY | O_CLOEXEC);

    return events < 0 ? -ENODEV : fd < 0 ? negative_errno() : fd;
}
