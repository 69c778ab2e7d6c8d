/* Counts its own loop of 100,000,000 instructions through <kperf/pmu.h>, and prints "EVENT COUNT".
 */
#include <err.h>
#include <kperf/pcerrc.h>
#include <kperf/pmu.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "count-down.h"

int main(void) {
    char *events[] = {"cycles", "instructions"};
    int pid = getpid();
    struct PmuAttr attr = {.evtList = events, .numEvt = 2, .pidList = &pid, .numPid = 1};
    struct PmuData *rows = NULL;
    int task = PmuOpen(COUNTING, &attr);

    if (task < 0 || PmuEnable(task) != 0)
        errx(EXIT_FAILURE, "%s", Perror());
    run_instructions(100000000);

    int count = PmuDisable(task) == 0 ? PmuRead(task, &rows) : -1;

    if (count < 0)
        errx(EXIT_FAILURE, "%s", Perror());
    for (int i = 0; i < count; i++)
        printf("%s %llu\n", rows[i].evt, (unsigned long long)rows[i].count);
    PmuDataFree(rows);
    PmuClose(task);
    return EXIT_SUCCESS;
}
