// Both libraries from C++: prints what each sees of the same 25 writes.
#include "pcerrc.h"
#include "pmu.h"
#include "symbol.h"

#include <kperf/client.h>

#include <cstdio>
#include <memory>
#include <unistd.h>

namespace store {
volatile long watched;

__attribute__((noinline)) void fill(long count) {
    while (count--)
        watched = count;
}
} // namespace store

int main() {
    char event[64];
    char *events[] = {event};
    int pid = getpid();
    PmuAttr attr = {};
    kperf *client;
    kperf_config *config;
    kperf_session *session;

    std::snprintf(event, sizeof(event), "mem:%p/8:w",
                  static_cast<volatile void *>(&store::watched));
    attr.evtList = events;
    attr.numEvt = 1;
    attr.pidList = &pid;
    attr.numPid = 1;
    attr.period = 1;
    attr.symbolMode = RESOLVE_ELF;

    int pd = PmuOpen(SAMPLING, &attr);
    if (PmuCollect(pd, 1) < 0 || PmuCollect(pd, 1, 100) < 0 || PmuEnable(pd) < 0 ||
        kperf_new(&client) < 0 || kperf_connect(client, nullptr) < 0 ||
        kperf_config_new(&config) < 0 || kperf_config_string(config, KPERF_OPT_EVENT, event) < 0 ||
        kperf_config_number(config, KPERF_OPT_PID, pid) < 0 ||
        kperf_session_open(client, config, &session) < 0 || kperf_session_start(session) < 0)
        return 1;

    store::fill(25);

    const kperf_counts *counts;
    PmuData *rows;
    int count = PmuRead(pd, &rows);
    std::unique_ptr<PmuData[], decltype(&PmuDataFree)> data(rows, PmuDataFree);
    if (count <= 0 || kperf_session_counts(session, KPERF_PER_SYSTEM, &counts) < 0)
        return 1;
    std::printf("%d\n%d\n%s\n%s\n", static_cast<int>(counts->counts[0]->value), count,
                data[0].stack->symbol->symbolName, data[0].stack->symbol->mangleName);
    PmuClose(pd);
    kperf_result_free(counts);
    kperf_session_close(session);
    kperf_config_free(config);
    kperf_free(client);
}
