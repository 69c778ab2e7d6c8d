#include "client/kperfctl/output/state_folder.h"

#include <string.h>
#include <sys/stat.h>

#define LAST_RECORDING "/kperf/last.kperf"

/* The XDG Base Directory Specification says to ignore a relative path. */
static const char *absolute_path_in(const char *variable) {
    const char *path = getenv(variable);

    return path && *path == '/' ? path : NULL;
}

char *state_last_recording(struct arena *arena) {
    const char *state = absolute_path_in("XDG_STATE_HOME"), *home = absolute_path_in("HOME");

    if (state)
        return arena_printf(arena, "%s" LAST_RECORDING, state);
    return home ? arena_printf(arena, "%s/.local/state" LAST_RECORDING, home) : NULL;
}

int state_make_folders(char *path) {
    bool may_make = absolute_path_in("XDG_STATE_HOME"), ours = false;

    for (char *end = path; (end = strchr(end + 1, '/'));) {
        struct stat status;
        int r = 0;

        *end = '\0';
        if (stat(path, &status) == 0)
            ours = status.st_uid == geteuid();
        else if (errno == ENOENT && !ours && !may_make)
            r = -EPERM;
        else if (errno == ENOENT && (mkdir(path, S_IRWXU) == 0 || errno == EEXIST))
            ours = stat(path, &status) == 0 && status.st_uid == geteuid();
        else
            r = negative_errno();
        *end = '/';
        if (r < 0)
            return r;
    }
    return ours ? 0 : -EPERM;
}
