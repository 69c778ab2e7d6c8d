/* Scenarios for libkperf-pmu, in libkperf's names alone. */
#include "tests/clients/tasks.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *latest_error(void) {
    return Perror();
}

static uint64_t read_total(int pd) {
    struct PmuData *data;
    uint64_t total = 0;
    int count = PmuRead(pd, &data);

    EXPECT(count > 0);
    for (int i = 0; i < count; i++)
        total += data[i].count;
    PmuDataFree(data);
    return total;
}

static void counts_are_what_happened_since_the_last_enable_or_read(void) {
    int pd = open_counter(SELF);
    struct PmuData *data;

    write_watched(1);
    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(100);
    EXPECT_EQ(read_total(pd), 100);
    write_watched(20);
    EXPECT_EQ(read_total(pd), 20);
    write_watched(3);
    EXPECT_EQ(PmuDisable(pd), 0);
    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(7);
    EXPECT_EQ(PmuDisable(pd), 0);
    write_watched(1);
    EXPECT(PmuRead(pd, &data) > 0);
    PmuClose(pd);
    EXPECT_TEXT(data->evt, watched_event());
    EXPECT_TEXT(data->comm, "pmu");
    EXPECT(data->pid == getpid() && data->tid == getpid() && data->groupId == -1);
    EXPECT(data->count == 7 && data->countPercent == 1 && !data->stack);
    PmuDataFree(data);
}

static void *write_fifty(void *tid) {
    *(int *)tid = gettid();
    write_watched(50);
    return NULL;
}

static void later_threads_are_counted_and_get_rows_if_asked(void) {
    int folded = open_counter(SELF);
    int apart = open_task(COUNTING, watched_event(), SELF, (struct PmuAttr){.includeNewFork = 1});
    struct PmuData *data;
    pthread_t thread;
    int tid;

    EXPECT_EQ(PmuEnable(folded) | PmuEnable(apart), 0);
    EXPECT_EQ(pthread_create(&thread, NULL, write_fifty, &tid), 0);
    EXPECT_EQ(pthread_join(thread, NULL), 0);
    write_watched(4);
    for (int i = 0; i < 2; i++) {
        uint64_t total = 0, its_own = 0;

        /* A row may come late, but nothing may be counted twice meanwhile. */
        for (int reads = 0; reads < 3; reads++, PmuDataFree(data), usleep(10000))
            for (int row = PmuRead(i ? apart : folded, &data); row-- > 0;) {
                total += data[row].count;
                its_own += data[row].tid == tid;
            }
        EXPECT_EQ(total, 54);
        EXPECT_EQ(its_own > 0, i);
    }
    PmuClose(folded);
    PmuClose(apart);
}

static void groups_are_kept_together_under_the_given_names(void) {
    char *events[] = {"page-faults", "task-clock", watched_event()};
    struct EvtAttr each[] = {{.groupId = 5}, {.groupId = -1}, {.groupId = 5, .excludeKernel = 1}};
    struct PmuAttr attr = {.evtList = events,
                           .numEvt = 3,
                           .evtAttr = each,
                           .numEvtAttr = 3,
                           .pidList = (int[]){SELF},
                           .numPid = 1};
    int pd = PmuOpen(COUNTING, &attr);
    struct PmuData *data;

    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(9);
    EXPECT(PmuRead(pd, &data) >= 3);
    EXPECT_TEXT(data[0].evt, "page-faults");
    EXPECT_TEXT(data[1].evt, events[2]);
    EXPECT_TEXT(data[2].evt, "task-clock");
    EXPECT(data[1].count == 9 && data[1].groupId == 5 && data[2].groupId == -1);
    PmuDataFree(data);
    PmuClose(pd);
}

static void the_system_is_counted_by_cpu_with_its_topology(void) {
    struct PmuAttr attr = {.evtList = (char *[]){"cpu-clock"}, .numEvt = 1};
    int pd = PmuOpen(COUNTING, &attr);
    struct PmuData *data;

    EXPECT_EQ(PmuCollect(pd, 20, 100), 0);

    int count = PmuRead(pd, &data);
    EXPECT_EQ(count, sysconf(_SC_NPROCESSORS_ONLN));
    for (int i = 0; i < count; i++)
        EXPECT(data[i].count >= 19000000 && data[i].cpuTopo->coreId == data[i].cpu &&
               data[i].cpuTopo->socketId >= 0 && (i == 0 || data[i].cpu > data[i - 1].cpu));
    PmuDataFree(data);
    PmuClose(pd);
}

static void samples_have_stacks_and_lines_and_append_across_reads(void) {
    struct PmuAttr attr = {.period = 1, .callStack = 1, .symbolMode = RESOLVE_ELF_DWARF};
    int pd = open_task(SAMPLING, watched_event(), SELF, attr);
    struct PmuData *data, *all = NULL;

    for (int round = 1; round <= 3; round++) {
        EXPECT_EQ(PmuEnable(pd), 0);
        write_watched(20);
        EXPECT_EQ(PmuRead(pd, &data), 20);
        EXPECT_EQ(PmuAppendData(data, &all), 20 * round);
        PmuDataFree(data);
    }
    EXPECT(PmuRead(pd, &data) == 0 && !data && Perrorno() == SUCCESS);
    PmuClose(pd);
    EXPECT_EQ(PmuAppendData(data, &all), 60);
    EXPECT_EQ(PmuAppendData(all, &all), 120);
    for (int i = 0; i < 120; i++) {
        const struct Stack *stack = all[i].stack;
        const struct Symbol *leaf = stack->symbol;

        EXPECT(all[i].tid == getpid() && all[i].period == 1 && all[i].cpuTopo->coreId >= 0);
        EXPECT(i % 60 == 0 || all[i].ts >= all[i - 1].ts);
        EXPECT_TEXT(leaf->symbolName, "write_watched");
        EXPECT_TEXT(basename(leaf->fileName), "scenario.c");
        EXPECT_EQ(leaf->lineNum, watched_line);
        EXPECT_EQ(leaf->addr - leaf->offset, (uintptr_t)write_watched);
        EXPECT(!stack->prev && stack->next->prev == stack);
        EXPECT_TEXT(stack->next->symbol->symbolName, __func__);
        EXPECT_TEXT(stack->next->next->symbol->symbolName, "main");
    }
    PmuDataFree(all);
}

static void expect_period(struct PmuAttr attr, int period) {
    int pd = open_task(SAMPLING, watched_event(), SELF, attr);
    struct PmuData *data;

    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(20000);

    /* Each CPU keeps its own remainder. */
    int count = PmuRead(pd, &data);
    EXPECT(count <= 20000 / period && count > 20000 / period - sysconf(_SC_NPROCESSORS_ONLN));
    EXPECT(count > 0 && data->period == (uint64_t)period && !data->stack);
    PmuDataFree(data);
    PmuClose(pd);
}

static void the_period_is_the_tasks_or_else_the_events_or_else_4000(void) {
    struct EvtAttr own = {.groupId = -1, .period = 10};

    expect_period((struct PmuAttr){.period = 100, .evtAttr = &own, .numEvtAttr = 1}, 100);
    expect_period((struct PmuAttr){.evtAttr = &own, .numEvtAttr = 1}, 10);
    expect_period((struct PmuAttr){.evtAttr = &own}, 4000);
    expect_period((struct PmuAttr){0}, 4000);
}

static void libkperfs_modes_change_no_count(void) {
    const struct PmuAttr modes[] = {
        {.cpuList = (int[]){-1}, .numCpu = 1}, {.enableBpf = 1}, {.excludeGuest = 1}};

    for (size_t i = 0; i < sizeof(modes) / sizeof(*modes); i++) {
        int pd = open_task(COUNTING, watched_event(), SELF, modes[i]);

        EXPECT_EQ(PmuEnable(pd), 0);
        write_watched(12);
        EXPECT_EQ(read_total(pd), 12);
        PmuClose(pd);
    }
    expect_period((struct PmuAttr){.period = 50, .perThread = 1}, 50);
}

static void names_may_be_asked_for_later(void) {
    int pd = open_task(SAMPLING, watched_event(), SELF,
                       (struct PmuAttr){.period = 1, .symbolMode = RESOLVE_DELAY_DWARF});
    struct PmuData *data, foreign = {0};

    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(1);
    EXPECT_EQ(PmuRead(pd, &data), 1);
    EXPECT_EQ(ResolvePmuDataSymbol(data), SUCCESS);
    EXPECT_TEXT(data->stack->symbol->symbolName, "write_watched");
    EXPECT_EQ(data->stack->symbol->firstLine, watched_line - 2);
    EXPECT_TEXT(data->stack->symbol->mntPoint, "");
    EXPECT_EQ(ResolvePmuDataSymbol(&foreign), LIBPERF_ERR_PMU_DATA_NO_FOUND);
    EXPECT_EQ((PmuExit(pd), Perrorno()), SUCCESS);
    PmuDataFree(data);
    PmuClose(pd);
    EXPECT_EQ((PmuExit(pd), Perrorno()), LIBPERF_ERR_INVALID_PD);
}

static const char *field_in_record(struct SampleRawData *raw, const char *name) {
    const struct SampleRawField *field = PmuGetFieldExp(raw, name);

    EXPECT(field && strstr(field->fieldStr, name));
    EXPECT_TEXT(field->fieldName, name);
    return raw->data + field->offset;
}

static void a_tracepoints_record_has_the_layout_of_its_format(void) {
    struct child child = {0};
    int pd = open_task(SAMPLING, "syscalls:sys_enter_write", SELF, (struct PmuAttr){.period = 1});
    int execs =
        open_task(SAMPLING, "sched:sched_process_exec", SELF, (struct PmuAttr){.period = 1});
    struct PmuData *data;
    uint32_t word;
    uint64_t number;

    EXPECT_EQ(PmuEnable(pd) | PmuEnable(execs), 0);
    EXPECT_EQ(write(777, "", 0), -1);
    EXPECT_EQ(PmuRead(pd, &data), 1);
    memcpy(&number, field_in_record(data->rawData, "fd"), sizeof(number));
    EXPECT_EQ(number, 777);
    memcpy(&word, field_in_record(data->rawData, "common_pid"), sizeof(word));
    EXPECT_EQ(word, getpid());

    const struct SampleRawField *field = PmuGetFieldExp(data->rawData, "count");
    EXPECT(field->offset == 32 && field->size == 8 && !field->isSigned);
    EXPECT(!PmuGetFieldExp(data->rawData, "size") && Perrorno() == LIBPERF_ERR_FIND_FIELD_LOSS);
    PmuDataFree(data);

    if (!(child.pid = fork()))
        _exit(execl("/bin/true", "true", NULL));
    child_wait(child);
    EXPECT_EQ(PmuRead(execs, &data), 1);
    memcpy(&word, field_in_record(data->rawData, "filename"), sizeof(word));
    EXPECT_TEXT(data->rawData->data + (word & 0xffff), "/bin/true");
    EXPECT_EQ(word >> 16, sizeof("/bin/true"));
    PmuDataFree(data);
    PmuClose(pd);
    PmuClose(execs);
}

static void blocked_time_comes_as_context_switches(void) {
    int pd = open_task(SAMPLING, watched_event(), SELF,
                       (struct PmuAttr){.period = 1, .blockedSample = 1});
    struct PmuData *data;
    uint64_t longest = 0, writes = 0;

    EXPECT_EQ(PmuEnable(pd), 0);
    usleep(50000);
    write_watched(3);
    EXPECT_EQ(PmuDisable(pd), 0);
    for (int i = PmuRead(pd, &data); i-- > 0;)
        if (strcmp(data[i].evt, watched_event()) == 0)
            writes++;
        else if (strcmp(data[i].evt, "context-switches") == 0 && data[i].period > longest)
            longest = data[i].period;
    EXPECT(longest >= 45000000);
    EXPECT_EQ(writes, 3);
    PmuDataFree(data);
    PmuClose(pd);
}

static void tracepoint_fields_are_read_by_name(void) {
    int pd = open_task(SAMPLING, "syscalls:sys_enter_write", SELF, (struct PmuAttr){.period = 1});
    int moves = open_task(SAMPLING, "task:task_rename", SELF, (struct PmuAttr){.period = 1});
    struct PmuData *data, *renamed;
    uint64_t number;
    char text[16];

    EXPECT_EQ(PmuEnable(pd) | PmuEnable(moves), 0);
    EXPECT_EQ(write(777, text, 13), -1);
    EXPECT_EQ(pthread_setname_np(pthread_self(), "renamed"), 0);
    EXPECT_EQ(PmuRead(pd, &data), 1);
    EXPECT_EQ(PmuRead(moves, &renamed), 1);
    PmuClose(pd);
    PmuClose(moves);

    struct SampleRawData *raw = data->rawData;
    EXPECT(PmuGetField(raw, "fd", &number, sizeof(number)) == 0 && number == 777);
    EXPECT(PmuGetField(raw, "count", &number, sizeof(number)) == 0 && number == 13);
    EXPECT(PmuGetField(raw, "buf", &number, sizeof(number)) == 0 && number == (uintptr_t)text);
    EXPECT_EQ(PmuGetField(renamed->rawData, "newcomm", text, sizeof(text)), 0);
    EXPECT_TEXT(text, "renamed");
    EXPECT_EQ(PmuGetField(renamed->rawData, "newcomm", text, 7), LIBPERF_ERR_INVALID_FIELD_ARGS);
    EXPECT_EQ(PmuGetField(NULL, "fd", text, 8), LIBPERF_ERR_INVALID_FIELD_ARGS);
    EXPECT_EQ(PmuGetField(raw, "size", &number, sizeof(number)), LIBPERF_ERR_FIND_FIELD_LOSS);
    PmuDataFree(data);
    PmuDataFree(renamed);
    EXPECT_EQ(PmuGetField(raw, "fd", &number, sizeof(number)), LIBPERF_ERR_INVALID_PMU_DATA);
}

static void two_tasks_collect_until_their_targets_exit(void) {
    struct child children[] = {child_start(100), child_start(2000)};
    int pds[] = {open_counter(children[0].pid), open_counter(children[1].pid)};

    EXPECT_EQ(PmuEnable(pds[0]) | PmuEnable(pds[1]), 0);
    child_release(children[0]);
    child_release(children[1]);
    EXPECT_EQ(PmuCollectV(pds, 2, -1), 0);
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(read_total(pds[i]), i ? 2000 : 100);
        child_wait(children[i]);
        PmuClose(pds[i]);
    }
}

static void *collect_for_ever(void *pd) {
    EXPECT_EQ(PmuCollect(*(int *)pd, -1), 0);
    return NULL;
}

static void another_thread_reads_stops_and_closes_a_collect(void) {
    for (int closing = 0; closing < 2; closing++) {
        int pd = open_counter(SELF);
        pthread_t thread;

        EXPECT_EQ(pthread_create(&thread, NULL, collect_for_ever, &pd), 0);
        do
            write_watched(1);
        while (read_total(pd) == 0);
        write_watched(30);
        EXPECT_ERROR(PmuCollect(pd, 1), LIBPERF_ERR_DEVICE_BUSY);
        (closing ? PmuClose : PmuStop)(pd);
        EXPECT_EQ(pthread_join(thread, NULL), 0);
        if (closing)
            continue;
        write_watched(1);
        EXPECT_EQ(read_total(pd), 30);
        PmuClose(pd);
    }
}

static void *use_a_task(void *nothing) {
    struct PmuData *data, *all = NULL;
    unsigned count;

    for (int i = 0; i < 5; i++) {
        int pd = open_task(COUNTING, "task-clock", SELF, (struct PmuAttr){0});

        EXPECT(PmuCollect(pd, 1) == 0 && PmuRead(pd, &data) > 0 && PmuAppendData(data, &all) > 0);
        PmuDataFree(data);
        PmuClose(pd);
        EXPECT_ERROR(PmuEnable(pd), LIBPERF_ERR_INVALID_PD);
    }
    EXPECT(PmuEventList(CORE_EVENT, &count) && count > 0);
    PmuDataFree(all);
    return nothing;
}

static void threads_use_the_library_at_once(void) {
    pthread_t threads[4];

    for (int i = 0; i < 4; i++)
        EXPECT_EQ(pthread_create(&threads[i], NULL, use_a_task, NULL), 0);
    for (int i = 0; i < 4; i++)
        EXPECT_EQ(pthread_join(threads[i], NULL), 0);
    EXPECT_EQ(Perrorno(), SUCCESS);
}

static void a_forked_child_has_its_own_tasks(void) {
    int pd = open_counter(SELF);
    struct PmuData *data;

    EXPECT(PmuEnable(pd) == 0 && PmuRead(pd, &data) > 0);

    pid_t pid = fork();
    if (pid == 0) {
        int own = open_counter(SELF);

        EXPECT_ERROR(PmuDisable(pd), LIBPERF_ERR_INVALID_PD);
        PmuClose(pd);
        EXPECT_EQ(PmuEnable(own), 0);
        write_watched(8);
        EXPECT_EQ(read_total(own), 8);
        PmuDataFree(data);
        EXPECT_EQ(Perrorno(), SUCCESS);
        _exit(0);
    }
    child_wait((struct child){.pid = pid});
    write_watched(2);
    EXPECT_EQ(read_total(pd), 10);
    PmuDataFree(data);
    PmuClose(pd);
}

static bool is_listed(enum PmuEventType type, const char *name) {
    unsigned count;
    const char **names = PmuEventList(type, &count);

    EXPECT(names);
    while (count && strcmp(names[count - 1], name) != 0)
        count--;
    return count;
}

static void events_are_listed_by_kind(void) {
    EXPECT(is_listed(CORE_EVENT, "page-faults") && !is_listed(TRACE_EVENT, "page-faults"));
    EXPECT(is_listed(TRACE_EVENT, "task:task_rename") && is_listed(ALL_EVENT, "task:task_rename"));
    EXPECT(!is_listed(UNCORE_EVENT, "page-faults"));
}

static void narrowing_and_loss_are_warned_of(void) {
    int pd = open_task(SAMPLING, "cpu-clock", SELF, (struct PmuAttr){0});
    struct PmuData *data;

    EXPECT_EQ(GetWarn(), KPERF_WARN_NARROWED);
    PmuClose(pd);
    pd = open_task(SAMPLING, watched_event(), SELF, (struct PmuAttr){.period = 1});
    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(atoi(arguments[0]));

    int count = PmuRead(pd, &data);
    EXPECT_EQ(GetWarn(), KPERF_WARN_LOST);
    EXPECT_EQ(count + atoi(GetWarnMsg()), atoi(arguments[0]));
    PmuDataFree(data);
    EXPECT(PmuRead(pd, &data) == 0 && GetWarn() != KPERF_WARN_LOST);
    PmuClose(pd);
}

const struct scenario scenarios[] = {
    SCENARIO(counts_are_what_happened_since_the_last_enable_or_read),
    SCENARIO(later_threads_are_counted_and_get_rows_if_asked),
    SCENARIO(groups_are_kept_together_under_the_given_names),
    SCENARIO(the_system_is_counted_by_cpu_with_its_topology),
    SCENARIO(samples_have_stacks_and_lines_and_append_across_reads),
    SCENARIO(the_period_is_the_tasks_or_else_the_events_or_else_4000),
    SCENARIO(libkperfs_modes_change_no_count),
    SCENARIO(names_may_be_asked_for_later),
    SCENARIO(a_tracepoints_record_has_the_layout_of_its_format),
    SCENARIO(blocked_time_comes_as_context_switches),
    SCENARIO(tracepoint_fields_are_read_by_name),
    SCENARIO(two_tasks_collect_until_their_targets_exit),
    SCENARIO(another_thread_reads_stops_and_closes_a_collect),
    SCENARIO(threads_use_the_library_at_once),
    SCENARIO(a_forked_child_has_its_own_tasks),
    SCENARIO(events_are_listed_by_kind),
    SCENARIO(narrowing_and_loss_are_warned_of),
    {0},
};
