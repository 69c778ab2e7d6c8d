/* Rows written as text, and as a perf.data that perf reads. */
#include "check.h"

static int lines_with(const char *command, const char *text) {
    FILE *output = popen(command, "r");
    char line[4096];
    int count = 0;

    CHECK(output);
    while (fgets(line, sizeof line, output))
        count += strstr(line, text) != NULL;
    EQUAL(pclose(output), 0);
    return count;
}

int main(void) {
    char *events[] = {"page-faults"}, start[64];
    int self = getpid(), touching = 0;
    struct PmuAttr attr = {.evtList = events,
                           .numEvt = 1,
                           .pidList = &self,
                           .numPid = 1,
                           .period = 10,
                           .symbolMode = RESOLVE_ELF_DWARF};
    struct PmuData *rows;
    int length = collect(SAMPLING, &attr, &rows);

    for (int i = 0; i < length; i++)
        touching += strcmp(rows[i].stack->symbol->symbolName, "touch_pages") == 0;
    CHECK(touching >= 90);

    EQUAL(PmuDumpData(rows, (unsigned)length, "rows.txt", 0), 0);
    EQUAL(PmuDumpData(rows, (unsigned)length, "rows.txt", 1), 0);
    snprintf(start, sizeof start, "%s %d %d ", rows[0].comm, self, self);
    EQUAL(lines_with("cat rows.txt", start), 2 * length);
    EQUAL(lines_with("cat rows.txt", " 10 page-faults "), 2 * length);
    EQUAL(lines_with("cat rows.txt", " touch_pages 0x"), 2 * touching);
    EQUAL(lines_with("grep touch_pages rows.txt", "check.h:"), touching);
    REFUSED(PmuDumpData(rows, 1, "missing/rows.txt", 0), -1, 1031);
    REFUSED(PmuDumpData(rows, 1, NULL, 0), -1, 1081);

    for (int ids = 0; ids <= 1; ids++) {
        PmuFile file = PmuBeginWrite("perf.data", &attr, ids);

        CHECK(file);
        EQUAL(PmuWriteData(file, rows, length), 0);
        PmuEndWrite(file);
        EQUAL(lines_with("perf script -F event,period", " 10 page-faults"), length);
        EQUAL(lines_with("perf script -F ip,sym", " touch_pages"), touching);
        EQUAL(lines_with("perf buildid-list", "/program"), 1);
    }
    EQUAL(PmuWriteData(&self, rows, length), 1071);
    REFUSED(PmuBeginWrite(NULL, &attr, 0), NULL, 1081);
    attr.numEvt = 0;
    REFUSED(PmuBeginWrite("perf.data", &attr, 0), NULL, 1070);
    PmuDataFree(rows);
    return 0;
}
