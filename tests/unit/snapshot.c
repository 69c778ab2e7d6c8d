/* Restoring sessions from snapshots, whole and damaged. tests/fuzz/snapshot.c goes further. */
#include "lib/record/sampling_evlist.h"
#include "tests/unit/saved_sessions.h"
#include "tests/unit/suite.h"

static ARRAY(struct buffer) sessions;

static void keep(const struct buffer *saved) {
    struct buffer copy = {0};

    buffer_append(&copy, saved->data, saved->size);
    ck_assert_int_eq(array_push(&sessions, copy), 0);
}

static int restore(const struct buffer *saved) {
    int fds[SAVED_FDS_MAX];
    struct snapshot_reader reader =
        saved_session_unpack(cursor_over(saved->data, saved->size), fds);
    int r = saved_session_restore(&reader, KPERF_PER_SYSTEM);

    for (size_t i = 0; i < reader.fd_count; i++)
        closep(&fds[i]);
    return r;
}

START_TEST(every_kind_comes_back_in_every_state) {
    saved_sessions_make(keep);
    ck_assert_uint_eq(sessions.count, 6 * SAVED_STATES);
    ARRAY_FOREACH (saved, &sessions)
        ck_assert_msg(restore(saved) == 0, "session %td was refused", saved - sessions.items);
}

/* Most of a snapshot is the zeros of attrs and counts, where nothing refers to anything. */
static bool is_amid_zeros(const uint8_t *byte) {
    return memcmp(byte - 4, (uint8_t[8]){0}, 8) == 0;
}

/* Turns a flag, a state, an index or a count into its neighbour. */
static void flip_lowest_bit(uint8_t bytes[static 4]) {
    bytes[0] ^= 1;
}

/* The varint keeps its length, so that what follows is still in place. */
static void zero_number(uint8_t bytes[static 4]) {
    for (size_t i = 0; i < 4 && (bytes[i] &= 0x80); i++)
        continue;
}

static void (*const damages[])(uint8_t bytes[static 4]) = {flip_lowest_bit, zero_number};

START_TEST(a_snapshot_with_any_byte_damaged_is_refused_or_can_be_served) {
    saved_sessions_make(keep);
    for (size_t i = 0; i < sessions.count; i++) {
        struct buffer *saved = &sessions.items[i];
        unsigned refused = 0;

        /* One that runs has the same parts as one that has stopped. */
        if (i % SAVED_STATES == 0)
            continue;
        for (size_t at = 4; at + 4 < saved->size; at++) {
            uint8_t *bytes = &saved->data[at];
            uint8_t whole[4];

            if (is_amid_zeros(bytes))
                continue;
            memcpy(whole, bytes, sizeof(whole));
            damages[_i](bytes);
            refused += memcmp(whole, bytes, sizeof(whole)) != 0 && restore(saved) < 0;
            memcpy(bytes, whole, sizeof(whole));
        }
        ck_assert_uint_gt(refused, 0);
    }
}

/* Events are reopened a group at a time, so no member may refer to a spec outside its group. */
START_TEST(only_groups_whose_members_follow_their_leader_are_restored) {
    CLEANUP(evlist_deinit) struct evlist saved = {0}, restored = {0};
    struct snapshot out = {0};
    struct quota fds = {.limit = 1};
    int32_t leaders[] = {_i & 3, _i >> 2 & 3, _i >> 4};

    for (size_t i = 0; i < COUNT_OF(leaders); i++)
        ck_assert_int_eq(evlist_add_spec(&saved, (struct event_spec){.leader = leaders[i]}), 0);
    evlist_save(&saved, &out);

    struct snapshot_reader in = {.bytes = cursor_over(out.bytes.data, out.bytes.size)};
    bool sound = !leaders[0] && leaders[1] <= 1 && (!leaders[2] || leaders[2] == leaders[1] + 1);

    ck_assert_int_eq(evlist_restore(&restored, &in, &(struct quotas){.fds = &fds}),
                     sound ? 0 : -EBADMSG);
    buffer_deinit(&out.bytes);
}

/* Each bit of the case adds a spec with one of the roles. */
START_TEST(a_sampler_is_restored_only_with_a_sampled_event_and_a_sideband) {
    static const int32_t roles[] = {0, ROLE_SIDEBAND, ROLE_SWITCHES};
    struct sampling_evlist saved = {.sizes = {.samples = 64 * KIB, .sideband = 64 * KIB}}, restored;
    struct attach_point point = {.cgroup = -1, .fds = malloc(COUNT_OF(roles) * sizeof(int))};
    struct quota room = {.limit = GIB};
    struct snapshot out = {0};

    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        point.fds[i] = -1;
        if (_i & 1 << i) {
            ck_assert_int_eq(evlist_add_spec(&saved.evlist, (struct event_spec){0}), 0);
            ck_assert_int_eq(array_push(&saved.roles, roles[i]), 0);
        }
    }
    ck_assert_int_eq(array_push(&saved.evlist.points, point), 0);
    sampling_evlist_save(&saved, &out);

    struct snapshot_reader in = {.bytes = cursor_over(out.bytes.data, out.bytes.size)};
    struct quotas quotas = {.fds = &room, .ring_bytes = &room};

    ck_assert_int_eq(sampling_evlist_restore(&restored, &in, &quotas),
                     (_i & 3) == 3 ? 0 : -EBADMSG);
    sampling_evlist_deinit(&restored);
    sampling_evlist_deinit(&saved);
    buffer_deinit(&out.bytes);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_kind_comes_back_in_every_state);
    tcase_add_loop_test(tests, a_snapshot_with_any_byte_damaged_is_refused_or_can_be_served, 0,
                        COUNT_OF(damages));
    tcase_add_loop_test(tests, only_groups_whose_members_follow_their_leader_are_restored, 0, 64);
    tcase_add_loop_test(tests, a_sampler_is_restored_only_with_a_sampled_event_and_a_sideband, 0,
                        8);
}
