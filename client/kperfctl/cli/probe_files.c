#include "client/kperfctl/cli/probe_files.h"

#include "lib/base/file.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define SCRIPT_DEPTH_MAX 4
#define LISTING_BYTES_MAX MIB

/* As execvp does. */
static bool find_program(const char *name, char path[static PATH_MAX]) {
    const char *folders = getenv("PATH") ?: "/bin:/usr/bin";
    char candidate[PATH_MAX];
    struct stat status;

    if (strchr(name, '/'))
        return realpath(name, path);
    for (int length;; folders += length + 1) {
        length = (int)strcspn(folders, ":");
        snprintf(candidate, sizeof(candidate), "%.*s%s%s", length, folders, length ? "/" : "",
                 name);
        if (access(candidate, X_OK) == 0 && stat(candidate, &status) == 0 &&
            S_ISREG(status.st_mode))
            return realpath(candidate, path);
        if (!folders[length])
            return false;
    }
}

/* Follows "#!" lines, and env in them, to an ELF file. */
static bool find_executable(const char *name, char path[static PATH_MAX]) {
    char head[256];

    for (int depth = 0; depth < SCRIPT_DEPTH_MAX && find_program(name, path); depth++) {
        CLEANUP(closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        ssize_t size = read(fd, head, sizeof(head) - 1);
        char *rest;

        head[MAX(size, 0)] = 0;
        if (strncmp(head, "#!", 2) != 0)
            return strncmp(head, ELFMAG, SELFMAG) == 0;
        head[strcspn(head, "\n")] = 0;
        name = strtok_r(head + 2, " \t", &rest);
        if (name && strcmp(basename(name), "env") == 0)
            while ((name = strtok_r(NULL, " \t", &rest)) && (*name == '-' || strchr(name, '=')))
                continue;
        if (!name)
            break;
    }
    return false;
}

/* False for a static program. */
static bool find_dynamic_linker(const char *program, char path[static PATH_MAX]) {
    CLEANUP(closep) int fd = open(program, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    Elf64_Ehdr file;
    Elf64_Phdr segment;

    if (file_pread_all(fd, &file, sizeof(file), 0) < 0 || file.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    for (size_t i = 0; i < file.e_phnum && file_pread_all(fd, &segment, sizeof(segment),
                                                          file.e_phoff + i * sizeof(segment)) == 0;
         i++)
        if (segment.p_type == PT_INTERP && segment.p_filesz && segment.p_filesz <= PATH_MAX)
            return file_pread_all(fd, path, segment.p_filesz, segment.p_offset) == 0 &&
                   !path[segment.p_filesz - 1];
    return false;
}

/* Only the dynamic linker knows its own search, so it is asked as ldd asks it. */
static void list_libraries(char *program, struct buffer *listing) {
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    char linker[PATH_MAX];
    int ends[2];
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    if (!find_dynamic_linker(program, linker) || pipe2(ends, O_CLOEXEC) < 0)
        return;
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);

    bool runs = posix_spawn(&pid, linker, &actions, NULL,
                            (char *[]){linker, (char *)"--list", program, NULL}, environ) == 0;

    close(ends[1]);
    if (file_read_all(ends[0], LISTING_BYTES_MAX, listing) < 0)
        buffer_clear(listing);
    close(ends[0]);
    if (runs)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

int probe_files_add(struct kperf_config *config, const char *command) {
    CLEANUP(buffer_deinit) struct buffer listing = {0};
    char path[PATH_MAX];

    if (!find_executable(command, path))
        return 0;
    list_libraries(path, &listing);

    int r = kperf_config_string(config, KPERF_OPT_PROBE_FILE, path);

    /* Each is "\tNAME => PATH (ADDRESS)" or "\tPATH (ADDRESS)". */
    for (char *rest = buffer_cstring(&listing), *line; r == 0 && (line = strsep(&rest, "\n"));) {
        char *start = strstr(line, " => ") ? strstr(line, " => ") + 4 : line + strspn(line, "\t");
        char *end = strrchr(start, '(');

        if (!end || end == start)
            continue;
        end[-1] = 0;
        if (strchr(start, '/') && realpath(start, path))
            r = kperf_config_string(config, KPERF_OPT_PROBE_FILE, path);
    }
    return r;
}

void probe_put_absolute(struct buffer *out, const char *text, size_t length) {
    const char *colon = memchr(text, ':', length);
    bool is_relative =
        colon && colon[1] != ':' && *text != '/' && memchr(text, '/', (size_t)(colon - text));
    CLEANUP(freep) char *folder = is_relative ? getcwd(NULL, 0) : NULL;

    if (folder)
        buffer_printf(out, "%s/", folder);
    buffer_append(out, text, length);
}

bool probe_events_put_absolute(struct buffer *out, const char *list) {
    bool any = false;

    for (size_t length; *list; list += length) {
        size_t lead = strspn(list, ",{} ");
        bool is_probe =
            strncmp(list + lead, "uprobe:", 7) == 0 || strncmp(list + lead, "usdt:", 5) == 0;

        lead += is_probe ? strcspn(list + lead, ":") + 1 : 0;
        length = lead + strcspn(list + lead, ",{}");
        buffer_append(out, list, is_probe ? lead : length);
        if (is_probe)
            probe_put_absolute(out, list + lead, length - lead);
        any |= is_probe;
    }
    return any;
}
