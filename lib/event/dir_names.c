#include "lib/event/dir_names.h"

#include <dirent.h>
#include <string.h>

DEFINE_CLEANUP(DIR, closedir)

static int compare_names(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

int dir_names_read(struct dir_names *names, int fd, bool only_directories) {
    CLEANUP(closedirp) DIR *directory = fdopendir(fd);

    if (!directory) {
        closep(&fd);
        return negative_errno();
    }
    for (;;) {
        errno = 0;

        const struct dirent *entry = readdir(directory);

        if (!entry)
            break;
        if (entry->d_name[0] == '.' || (only_directories && entry->d_type == DT_REG))
            continue;
        if (names->list.count == DIR_NAMES_MAX)
            return -E2BIG;

        const char *name = arena_strdup(&names->arena, entry->d_name);

        if (!name || array_push(&names->list, name) < 0)
            return -ENOMEM;
    }
    if (errno)
        return -errno;
    array_sort(&names->list, compare_names);
    return 0;
}

const char *dir_names_find(const struct dir_names *names, const char *name) {
    const char *found = NULL;

    ARRAY_FOREACH (candidate, &names->list)
        if (found ? strcmp(*candidate, name) == 0 : strcasecmp(*candidate, name) == 0)
            found = *candidate;
    return found;
}

void dir_names_deinit(struct dir_names *names) {
    array_deinit(&names->list);
    arena_deinit(&names->arena);
}

bool name_is_plain(const char *name) {
    return name[0] && name[0] != '.' && !strchr(name, '/') && strlen(name) <= NAME_MAX;
}
