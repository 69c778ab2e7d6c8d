/* pmu-count EVENT,... COMMAND...: counts a command from its exec, as a libkperf program would. */
#include "pcerrc.h"
#include "pmu.h"

#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENTS_MAX 16

static void print_event(const char *event, const struct PmuData *data, int count) {
    unsigned long long total = 0;
    double least = 1;

    for (int i = 0; i < count; i++) {
        if (strcmp(data[i].evt, event) != 0 || data[i].count == 0)
            continue;
        total += data[i].count;
        least = data[i].countPercent < least ? data[i].countPercent : least;
    }
    printf("%s %llu %.0f\n", event, total, least * 100);
}

int main(int argc, char **argv) {
    char *events[EVENTS_MAX], byte;
    int gate[2], pid = argc > 2 && pipe(gate) == 0 ? fork() : -1;
    struct PmuAttr attr = {.evtList = events, .pidList = &pid, .numPid = 1, .enableOnExec = 1};
    struct PmuData *data;

    if (pid < 0)
        errx(2, "usage: pmu-count EVENT,... COMMAND...");
    if (pid == 0) {
        close(gate[1]);
        if (read(gate[0], &byte, 1) == 1)
            execvp(argv[2], argv + 2);
        _exit(127);
    }
    while (attr.numEvt < EVENTS_MAX && (events[attr.numEvt] = strsep(&argv[1], ",")))
        attr.numEvt++;

    int pd = PmuOpen(COUNTING, &attr);
    if (pd < 0)
        errx(1, "%d %s", Perrorno(), Perror());
    if (write(gate[1], "", 1) != 1 || waitpid(pid, NULL, 0) != pid)
        err(1, "%s", argv[2]);

    int count = PmuRead(pd, &data);
    if (count < 0)
        errx(1, "%d %s", Perrorno(), Perror());
    for (unsigned i = 0; i < attr.numEvt; i++)
        print_event(events[i], data, count);
    PmuDataFree(data);
    PmuClose(pd);
    return 0;
}
