/* The resolver with a real symbolizer, or with one that misbehaves. */
#include "daemon/ipc/rights.h"
#include "daemon/worker/symclient/request.h"
#include "lib/base/clock.h"
#include "tests/unit/local_opener.h"
#include "tests/unit/suite.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

static struct quota fds, stored, memory;
static struct symbolizer_client *symclient;
static struct warnings warnings;
static struct arena arena;
static struct resolver *resolver;
static char program[PATH_MAX];
static char copy[64];
static char jit_path[64];

static int find_offset(struct dl_phdr_info *info, size_t size, void *address) {
    (void)size;
    for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++)
        if (at->p_type == PT_LOAD && at->p_flags & PF_X)
            *(uint64_t *)address += at->p_offset - at->p_vaddr - info->dlpi_addr;
    return 1;
}

static const char *name_at(struct dso *dso, uint64_t offset) {
    struct frame_query query = {.dso = dso, .offset = offset};

    resolver_name(resolver, &query, 1, false, &arena);
    return query.function_count ? query.functions->name : "";
}

static uint64_t known_offset(void) {
    uint64_t offset = (uintptr_t)add_tests;

    dl_iterate_phdr(find_offset, &offset);
    return offset;
}

static const char *known_name(struct dso *dso) {
    return name_at(dso, known_offset());
}

static bool has_warning(const char *code) {
    ARRAY_FOREACH (warning, &warnings.list)
        if (strcmp(warning->code, code) == 0)
            return true;
    return false;
}

/* File times move in ticks. */
static void let_time_pass(void) {
    clock_sleep_ns(25 * NS_PER_MS);
}

static void write_copy(void) {
    CLEANUP(closep) int from = open(program, O_RDONLY);
    CLEANUP(closep) int to = open(copy, O_WRONLY | O_CREAT | O_TRUNC, 0644);

    ck_assert_int_gt(sendfile(to, from, NULL, GIB), 0);
}

static void set_up(void) {
    fds = (struct quota){.label = quota_label(QUOTA_FDS, false), .limit = 100};
    stored.limit = memory.limit = GIB;
    warnings = WARNINGS_INIT;
    ck_assert(realpath("/proc/self/exe", program));
    snprintf(copy, sizeof(copy), "/tmp/kperf-resolver-%d", getpid());
    snprintf(jit_path, sizeof(jit_path), "/tmp/perf-%d.map", getpid());
    ck_assert_int_eq(symbolizer_client_new(geteuid(), &fds, &stored, &memory, &symclient), 0);
    ck_assert_int_eq(resolver_new(symclient, &warnings, &resolver), 0);
}

static void tear_down(void) {
    resolver_free(resolver);
    symbolizer_client_free(symclient);
    warnings_deinit(&warnings);
    arena_deinit(&arena);
    unlink(copy);
    unlink(jit_path);
    ck_assert_uint_eq(fds.own.used, 0);
    ck_assert_uint_eq(stored.own.used, 0);
}

DEFINE_CLEANUP(struct dso, dso_unref)
#define DSO CLEANUP(dso_unrefp) struct dso

START_TEST(a_file_is_held_once_however_often_it_is_mapped) {
    DSO *first = local_map(resolver, program);
    uint64_t used = fds.own.used;
    DSO *second = local_map(resolver, program);

    ck_assert_ptr_eq(first, second);
    ck_assert_uint_eq(fds.own.used, used);
    ck_assert_str_eq(known_name(first), "add_tests");
    ck_assert_uint_eq(warnings.list.count, 0);
}

START_TEST(a_full_fd_quota_costs_names_and_is_named) {
    fds.limit = 0;

    DSO *dso = local_map(resolver, program);

    ck_assert_str_eq(known_name(dso), "");
    ck_assert(has_warning("fileQuota"));
}

START_TEST(every_dso_is_charged_as_stored_bytes_even_without_a_file) {
    static char lost[PATH_MAX - 1];
    const struct mapping_event events[] = {
        local_event(program),
        local_event(memset(lost, 'x', sizeof(lost) - 1)),
        {.kind = DSO_JIT, .pid = getpid(), .path = ""},
        {.kind = DSO_VDSO, .path = "[vdso]"},
    };
    DSO *dso = NULL;

    stored.limit = sizeof(struct dso_priv);
    ck_assert_int_eq(resolver_map(resolver, &events[_i], &dso), -EDQUOT);
    stored.limit = GIB;
    ck_assert_int_eq(resolver_map(resolver, &events[_i], &dso), 0);
    ck_assert_uint_gt(stored.own.used, sizeof(struct dso_priv) + strlen(events[_i].path));
}

START_TEST(another_file_at_the_path_gives_no_names) {
    struct mapping_event event = local_event(program);
    DSO *dso = NULL;

    write_copy();
    event.path = copy;
    event.time = clock_now_ns();
    ck_assert_int_eq(resolver_map(resolver, &event, &dso), 0);
    ck_assert_str_eq(known_name(dso), "");
    ck_assert(has_warning("fileGone"));
}

START_TEST(an_inode_written_after_the_mapping_gives_no_names_even_if_it_is_held) {
    uint64_t before = clock_now_ns();
    DSO *early = NULL;

    let_time_pass();
    write_copy();

    DSO *late = local_map(resolver, copy);
    struct mapping_event event = local_event(copy);

    event.time = before;
    ck_assert_int_eq(resolver_map(resolver, &event, &early), 0);
    ck_assert_str_eq(known_name(late), "add_tests");
    ck_assert_str_eq(known_name(early), "");
    ck_assert(has_warning("fileChanged"));
}

START_TEST(a_rewrite_that_restores_size_and_time_is_noticed) {
    struct stat status;

    write_copy();
    ck_assert_int_eq(stat(copy, &status), 0);

    DSO *dso = local_map(resolver, copy);

    let_time_pass();
    write_copy();
    utimensat(AT_FDCWD, copy, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
    ck_assert_str_eq(known_name(dso), "");
    ck_assert(has_warning("fileChanged"));
}

START_TEST(a_mapped_file_may_be_renamed_or_deleted_before_its_lookup_but_not_rewritten) {
    enum {
        REWRITTEN,
        RENAMED,
        DELETED
    };
    DSO *dso = NULL;
    struct stat status;

    write_copy();
    ck_assert_int_eq(stat(copy, &status), 0);

    CLEANUP(closep) int mapped = local_mapped_fd = open(copy, O_PATH);
    struct mapping_event event = local_event(copy);

    let_time_pass();
    if (_i == REWRITTEN) {
        write_copy();
        utimensat(AT_FDCWD, copy, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
    } else {
        ck_assert_int_eq(_i == RENAMED ? rename(copy, jit_path) : unlink(copy), 0);
    }
    ck_assert_int_ge(mapped, 0);
    ck_assert_int_eq(resolver_map(resolver, &event, &dso), 0);
    ck_assert_str_eq(known_name(dso), _i == REWRITTEN ? "" : "add_tests");
}

START_TEST(a_lookup_that_hangs_is_not_repeated_until_it_returns) {
    local_hung_path = program;
    for (int i = 0; i < 5; i++) {
        DSO *dso = local_map(resolver, program);

        ck_assert_str_eq(known_name(dso), "");
    }
    ck_assert_uint_eq(local_hangs, 1);
    ck_assert(has_warning("fileSystemHung"));

    /* As if that were long ago. */
    symclient->dsos.lookups.stalled_at = 0;

    DSO *still_hung = local_map(resolver, program);

    local_hung_path = NULL;

    DSO *recovered = local_map(resolver, program);

    ck_assert_uint_eq(local_hangs, 1);
    ck_assert_str_eq(known_name(still_hung), "");
    ck_assert_str_eq(known_name(recovered), "add_tests");
}

static void write_jit_map(const char *mode, const char *text) {
    FILE *file = fopen(jit_path, mode);

    ck_assert(file);
    fputs(text, file);
    fclose(file);
    resolver_poll(resolver);
}

START_TEST(a_jit_epoch_rises_only_when_an_answer_has_become_wrong) {
    struct mapping_event event = {.kind = DSO_JIT, .pid = getpid(), .time = clock_now_ns()};
    DSO *dso = NULL;

    unlink(jit_path);
    ck_assert_int_eq(resolver_map(resolver, &event, &dso), 0);
    ck_assert_str_eq(name_at(dso, 0x1000), "");
    write_jit_map("w", "1000 10 first\n");
    ck_assert_uint_eq(dso->epoch, 1);
    ck_assert_str_eq(name_at(dso, 0x1000), "first");
    ck_assert_str_eq(name_at(dso, 0x3000), "");
    write_jit_map("a", "2000 10 elsewhere\n1000 10 first\n");
    ck_assert_uint_eq(dso->epoch, 1);
    write_jit_map("a", "3000 10 missed\n");
    ck_assert_uint_eq(dso->epoch, 2);
    ck_assert_str_eq(name_at(dso, 0x1000), "first");
    write_jit_map("w", "1000 10 rewritten from the start, and longer than all that was there\n");
    ck_assert_uint_eq(dso->epoch, 3);
    ck_assert_str_eq(name_at(dso, 0x3000), "");
    ck_assert_uint_eq(warnings.list.count, 0);
}

/* Receives MESSAGE_HELLO and the first request. */
static struct symbolizer_shm *await_request(struct symbolizer_channel *channel) {
    CLEANUP(buffer_deinit) struct buffer body = {0};
    CLEANUP(closep) int fd = -1;

    if (channel_receive(channel, &body, &fd) < 0 || channel_receive(channel, &body, NULL) < 0)
        _exit(EXIT_FAILURE);
    return mmap(NULL, sizeof(struct symbolizer_shm), PROT_WRITE, MAP_SHARED, fd, 0);
}

static void die_twice_on_the_first_dso(int socket, unsigned starts) {
    if (starts >= 2)
        return;

    struct symbolizer_shm *shm = await_request(&(struct symbolizer_channel){.socket = socket});

    shm->dso = 1;
    shm->phase = PHASE_LOAD;
    _exit(EXIT_FAILURE);
}

START_TEST(a_file_that_crashes_the_symbolizer_costs_only_its_own_names) {
    write_copy();
    local_symbolizer = die_twice_on_the_first_dso;

    DSO *bad = local_map(resolver, copy);
    DSO *good = local_map(resolver, program);
    struct frame_query queries[] = {{bad, .offset = known_offset()},
                                    {good, .offset = known_offset()}};

    resolver_name(resolver, queries, 2, false, &arena);
    ck_assert_uint_eq(queries[0].function_count, 0);
    ck_assert_uint_eq(queries[1].function_count, 1);
    ck_assert(has_warning("fileBarred"));
}

static void send_random_replies(int socket, unsigned starts) {
    struct symbolizer_channel channel = {.socket = socket};
    struct symbolizer_shm *shm = await_request(&channel);
    struct buffer body = {0};
    uint64_t seed = starts;

    shm->dso = (uint32_t)test_random(&seed) | 2;
    for (uint64_t size = test_random(&seed) % 40; size; size--)
        buffer_byte(&body, (uint8_t)(test_random(&seed) % (starts % 2 ? 4 : 256)));
    _exit(channel_send(&channel, starts % 3 ? MESSAGE_REPLY : MESSAGE_FILE_REQUEST, &body,
                       starts % 5 ? -1 : socket) < 0);
}

START_TEST(malformed_replies_are_survived) {
    DSO *dso = local_map(resolver, program);
    struct mapping mapping = {0x1000, 0x2000, 0, dso};
    uint64_t registers[UNWIND_REGISTERS_MAX];

    for (size_t i = 0; i < COUNT_OF(registers); i++)
        registers[i] = 0x1234;
    local_symbolizer = send_random_replies;
    for (int round = 0; round < 10; round++) {
        struct unwind_query query = {&mapping, 1, .registers = registers};

        resolver_unwind(resolver, &query, 1, &arena);
        ck_assert_uint_eq(query.depth, 1);
        ck_assert_uint_eq(query.addresses[0], 0x1234);
        ck_assert_str_ne(known_name(dso), "add_tests");
    }
    ck_assert(has_warning("symbolizerFailed"));
    local_symbolizer = NULL;
    ck_assert_str_eq(known_name(dso), "add_tests");
}

static struct buffer canned; /* a reply about one DSO */
static uint64_t canned_delay;

static void give_canned_replies(int socket, unsigned starts) {
    struct symbolizer_channel channel = {.socket = socket};
    struct buffer request = {0};

    (void)starts;
    await_request(&channel);
    buffer_byte(&canned, 0);
    do
        clock_sleep_ns(canned_delay);
    while (channel_send(&channel, MESSAGE_REPLY, &canned, -1) >= 0 &&
           channel_receive(&channel, &request, NULL) >= 0);
    _exit(EXIT_SUCCESS);
}

static void can_answer(unsigned functions, const char *text) {
    buffer_string(&canned, NULL);
    buffer_string(&canned, text);
    buffer_append(&canned, (uint8_t[]){0, 0, 0, (uint8_t)functions}, 4);
    for (unsigned i = 0; i < functions; i++) {
        for (int field = 0; field < 3; field++)
            buffer_string(&canned, text);
        buffer_varint(&canned, 2);
        buffer_varint(&canned, 1);
    }
    local_symbolizer = give_canned_replies;
}

#define QUERIES 1000

static const struct frame_query *name_many(struct dso *dso) {
    static struct frame_query queries[QUERIES];

    for (size_t i = 0; i < QUERIES; i++)
        queries[i].dso = dso;
    resolver_name(resolver, queries, QUERIES, true, &arena);
    return queries;
}

START_TEST(huge_names_are_truncated_and_then_left_out) {
    static char text[4 * RESOLVER_STRING_MAX];
    DSO *dso = local_map(resolver, program);

    memset(text, 'x', sizeof(text) - 1);
    for (int i = 0; i < 4; i++)
        can_answer(INLINE_DEPTH_MAX, text);

    const struct frame_query *queries = name_many(dso);
    const struct function_name *first = queries->functions;
    const char *texts[] = {first->name, first->symbol, first->file, queries->kernel_module};

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        ck_assert_uint_eq(strlen(texts[i]), RESOLVER_STRING_MAX);
    ck_assert_uint_lt(arena.bytes, RESOLVER_ARENA_BYTES + MIB);
    ck_assert_uint_eq(queries[QUERIES - 1].function_count, 0);
    ck_assert(has_warning("namesTooBig"));
    ck_assert_uint_eq(warnings.list.count, 1);
}

/* Each reply comes well in time, but all of them together cannot. */
static void reply_in_a_trickle(void) {
    local_symbolizer = give_canned_replies;
    canned_delay = 2 * NS_PER_MS;
    symclient->timeout_ns = canned_delay * QUERIES / 10;
}

START_TEST(names_that_trickle_in_share_one_deadline) {
    DSO *dso = local_map(resolver, program);

    can_answer(1, "slow");
    reply_in_a_trickle();
    ck_assert_uint_eq(name_many(dso)[QUERIES - 1].function_count, 0);
    ck_assert(has_warning("symbolizerSlow"));
}

START_TEST(stacks_that_trickle_in_share_one_deadline) {
    static const uint64_t registers[UNWIND_REGISTERS_MAX];
    static struct unwind_query queries[QUERIES];
    DSO *dso = local_map(resolver, program);
    struct mapping mapping = {0, 0x1000, 0, dso};

    for (size_t i = 0; i < QUERIES; i++)
        queries[i] = (struct unwind_query){&mapping, 1, .registers = registers};
    /* Complete, with no cut or stack end, and one frame deep. */
    buffer_append(&canned, (uint8_t[13]){1, 0, 0, 1}, 13);
    reply_in_a_trickle();
    resolver_unwind(resolver, queries, QUERIES, &arena);
    ck_assert(!queries[QUERIES - 1].complete);
    ck_assert_uint_eq(queries[QUERIES - 1].depth, 1);
    ck_assert(has_warning("symbolizerSlow"));
}

START_TEST(the_wait_for_another_session_ends_at_the_deadline) {
    DSO *dso = local_map(resolver, program);

    LOCK_SCOPE(&symclient->process_lock);
    symclient->timeout_ns = NS_PER_MS;
    ck_assert_str_eq(known_name(dso), "");
    ck_assert(has_warning("symbolizerSlow"));
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_file_is_held_once_however_often_it_is_mapped);
    tcase_add_test(tests, a_full_fd_quota_costs_names_and_is_named);
    tcase_add_loop_test(tests, every_dso_is_charged_as_stored_bytes_even_without_a_file, 0, 4);
    tcase_add_test(tests, another_file_at_the_path_gives_no_names);
    tcase_add_test(tests, an_inode_written_after_the_mapping_gives_no_names_even_if_it_is_held);
    tcase_add_test(tests, a_rewrite_that_restores_size_and_time_is_noticed);
    tcase_add_loop_test(
        tests, a_mapped_file_may_be_renamed_or_deleted_before_its_lookup_but_not_rewritten, 0, 3);
    tcase_add_test(tests, a_lookup_that_hangs_is_not_repeated_until_it_returns);
    tcase_add_test(tests, a_jit_epoch_rises_only_when_an_answer_has_become_wrong);
    tcase_add_test(tests, a_file_that_crashes_the_symbolizer_costs_only_its_own_names);
    tcase_add_test(tests, malformed_replies_are_survived);
    tcase_add_test(tests, huge_names_are_truncated_and_then_left_out);
    tcase_add_test(tests, names_that_trickle_in_share_one_deadline);
    tcase_add_test(tests, stacks_that_trickle_in_share_one_deadline);
    tcase_add_test(tests, the_wait_for_another_session_ends_at_the_deadline);
}
