/* Which counters are opened where, and how their values add up, on machines that we lack. */
#include "lib/privileged.h"
#include "lib/stat/shared_counters.h"
#include "tests/unit/suite.h"
#include "tests/unit/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#define X86_FORMAT "format/event config:0-7\nformat/umask config:8-15\n"
#define ABSENT_CONFIG 0xee

#define COUNTERS 6
#define ATOM_TYPE 10

/* The rules of the kernel's drivers. */
static int check_attr(const struct perf_event_attr *attr, const struct perf_event_attr *leader) {
    bool metric = attr->type == PERF_TYPE_RAW && (attr->config & ~UINT64_C(0x700)) == 0x8000;

    /* intel_pmu_hw_config(), and the group check of perf_event_open itself */
    if ((metric && leader->config != 0x400) || (attr != leader && attr->pinned))
        return -EINVAL;
    /* m1_pmu_set_event_filter() */
    if (attr->type == PERF_TYPE_HARDWARE && !attr->exclude_guest)
        return -EOPNOTSUPP;
    /* PERF_PMU_CAP_NO_EXCLUDE */
    if (attr->type > ATOM_TYPE && attr->exclude_guest)
        return -EINVAL;
    if (attr->config == ((uint64_t)ATOM_TYPE << 32 | PERF_COUNT_HW_BUS_CYCLES))
        return -ENOENT;
    return attr->config == ABSENT_CONFIG ? -ENOENT : 0;
}

int privileged_perf_open(struct perf_request *requests, size_t count, int cgroup_fd) {
    for (size_t i = 0; i < count; i++) {
        const struct perf_request *request = &requests[i];

        requests[i].result = request->leader >= COUNTERS
                                 ? -EINVAL
                                 : check_attr(&request->attr, &request[-request->leader].attr)
                                       ?: open("/dev/null", O_RDONLY | O_CLOEXEC);
    }
    return 0;
}

int privileged_perf_try(const struct perf_event_attr *attr, bool on_task, int cpu, int cgroup_fd) {
    return check_attr(attr, attr);
}

int privileged_perf_filter(int fd, const char *filter) {
    return -ENOSYS;
}

int privileged_proc_open(int32_t tid, enum proc_file file) {
    return -ENOSYS;
}

struct planned_machine {
    struct topology topology;
    struct target target;
    struct event_list events;
    struct open_plan plan;
    struct warnings warnings;
    struct buffer text;
};

static void machine_deinit(struct planned_machine *machine) {
    topology_deinit(&machine->topology);
    event_list_deinit(&machine->events);
    open_plan_deinit(&machine->plan);
    warnings_deinit(&machine->warnings);
    buffer_deinit(&machine->text);
}

/* The specs as TYPE:CONFIG@CPU, with a + before each that is in the group of the one before. */
static const char *plan_events(struct planned_machine *machine, const char *sysfs,
                               const char *events, enum target_kind kind, const char *cpus) {
    struct count_request request = {.target = &machine->target,
                                    .topology = &machine->topology,
                                    .events = &machine->events,
                                    .warnings = &machine->warnings,
                                    .quotas = &(struct quotas){0}};
    CLEANUP(event_groups_deinit) struct event_groups groups = {0};
    struct error error = {0};

    machine_deinit(machine);
    *machine = (struct planned_machine){.target = {.kind = kind, .cpus_given = cpus}};
    machine->warnings = WARNINGS_INIT;
    machine->target.tasks.items = &(struct target_task){.pid = 1};
    ck_assert_int_eq(topology_init(&machine->topology, sysfs), 0);
    machine->target.cpus = machine->topology.present;
    ck_assert_int_eq(cpus ? cpus_parse(cpus, &machine->target.cpus) : 0, 0);
    ck_assert_msg(event_list_parse(&machine->events, events, sysfs, 0, &error) == 0, "%s",
                  error.cause);
    ck_assert_int_eq(event_groups_plan(&groups, &request, NULL), 0);
    ck_assert_int_eq(open_plan_init(&machine->plan, &request, &groups), 0);
    ARRAY_FOREACH (planned, &machine->plan.list)
        buffer_printf(&machine->text, "%s%u:%" PRIx64 "@%d",
                      planned->spec.leader ? "+"
                      : machine->text.size ? " "
                                           : "",
                      planned->spec.attr.type, (uint64_t)planned->spec.attr.config,
                      planned->spec.cpu);
    return buffer_cstring(&machine->text);
}

#define EXPECT_PLAN(expected, ...)                                 \
    do {                                                           \
        const char *planned_ = plan_events(&machine, __VA_ARGS__); \
        ck_assert_str_eq(planned_, expected);                      \
    } while (0)

static const char *hybrid(void) {
    const char *sysfs = tree_new();

    tree_add_cpus(1, 1, 3, 1);
    tree_add_pmu("cpu_core", 4, X86_FORMAT "cpus 0-1");
    tree_add_pmu("cpu_atom", 10, X86_FORMAT "cpus 2");
    return sysfs;
}

static struct scaled_count total_of(const struct planned_machine *machine,
                                    const struct counter_value *values) {
    size_t spec_count = machine->plan.list.count;
    struct scaled_count total = {0};
    struct counter_value counts[8];

    memcpy(counts, values, spec_count * sizeof(*counts));
    ck_assert_int_eq(counts_fix_time_enabled(counts, 1, spec_count, &machine->plan.map), 0);
    ARRAY_FOREACH (entry, &machine->plan.map.entries) {
        struct scaled_count count = counts_scale(counts, entry);

        scaled_count_add(&total, &count);
    }
    return total;
}

START_TEST(software_events_are_read_as_one_group_and_hardware_events_are_not) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = tree_new();

    tree_add_cpus(1, 1, 2, 1);
    tree_add_pmu("cpu", 4, X86_FORMAT);
    EXPECT_PLAN("0:0@-1 0:1@-1 1:1@-1+1:2@-1", sysfs, "task-clock,cycles,faults,instructions",
                TARGET_TASKS, NULL);
    EXPECT_PLAN("1:1@0+1:2@0 1:1@1+1:2@1", sysfs, "task-clock,faults", TARGET_SYSTEM, NULL);
    EXPECT_PLAN("0:0@-1+0:1@-1", sysfs, "{ree,cycles,instructions}", TARGET_TASKS, NULL);
}

START_TEST(a_hybrid_cpu_gets_each_kinds_event_on_its_own_cores) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = hybrid();

    EXPECT_PLAN(
        "0:400000000@0+0:400000001@0 0:400000000@1+0:400000001@1 0:a00000000@2+0:a00000001@2",
        sysfs, "{cycles,instructions}", TARGET_SYSTEM, NULL);
    EXPECT_PLAN("10:3c@2", sysfs, "cpu_atom/event=0x3c/", TARGET_SYSTEM, NULL);
    EXPECT_PLAN("", sysfs, "cpu_atom/event=0x3c/", TARGET_SYSTEM, "0-1");
}

#define TOPDOWN                                                                             \
    X86_FORMAT "events/slots event=0,umask=4\nevents/topdown-retiring event=0,umask=0x80\n" \
               "events/topdown-fe-bound event=0,umask=0x82\n"

START_TEST(topdown_events_are_counted_behind_slots_however_they_are_written) {
    static const char *const plans[][2] = {
        {"{slots,topdown-retiring}", "4:400@-1+4:8000@-1"},
        {"{topdown-retiring,cycles,slots}", "4:400@-1+4:8000@-1+0:0@-1"},
        {"{cycles,r8200}", "4:400@-1+0:0@-1+4:8200@-1"},
        {"topdown-retiring,cycles,slots,topdown-fe-bound", "4:400@-1+4:8000@-1+4:8200@-1 0:0@-1"},
        {"topdown-retiring:u,topdown-fe-bound:k", "4:400@-1+4:8000@-1 4:400@-1+4:8200@-1"},
        {"topdown-retiring,topdown-retiring", "4:400@-1+4:8000@-1 4:400@-1+4:8000@-1"},
        {"{r1,r2,r3,r4,r8000,r8200}:W", "4:1@-1 4:2@-1 4:3@-1 4:4@-1 4:400@-1+4:8000@-1+4:8200@-1"},
    };
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = tree_new();

    tree_add_cpus(1, 1, 2, 1);
    tree_add_pmu("cpu", 4, TOPDOWN);
    for (size_t i = 0; i < COUNT_OF(plans); i++) {
        EXPECT_PLAN(plans[i][1], sysfs, plans[i][0], TARGET_TASKS, NULL);
        /* A leader that nobody named adds to no event's count. */
        ck_assert_uint_eq(machine.plan.map.entries.count, machine.events.events.count);
    }
}

START_TEST(a_topdown_event_needs_no_slots_on_an_efficient_core) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = hybrid();

    tree_add_pmu("cpu_core", 4, TOPDOWN);
    tree_add_pmu("cpu_atom", ATOM_TYPE, "events/topdown-retiring event=0xc2");
    EXPECT_PLAN("4:400@1+4:8000@1 10:c2@2", sysfs, "topdown-retiring", TARGET_SYSTEM, "1-2");
}

START_TEST(an_event_that_one_kind_of_core_lacks_names_the_spelling_that_works) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = hybrid();

    EXPECT_PLAN("", sysfs, "bus-cycles:u", TARGET_SYSTEM, NULL);
    ck_assert_ptr_nonnull(strstr(machine.warnings.list.items->message, "cpu_core/bus-cycles/"));
    EXPECT_PLAN("0:400000006@0 0:400000006@1", sysfs, "cpu_core/bus-cycles/", TARGET_SYSTEM, NULL);
}

START_TEST(a_weak_group_is_split_only_if_it_cannot_be_scheduled) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = tree_new();

    tree_add_cpus(1, 1, 1, 1);
    tree_add_pmu("cpu", 4, X86_FORMAT);
    EXPECT_PLAN("4:1@0 4:2@0 4:3@0 4:4@0 4:5@0 4:6@0 4:7@0 4:8@0+4:9@0 1:9@0", sysfs,
                "{r1,r2,r3,r4,r5,r6,r7}:W,{r8,duration_time,r9}:W", TARGET_SYSTEM, NULL);
}

START_TEST(a_pinned_event_that_lost_its_counter_is_not_counted_rather_than_exact) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = tree_new();

    tree_add_cpus(1, 1, 1, 1);
    tree_add_pmu("cpu", 4, X86_FORMAT);
    EXPECT_PLAN("1:9@0 0:0@0", sysfs, "cycles:D", TARGET_TASKS, NULL);

    /* In the error state, its own clocks stand still. */
    struct scaled_count half =
        total_of(&machine, (struct counter_value[]){{0, 80, 80}, {5, 40, 40}});
    struct scaled_count none = total_of(&machine, (struct counter_value[]){{0, 80, 80}, {0}});

    ck_assert(half.scaled && half.value == 10);
    ck_assert(none.enabled_ns == 80 && !none.running_ns);
}

START_TEST(a_task_that_moves_between_kinds_of_core_is_exact_unless_multiplexed) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};

    EXPECT_PLAN("1:9@0 1:9@1 1:9@2 0:400000000@0 0:400000000@1 0:a00000000@2", hybrid(), "cycles",
                TARGET_TASKS, NULL);

    /* It ran for 100 ns: 60 on CPU 0, none on CPU 1 and 40 on CPU 2. */
    struct counter_value counts[] = {{0, 100, 60},   {0, 100, 0}, {0, 100, 40},
                                     {600, 100, 60}, {0, 100, 0}, {200, 100, 40}};
    struct scaled_count total = total_of(&machine, counts);

    ck_assert_uint_eq(total.value, 800);
    ck_assert_uint_eq(total.enabled_ns, 100);
    ck_assert(!total.scaled && !total.partial);

    /* The time bases' clock need not agree with the events'. */
    struct counter_value skewed[] = {{0, 10003, 6002},   {0, 10003, 0}, {0, 10003, 4001},
                                     {600, 10000, 6000}, {0, 10000, 0}, {200, 10000, 4000}};

    total = total_of(&machine, skewed);
    ck_assert_uint_eq(total.value, 800);
    ck_assert(!total.scaled);

    counts[5] = (struct counter_value){50, 100, 10};
    total = total_of(&machine, counts);
    ck_assert_uint_eq(total.value, 800);
    ck_assert_uint_eq(total.raw, 650);
    ck_assert(total.scaled && !total.partial);

    counts[5] = (struct counter_value){0, 100, 0};
    total = total_of(&machine, counts);
    ck_assert_uint_eq(total.value, 600);
    ck_assert(total.partial);
}

START_TEST(a_multiplexed_count_is_never_exact_however_short_its_enabled_time) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    uint64_t seed = 1;

    plan_events(&machine, hybrid(), "cycles", TARGET_TASKS, NULL);
    for (int round = 0; round < 1000; round++) {
        struct counter_value counts[6];
        uint64_t truth = 0;

        /* Each counter ran for half of its CPU's time, and may know of no more than that. */
        for (size_t cpu = 0; cpu < 3; cpu++) {
            uint64_t half = UINT64_C(1) << test_random(&seed) % 30;

            counts[cpu] = (struct counter_value){0, 2 * half, 2 * half};
            counts[3 + cpu] = (struct counter_value){half, half << test_random(&seed) % 3, half};
            truth += 2 * half;
        }

        struct scaled_count total = total_of(&machine, counts);

        ck_assert(total.scaled);
        ck_assert_uint_eq(total.value, truth);
    }
}

START_TEST(the_xeons_uncore_units_are_opened_on_their_cpumask_and_never_on_tasks) {
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = tree_new();

    tree_add_xeon();
    EXPECT_PLAN("17:1@0+17:2@0 18:1@0+18:2@0 17:1@10+17:2@10 18:1@10+18:2@10", sysfs,
                "{imc_[01]/event=1/,imc_[01]/event=2/}", TARGET_SYSTEM, NULL);
    EXPECT_PLAN("9:2@10", sysfs, "power/energy-pkg/", TARGET_SYSTEM, "5-15");
    EXPECT_PLAN("0:0@-1", sysfs, "power/energy-pkg/,cycles", TARGET_TASKS, NULL);
}

START_TEST(rows_of_512_cpus_add_up_by_every_key) {
    static const size_t expected[] = {
        [AGGR_GLOBAL] = 1, [AGGR_CPU] = 512, [AGGR_CORE] = 256, [AGGR_NODE] = 8, [AGGR_SOCKET] = 4};
    CLEANUP(machine_deinit) struct planned_machine machine = {0};
    const char *sysfs = tree_new();

    tree_add_cpus(4, 2, 32, 2);
    plan_events(&machine, sysfs, "cycles", TARGET_SYSTEM, NULL);
    for (enum aggr_mode mode = AGGR_GLOBAL; mode <= AGGR_SOCKET; mode++) {
        CLEANUP(count_table_deinit)
        struct count_table table = count_table_init(mode, &machine.topology, 1);

        ARRAY_FOREACH (entry, &machine.plan.map.entries) {
            struct scaled_count *counts;

            ck_assert_int_eq(count_table_find(&table,
                                              &(struct aggr_id){entry->cpu, -1, -1, .cgroup = -1},
                                              &counts),
                             0);
            scaled_count_add(counts, &(struct scaled_count){.value = 1});
        }
        ck_assert_uint_eq(table.rows.count, expected[mode]);
        ARRAY_FOREACH (row, &table.rows)
            ck_assert_uint_eq(row->counts->value, 512 / expected[mode]);
    }
}

START_TEST(scaling_a_year_of_cycles_does_not_overflow) {
    struct counter_value year = {UINT64_C(50000000000000000), UINT64_C(31536000000000000),
                                 UINT64_C(15768000000000000)};

    ck_assert_uint_eq(
        counts_scale(&year, &(struct event_map_entry){.time_base = NO_SPEC, .multiplexable = true})
            .value,
        2 * year.value);
}

/* An event that fails its next reads with ECHILD, as a group does while a child exits. */
static struct {
    int fd;
    unsigned failures;
    bool enabled;
} fake_event = {.fd = -1};

/* Named so, since a fortified <unistd.h> defines read itself. */
ssize_t fake_read(int fd, void *out, size_t size) __asm__("read");

ssize_t fake_read(int fd, void *out, size_t size) {
    if (fd != fake_event.fd)
        return syscall(SYS_read, fd, out, size);
    errno = ECHILD;
    if (fake_event.failures && fake_event.failures--)
        return -1;
    memcpy(out, &(struct counter_value){.value = 7}, sizeof(struct counter_value));
    return sizeof(struct counter_value);
}

int ioctl(int fd, unsigned long request, ...) {
    ck_assert_int_eq(fd, fake_event.fd);
    fake_event.enabled = request == PERF_EVENT_IOC_ENABLE;
    return 0;
}

static const struct leader_list first_leader = {(size_t[]){0}, 1, 1};

static void fake_evlist_init(struct evlist *evlist) {
    ck_assert_int_eq(
        evlist_add_spec(evlist, (struct event_spec){.attr.type = PERF_TYPE_RAW, .cpu = -1}), 0);
    ck_assert_int_eq(evlist_add_point(evlist, &(struct target){0},
                                      (struct attach_point){.pid = 1, .tid = 1, .cgroup = -1},
                                      NULL),
                     0);
}

START_TEST(a_read_is_tried_again_only_where_it_may_sleep) {
    CLEANUP(evlist_deinit) struct evlist evlist = {0};
    struct counter_value count = {0};

    fake_evlist_init(&evlist);
    fake_event.fd = evlist.points.items->fds[0];
    fake_event.failures = 3;
    ck_assert_int_eq(
        counts_apply(&count, &evlist, &fake_event.fd, &first_leader, COUNT_ADD_AT_ONCE),
        -EWOULDBLOCK);
    ck_assert_uint_eq(fake_event.failures, 2);
    ck_assert_int_eq(counts_apply(&count, &evlist, &fake_event.fd, &first_leader, COUNT_ADD), 0);
    ck_assert_int_eq(
        counts_apply(&count, &evlist, &fake_event.fd, &first_leader, COUNT_ADD_AT_ONCE), 0);
    ck_assert_uint_eq(count.value, 14);
    fake_event.fd = -1;
}

START_TEST(a_restored_hardware_counter_is_disabled_unless_another_process_may_share_it) {
    CLEANUP(evlist_deinit) struct evlist evlist = {0};
    struct count_request request = {.target = &(struct target){.creds = &(struct client_creds){0}},
                                    .quotas = &(struct quotas){0}};
    struct snapshot out = {0};
    struct shared_counters *shared;

    fake_evlist_init(&evlist);
    for (int field = 0; field < 4; field++)
        buffer_varint(&out.bytes, 1);
    evlist_save(&evlist, &out);
    buffer_append(&out.bytes, &(uint64_t){0}, sizeof(uint64_t));
    buffer_varint(&out.bytes, 0);
    fake_event.fd = dup(out.fds.items[0]);

    struct snapshot_reader in = {.bytes = cursor_over(out.bytes.data, out.bytes.size),
                                 .fds = (int[]){fake_event.fd},
                                 .fd_count = 1,
                                 .shares_counters = _i};

    ck_assert_int_eq(shared_counters_restore(&in, &request, &shared), 0);
    ck_assert_int_eq(shared_counters_enable(shared, &first_leader, true), 0);
    ck_assert(fake_event.enabled);
    ck_assert_int_eq(shared_counters_enable(shared, &first_leader, false), 0);
    ck_assert_int_eq(fake_event.enabled, in.shares_counters);
    shared_counters_unref(shared);
    buffer_deinit(&out.bytes);
    array_deinit(&out.fds);
    fake_event.fd = -1;
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, topdown_events_are_counted_behind_slots_however_they_are_written);
    tcase_add_test(tests, a_topdown_event_needs_no_slots_on_an_efficient_core);
    tcase_add_test(tests, an_event_that_one_kind_of_core_lacks_names_the_spelling_that_works);
    tcase_add_test(tests, a_weak_group_is_split_only_if_it_cannot_be_scheduled);
    tcase_add_test(tests, a_pinned_event_that_lost_its_counter_is_not_counted_rather_than_exact);
    tcase_add_test(tests, software_events_are_read_as_one_group_and_hardware_events_are_not);
    tcase_add_test(tests, a_hybrid_cpu_gets_each_kinds_event_on_its_own_cores);
    tcase_add_test(tests, a_task_that_moves_between_kinds_of_core_is_exact_unless_multiplexed);
    tcase_add_test(tests, a_multiplexed_count_is_never_exact_however_short_its_enabled_time);
    add_test_unless(tests, the_xeons_uncore_units_are_opened_on_their_cpumask_and_never_on_tasks,
                    tree_xeon_missing());
    tcase_add_test(tests, a_read_is_tried_again_only_where_it_may_sleep);
    tcase_add_loop_test(
        tests, a_restored_hardware_counter_is_disabled_unless_another_process_may_share_it, 0, 2);
    tcase_add_test(tests, rows_of_512_cpus_add_up_by_every_key);
    tcase_add_test(tests, scaling_a_year_of_cycles_does_not_overflow);
}
