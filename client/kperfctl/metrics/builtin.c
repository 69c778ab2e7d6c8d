/* Our own metrics: ratios of the kernel's generic events, and level 1 of top-down for each CPU. */
#include "client/kperfctl/metrics/definitions.h"

#define MISS_RATE(name, cache, what)                                                      \
    {                                                                                     \
        name "_miss_rate", cache "\\-load\\-misses / " cache "\\-loads", "100%", "Cache", \
            .description = "The share of loads from the " what " that miss it"            \
    }

/* clang-format off */
static const struct metric_text generic[] = {
    {"ipc", "instructions / cycles", NULL, "Summary", .description = "Instructions per cycle"},
    {"cpi", "cycles / instructions", NULL, NULL, .description = "Cycles per instruction"},
    {"cpus_utilized", "task\\-clock / 1e9 / duration_time", "1CPUs", "Summary;OS",
     .description = "CPU time over wall time"},
    {"page_fault_rate", "page\\-faults / duration_time", "1/s", "OS",
     .description = "Page faults in a second of wall time"},
    {"context_switch_rate", "context\\-switches / duration_time", "1/s", "OS",
     .description = "Context switches in a second of wall time"},
    {"branch_miss_rate", "branch\\-misses / branches", "100%", "Summary;Branches",
     .description = "The share of branches that are mispredicted"},
    {"branch_mpki", "branch\\-misses / instructions", "1000MPKI", "Branches",
     .description = "Mispredicted branches per thousand instructions"},
    {"cache_miss_rate", "cache\\-misses / cache\\-references", "100%", NULL,
     .description = "The share of cache references that miss; the CPU's driver chooses the cache"},
    {"cache_mpki", "cache\\-misses / instructions", "1000MPKI", NULL,
     .description = "Those misses per thousand instructions"},
    MISS_RATE("l1d", "L1\\-dcache", "level 1 data cache"),
    MISS_RATE("llc", "LLC", "last level of cache"),
    MISS_RATE("l1i", "L1\\-icache", "level 1 instruction cache"),
    MISS_RATE("dtlb", "dTLB", "data TLB"),
    MISS_RATE("itlb", "iTLB", "instruction TLB"),
    {"frontend_stall_rate", "stalled\\-cycles\\-frontend / cycles", "100%", "Stalls",
     .description = "The share of cycles in which the frontend has nothing to issue"},
    {"backend_stall_rate", "stalled\\-cycles\\-backend / cycles", "100%", "Stalls",
     .description = "The share of cycles in which the backend can take nothing"},
};

enum topdown_share {
    SHARE_FRONTEND,
    SHARE_BAD_SPECULATION,
    SHARE_RETIRING,
    SHARE_BACKEND,
    SHARE_SMT,
    SHARE_COUNT,
};

static const struct metric_text shares[SHARE_COUNT] = {
    {"frontend_bound",
     .description = "Pipeline slots that were empty for want of decoded instructions",
     .verdict = "The largest share is frontend-bound: the core waits for instructions, as it does "
                "when code is too large or too scattered for the instruction caches and TLB."},
    {"bad_speculation",
     .description = "Pipeline slots spent on work that was thrown away",
     .verdict = "The largest share is bad speculation: the core throws work away, mostly after "
                "branches that it cannot predict."},
    {"retiring",
     .description = "Pipeline slots that did useful work",
     .verdict = "The largest share is retiring: the core is doing useful work, so going faster "
                "takes fewer instructions, by a better algorithm or by vectors."},
    {"backend_bound",
     .description = "Pipeline slots that were empty because the backend could take no more",
     .verdict = "The largest share is backend-bound: the core has instructions, but waits for "
                "data from the caches or memory, or for long chains of arithmetic."},
    {"smt_contention",
     .description = "Pipeline slots that went to the core's other thread",
     .verdict = "The largest share is SMT contention: the other thread of the same core takes "
                "the slots, so this work would go faster on a core of its own."},
};

#define X86(name, terms) "cpu@" terms "\\,name\\=" name "@"
#define X86_EVENT(name, event, umask) X86(name, "event\\=" #event "\\,umask\\=" #umask)
#define X86_ANY(name, event, umask) X86(name, "event\\=" #event "\\,umask\\=" #umask "\\,any")

/* With SMT the slots are a core's: half of them are a thread's, and all while it runs alone. */
#define SKL_CYCLES X86_EVENT("CPU_CLK_UNHALTED.THREAD", 0x3c, 0)
#define SKL_SLOTS "(4 * (" X86_ANY("CPU_CLK_UNHALTED.THREAD_ANY", 0x3c, 0) " / 2"              \
    " if #SMT_on & #core_wide else " SKL_CYCLES " / 2 * (1 + "                                 \
    X86_EVENT("CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE", 0x3c, 0x02) " / "                          \
    X86_EVENT("CPU_CLK_UNHALTED.REF_XCLK", 0x3c, 0x01) ") if #SMT_on else " SKL_CYCLES "))"
#define SKL_RECOVERY "(" X86_ANY("INT_MISC.RECOVERY_CYCLES_ANY", 0x0d, 0x01) " / 2 if #SMT_on" \
    " else " X86_EVENT("INT_MISC.RECOVERY_CYCLES", 0x0d, 0x01) ")"
#define SKL_ISSUED X86_EVENT("UOPS_ISSUED.ANY", 0x0e, 0x01)
#define SKL_RETIRED X86_EVENT("UOPS_RETIRED.RETIRE_SLOTS", 0xc2, 0x02)
#define SKYLAKE {                                                               \
    X86_EVENT("IDQ_UOPS_NOT_DELIVERED.CORE", 0x9c, 0x01) " / " SKL_SLOTS,       \
    "(" SKL_ISSUED " - " SKL_RETIRED " + 4 * " SKL_RECOVERY ") / " SKL_SLOTS,   \
    SKL_RETIRED " / " SKL_SLOTS,                                                \
    "1 - frontend_bound - (" SKL_ISSUED " + 4 * " SKL_RECOVERY ") / " SKL_SLOTS}

/* From Ice Lake the CPU keeps the four shares, which add up only roughly to `slots`. */
#define ICL_PART(pmu, name) pmu "@topdown\\-" name "@"
#define ICL_SHARE(pmu, name) ICL_PART(pmu, name) " / (" ICL_PART(pmu, "retiring") " + " \
    ICL_PART(pmu, "bad\\-spec") " + " ICL_PART(pmu, "fe\\-bound") " + " ICL_PART(pmu, "be\\-bound") ")"
#define ICL_DROPPED(pmu, event) \
    " - " pmu "@event\\=" #event "\\,umask\\=0x10\\,name\\=INT_MISC.UOP_DROPPING@ / " pmu "@slots@"
#define ICL_CLEARS " + 5 * " \
    X86("INT_MISC.CLEARS_COUNT", "event\\=0x0d\\,umask\\=0x01\\,cmask\\=1\\,edge") " / cpu@slots@"
#define ICE_LAKE(pmu, frontend_correction, backend_correction) {  \
    ICL_SHARE(pmu, "fe\\-bound") frontend_correction,             \
    "max(1 - frontend_bound - retiring - backend_bound, 0)",      \
    ICL_SHARE(pmu, "retiring"),                                   \
    ICL_SHARE(pmu, "be\\-bound") backend_correction}

#define ZEN_SLOTS(width) " / (" #width " * " X86_EVENT("ls_not_halted_cyc", 0x76, 0) ")"
#define ZEN_EMPTY(why, umask) X86_EVENT("de_no_dispatch_per_slot." why, 0x1a0, umask)
#define ZEN_RETIRED X86_EVENT("ex_ret_ops", 0xc1, 0)
#define ZEN(width) {                                                                      \
    ZEN_EMPTY("no_ops_from_frontend", 0x01) ZEN_SLOTS(width),                             \
    "(" X86_EVENT("de_src_op_disp.all", 0xaa, 0x07) " - " ZEN_RETIRED ")" ZEN_SLOTS(width), \
    ZEN_RETIRED ZEN_SLOTS(width),                                                         \
    ZEN_EMPTY("backend_stalls", 0x1e) ZEN_SLOTS(width),                                   \
    ZEN_EMPTY("smt_contention", 0x60) ZEN_SLOTS(width)}

#define ARM(name, code) "r" #code "@name\\=" name "@"
#define ARM_CYCLES ARM("CPU_CYCLES", 11)
#define ARM_MISPREDICTS(factor) #factor " * " ARM("BR_MIS_PRED", 10) " / " ARM_CYCLES
#define ARM_STALLS(name, code, width, excess) \
    "(" ARM(name, code) excess ") / (" #width " * " ARM_CYCLES ")"
#define ARM_RETIRED ARM("OP_RETIRED", 3a) " / " ARM("OP_SPEC", 3b)
#define ARM_USED(width, excess) " * (1 - " ARM_STALLS("STALL_SLOT", 3f, width, excess) ")"
#define NEOVERSE(width, excess, in_frontend, backend_correction) {                              \
    ARM_STALLS("STALL_SLOT_FRONTEND", 3e, width, excess) " - " ARM_MISPREDICTS(in_frontend),    \
    "(1 - " ARM_RETIRED ")" ARM_USED(width, excess) " + " ARM_MISPREDICTS(4),                   \
    ARM_RETIRED ARM_USED(width, excess),                                                        \
    ARM_STALLS("STALL_SLOT_BACKEND", 3d, width, "") backend_correction}

#define HIP08_SLOTS " / (4 * " ARM_CYCLES ")"
#define KUNPENG_920 {                                                     \
    ARM("FETCH_BUBBLE", 2014) HIP08_SLOTS,                                \
    "(" ARM("INST_SPEC", 1b) " - " ARM("INST_RETIRED", 08) ")" HIP08_SLOTS, \
    ARM("INST_RETIRED", 08) HIP08_SLOTS,                                  \
    "1 - frontend_bound - bad_speculation - retiring"}

#define GOLDEN_COVE "GenuineIntel-6-(8F|CF|A[DE]|9[7A]|B[57AF]|A[AC])"
/* Those that came later get the CPU's own shares, with no correction. */
#define LATER_INTEL "GenuineIntel-6-([B-F][0-9A-F])|GenuineIntel-(18|19)-[0-9A-F]+"

/* The first row that matches is used. */
static const struct {
    const char *cpuid;
    bool hybrid;
    const char *formulas[SHARE_COUNT];
} topdown[] = {
    {"GenuineIntel-6-([4589]E|A[56]|55)", false, SKYLAKE},
    {"GenuineIntel-6-(7[DE]|6[AC]|8[CD]|A7)", false,
     ICE_LAKE("cpu", ICL_DROPPED("cpu", 0x0d), ICL_CLEARS)},
    {GOLDEN_COVE, false, ICE_LAKE("cpu", ICL_DROPPED("cpu", 0xad), "")},
    {GOLDEN_COVE, true, ICE_LAKE("cpu_core", ICL_DROPPED("cpu_core", 0xad), "")},
    {LATER_INTEL, false, ICE_LAKE("cpu", "", "")},
    {LATER_INTEL, true, ICE_LAKE("cpu_core", "", "")},
    {"AuthenticAMD-25-[167A][0-9A-F]", false, ZEN(6)},
    {"AuthenticAMD-26-[12467]?[0-9A-F]", false, ZEN(8)},
    {"0x410fd493", false, NEOVERSE(5, "", 1, " - " ARM_MISPREDICTS(3))},
    /* Before r0p3, N2 counts one stalled slot too many in every cycle. */
    {"0x410fd490", false, NEOVERSE(5, " - " ARM_CYCLES, 1, " - " ARM_MISPREDICTS(3))},
    {"0x410fd400", false, NEOVERSE(8, "", 4, "")},
    {"0x410fd4f0", false, NEOVERSE(8, "", 1, " - " ARM_MISPREDICTS(3))},
    {"0x480fd010", false, KUNPENG_920},
};
/* clang-format on */

static int add_topdown(struct metric_definitions *definitions, const char *const *formulas,
                       bool hybrid, struct error *error) {
    int r = 0;

    for (size_t i = 0; r == 0 && i < SHARE_COUNT && formulas[i]; i++) {
        struct metric_text text = shares[i];

        text.formula = formulas[i];
        text.scale_unit = "100%";
        text.groups = TOPDOWN_GROUP ";PipelineL1";
        text.pmu = hybrid ? "cpu_core" : NULL;
        r = metric_definitions_add(definitions, &text, NULL, error);
    }
    return r;
}

int metric_definitions_add_builtin(struct metric_definitions *definitions,
                                   const struct machine *machine, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(generic); i++) {
        int r = metric_definitions_add(definitions, &generic[i], NULL, error);

        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < COUNT_OF(topdown); i++)
        if (topdown[i].hybrid == machine->hybrid && machine_is(machine, topdown[i].cpuid))
            return add_topdown(definitions, topdown[i].formulas, machine->hybrid, error);
    return 0;
}
