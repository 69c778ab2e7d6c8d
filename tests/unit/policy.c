#include "daemon/broker/policy/policy.h"

#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "tests/unit/suite.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define GROUPS(...) (gid_t[]){__VA_ARGS__}, COUNT_OF(((gid_t[]){__VA_ARGS__}))
#define TEN(text) text text text text text text text text text text

static struct policy *policy;
static struct error error;

static int load_file(const char *text, size_t size, uid_t owner, gid_t group, mode_t mode) {
    CLEANUP(closep) int fd = memfd_create("policy", 0);
    char path[64];

    ck_assert(!file_write_all(fd, text, size) && !fchown(fd, owner, group) && !fchmod(fd, mode));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    policy_free(TAKE_PTR(policy));
    error = (struct error){0};
    return policy_load(path, NULL, &policy, &error);
}

static int try_load(const char *text) {
    return load_file(text, strlen(text), geteuid(), getegid(), 0644);
}

static void load(const char *text) {
    int r = try_load(text);

    ck_assert_msg(r == 0, "%s", error.cause);
}

struct grant {
    unsigned rights;
    bool runtime_frames;
    uint64_t limits[QUOTA_COUNT];
};

static struct grant policy_grant(const struct policy *from, uid_t uid, const gid_t *groups,
                                 size_t count) {
    CLEANUP(freep) struct grant_info *info = calloc(1, GRANT_BYTES_MAX);
    struct grant grant;

    while (info->group_count < count)
        info->groups[info->group_count++] = *groups++;
    policy_apply(from, uid, info);
    grant.rights = info->rights;
    grant.runtime_frames = info->runtime_frames;
    memcpy(grant.limits, info->limits, sizeof(grant.limits));
    return grant;
}

START_TEST(without_a_file_everyone_has_own_and_room_for_a_large_process) {
    ck_assert_int_eq(policy_load(NULL, NULL, &policy, NULL), 0);

    struct grant grant = policy_grant(policy, 1000, GROUPS(1000));

    ck_assert_uint_eq(grant.rights, RIGHT_OWN);
    ck_assert_uint_ge(grant.limits[QUOTA_FDS], 2000 * 64 * 3);
    ck_assert_uint_ge(grant.limits[QUOTA_RING_BYTES], 64 * (4 * MIB + 64 * KIB));
    ck_assert_uint_ge(grant.limits[QUOTA_SESSIONS], 1024);
    ck_assert_uint_eq(grant.limits[QUOTA_KEEP_NS], NS_PER_S * 7 * 86400);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        ck_assert_uint_ge(policy_total(policy, kind), 2 * grant.limits[kind]);
}

START_TEST(runtime_frames_is_on_until_the_most_specific_section_turns_it_off) {
    load("[default]\nallow = own\n");
    ck_assert(policy_grant(policy, 20, GROUPS(5)).runtime_frames);
    load("[user 10]\nruntime-frames = no\n[group 1]\nruntime-frames = yes\n[group 2]\n"
         "runtime-frames = no\n[default]\nruntime-frames = no\n");
    ck_assert(!policy_grant(policy, 0, GROUPS(0)).runtime_frames);
    ck_assert(!policy_grant(policy, 20, GROUPS(2)).runtime_frames);
    ck_assert(policy_grant(policy, 20, GROUPS(1, 2)).runtime_frames);
    ck_assert(!policy_grant(policy, 10, GROUPS(1)).runtime_frames);
}

START_TEST(rights_add_up_over_the_sections_that_match) {
    load("[group 10]\nallow = kernel\n[user 10]\nallow = addresses\n[group 20]\n"
         "allow = system-count\n[default]\nallow = own\n[group 10]\nallow = tracepoints\n");
    ck_assert_uint_eq(policy_grant(policy, 20, GROUPS(5)).rights, RIGHT_OWN);
    ck_assert_uint_eq(policy_grant(policy, 10, GROUPS(5)).rights, RIGHT_OWN | RIGHT_ADDRESSES);
    ck_assert_uint_eq(policy_grant(policy, 5, GROUPS(5, 20, 10)).rights,
                      RIGHT_OWN | RIGHT_KERNEL | RIGHT_TRACEPOINTS | RIGHT_SYSTEM_COUNT);
    load("");
    ck_assert_uint_eq(policy_grant(policy, 5, GROUPS(0)).rights, 0);
}

START_TEST(a_users_quota_beats_the_largest_groups_which_beats_the_default) {
    load("[user 7]\nsessions = 1\n[group 11]\nsessions = 3\n[group 10]\nsessions = 2\n"
         "fds = unlimited\n[default]\nsessions = 4\n[total]\nsessions = 5\n");
    ck_assert_uint_eq(policy_grant(policy, 7, GROUPS(10, 11)).limits[QUOTA_SESSIONS], 1);
    ck_assert_uint_eq(policy_grant(policy, 7, GROUPS(10, 11)).limits[QUOTA_FDS], UINT64_MAX);
    ck_assert_uint_eq(policy_grant(policy, 8, GROUPS(10)).limits[QUOTA_SESSIONS], 2);
    ck_assert_uint_eq(policy_grant(policy, 8, GROUPS(10, 11)).limits[QUOTA_SESSIONS], 3);
    ck_assert_uint_eq(policy_grant(policy, 8, GROUPS(8)).limits[QUOTA_SESSIONS], 4);
    ck_assert_uint_eq(policy_total(policy, QUOTA_SESSIONS), 5);
}

START_TEST(root_has_every_right_and_only_its_symbolizer_and_idling_are_limited) {
    load("[user root]\nsessions = 0\n");

    struct grant grant = policy_grant(policy, 0, GROUPS(0));

    ck_assert_uint_eq(grant.rights, RIGHTS_ALL);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        ck_assert_uint_eq(grant.limits[kind], kind == QUOTA_SYMBOLIZER_BYTES ? GIB
                                              : kind == QUOTA_IDLE_NS        ? 60 * NS_PER_S
                                                                             : UINT64_MAX);
    ck_assert_ptr_nonnull(strstr(policy_warning(policy, 0), ":1: [user root] has no effect"));
}

static const char *const spellings[] = {
    "[group root]\nallow = own, system-count\nring-memory = 2M\n",
    "[group root]\r\nallow = own, system-count\r\nring-memory = 2M\r\n",
    "[group root]\rallow = own, system-count\rring-memory = 2M",
    "\xef\xbb\xbf[group root]\nallow=own,system-count,\nring-memory=2097152",
    "[GROUP ROOT]\nALLOW = OWN, System_Count\nRing_Memory = 2 mib\n",
    " [ group \t 0 ] \n\tallow\xc2\xa0= own system-count \n\n    ring-memory: 2048K\n",
    "[group \"root\"]\nallow = \"own, system-count\"\nring-memory = '2M' # quoted\n",
    "[group 'root']\nallow = \"own\", 'system-count'\nring-memory = \" 2M \"\n",
    "[group “root”]\nallow = “own, system-count”\nring-memory = ‘2M’\n",
    "; a\n[group root] # b\nallow = own# c\nallow = system-count ; kernel\nring-memory = 2M #\n",
    "[group root]\n#" TEN(TEN("long ")) "allow = kernel\nallow = own," TEN(
        TEN("   ")) "system-count\nring-memory = 2M\n",
};

START_TEST(the_way_a_file_is_typed_or_saved_makes_no_difference) {
    load(spellings[_i]);

    struct grant grant = policy_grant(policy, 5, GROUPS(0));

    ck_assert_uint_eq(grant.rights, RIGHT_OWN | RIGHT_SYSTEM_COUNT);
    ck_assert_uint_eq(grant.limits[QUOTA_RING_BYTES], 2 * MIB);
}

static const struct {
    const char *text;
    const char *cause;
} mistakes[] = {
    {"allow = own", ":1: 'allow' is outside any section"},
    {"\r\n\r\n[defaults]\r\n", ":3: [defaults] is not a section"},
    {"[default]\nallow = \"own, kernel", ":2: '\"own' is not a right"},
    {"[default]\nruntime-frames = off", ":2: 'off' is not a value for 'runtime-frames'"},
    {"[default]\nruntime-frames = no\nruntime-frames = yes", ":3: 'runtime-frames' has another"},
    {"[total]\nruntime-frames = no", ":2: [total] holds only quotas"},
    {"[user]", ":1: [user] is not"},
    {"[default x]", ":1: [default x] is not"},
    {"[ ]", ":1: [] is not"},
    {"[default", ":1: A section's heading must end"},
    {"[default] allow = own", ":1: A section's heading must end"},
    {"[default]\nallow = own, kernal\nbad", ":2: 'kernal' is not a right"},
    {"[default]\nallow = system", ":2: 'system' is not a right"},
    {"[default]\nallow = own,\n  kernel", ":3: 'kernel' is neither"},
    {"[default]\ndeny = own", ":2: 'deny' is not a key"},
    {"[default]\n= own", ":2: '' is not a key"},
    {"[default]\nfds = -1", ":2: '-1' is not a value for 'fds'"},
    {"[default]\nfds = 1,000", ":2: '1,000' is not a value"},
    {"[default]\nfds =", ":2: '' is not a value"},
    {"[default]\nfds = 1\n[default]\nfds = 2", ":4: 'fds' has another value on line 2"},
    {"[total]\nallow = own", ":2: [total] holds only quotas"},
    {"[total]\nkeep-finished = 1d", ":2: 'keep-finished' has no total"},
    {"[user no-such-user]\nallow = all", ":2: 'all' is not a right"},
    {"[default]\nallow = " TEN(TEN(TEN("own,"))), ":2: This setting is longer"},
};

START_TEST(a_mistake_is_an_error_that_names_its_line) {
    ck_assert_int_eq(try_load(mistakes[_i].text), -EINVAL);
    ck_assert_msg(strstr(error.cause, mistakes[_i].cause), "got: %s", error.cause);
    ck_assert_str_ne(error.remedy, "");
    ck_assert_ptr_null(policy);
}

START_TEST(what_is_not_a_text_file_is_refused) {
    ck_assert_int_eq(load_file("[default]\n\0x", 12, geteuid(), getegid(), 0644), -EINVAL);
    ck_assert_ptr_nonnull(strstr(error.cause, ":2: "));
    ck_assert_int_eq(policy_load("/", NULL, &policy, NULL), -EINVAL);
    ck_assert_int_eq(policy_load("/no/such/file", NULL, &policy, NULL), -ENOENT);
}

START_TEST(an_unknown_account_is_a_warning_and_gives_nobody_anything) {
    load("[default]\n[group no-such-group]\nallow = kernel\n[user 4294967301]\nallow = own\n");
    ck_assert_uint_eq(policy_grant(policy, 5, GROUPS(0, 5)).rights, 0);
    ck_assert_ptr_nonnull(strstr(policy_warning(policy, 0), ":2: [group no-such-group]"));
    ck_assert_ptr_nonnull(strstr(policy_warning(policy, 1), ":4: "));
    ck_assert_ptr_null(policy_warning(policy, 2));
}

START_TEST(a_user_is_found_by_name) {
    load("[user nobody]\nallow = kernel\n");
    ck_assert_uint_eq(policy_grant(policy, getpwnam("nobody")->pw_uid, NULL, 0).rights,
                      RIGHT_KERNEL);
}

START_TEST(root_refuses_a_file_that_others_can_write) {
    ck_assert_int_eq(load_file("", 0, 0, 0, 0664), 0);
    ck_assert_int_eq(load_file("", 0, 0, 5, 0640), 0);
    ck_assert_int_eq(load_file("", 0, 0, 5, 0664), -EACCES);
    ck_assert_int_eq(load_file("", 0, 0, 0, 0646), -EACCES);
    ck_assert_int_eq(load_file("", 0, 5, 0, 0444), -EACCES);
}

START_TEST(a_damaged_file_loads_or_names_a_line) {
    uint64_t seed = 1;

    for (int round = 0; round < 2000; round++) {
        char text[] = "[default]\nallow = own, kernel\n[total]\r\nfds = 5 # x\nring-memory=1G\n";

        for (int i = 0; i < 3; i++)
            text[test_random(&seed) % (sizeof(text) - 1)] =
                "[]=:# \r\n\xef\xc2x"[test_random(&seed) % 11];
        if (try_load(text) < 0)
            ck_assert_msg(!strncmp(error.cause, "/proc/self/fd/", 14), "%s", error.cause);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, without_a_file_everyone_has_own_and_room_for_a_large_process);
    tcase_add_test(tests, runtime_frames_is_on_until_the_most_specific_section_turns_it_off);
    tcase_add_test(tests, rights_add_up_over_the_sections_that_match);
    tcase_add_test(tests, a_users_quota_beats_the_largest_groups_which_beats_the_default);
    tcase_add_test(tests, root_has_every_right_and_only_its_symbolizer_and_idling_are_limited);
    tcase_add_loop_test(tests, the_way_a_file_is_typed_or_saved_makes_no_difference, 0,
                        COUNT_OF(spellings));
    tcase_add_loop_test(tests, a_mistake_is_an_error_that_names_its_line, 0, COUNT_OF(mistakes));
    tcase_add_test(tests, what_is_not_a_text_file_is_refused);
    tcase_add_test(tests, an_unknown_account_is_a_warning_and_gives_nobody_anything);
    tcase_add_test(tests, a_user_is_found_by_name);
    tcase_add_test(tests, a_damaged_file_loads_or_names_a_line);
    add_test_unless(tests, root_refuses_a_file_that_others_can_write,
                    geteuid() ? "needs root" : NULL);
}
