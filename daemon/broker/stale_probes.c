#include "daemon/broker/stale_probes.h"

#include "daemon/ipc/probe_definition.h"
#include "lib/base/thread.h"

#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define EVENTS PROBE_TRACEFS "/events/"
#define DEFINITIONS EVENTS PROBE_SUBSYSTEM

int uprobe_events_open(void) {
    return open(PROBE_TRACEFS "/uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC);
}

void stale_probes_remove(int uprobe_events) {
    CLEANUP(globfree) glob_t found = {0};

    glob(DEFINITIONS "/p*", GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        uint64_t key = strtoull(found.gl_pathv[i] + strlen(DEFINITIONS "/p"), NULL, 16);

        if (kill((pid_t)(key >> 32), 0) < 0 && errno == ESRCH)
            uprobe_events_write(uprobe_events, "-:%s\n", found.gl_pathv[i] + strlen(EVENTS));
    }
}

static void *remover_main(void *uprobe_events) {
    stale_probes_remove((int)(intptr_t)uprobe_events);
    return NULL;
}

void stale_probes_remove_soon(int uprobe_events) {
    pthread_t thread;

    if (uprobe_events >= 0 && stat(DEFINITIONS, &(struct stat){0}) == 0 &&
        pthread_create(&thread, NULL, remover_main, (void *)(intptr_t)uprobe_events) == 0)
        pthread_detach(thread);
}
