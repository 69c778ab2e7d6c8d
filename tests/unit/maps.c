/* A process's maps, and the /proc/PID/maps files that they are first read from. */
#include "lib/record/maps.h"
#include "tests/unit/fake_resolver.h"
#include "tests/unit/suite.h"

#define ADDRESSES 200

/* What is at each address, kept the plain way. */
struct expected_maps {
    struct dso *dsos[ADDRESSES];
    uint64_t offsets[ADDRESSES];
};

static void expect_maps(const struct maps *maps, const struct expected_maps *expected) {
    for (uint64_t address = 0; address < ADDRESSES; address++) {
        const struct mapping *found = maps_find(maps, address);

        if ((found ? found->dso : NULL) != expected->dsos[address] ||
            (found && address - found->start + found->offset != expected->offsets[address]))
            ck_abort_msg("address %lu is in the wrong mapping", address);
    }
}

START_TEST(a_mapping_replaces_what_it_covers_and_leaves_shared_copies_alone) {
    struct quota quota = {.limit = UINT64_MAX};
    struct expected_maps expected = {0}, forked_expected = {0};
    struct maps *maps = NULL, *forked = NULL;
    struct dso *dsos[3];
    uint64_t random = (uint64_t)_i;

    for (size_t i = 0; i < COUNT_OF(dsos); i++)
        ck_assert_int_eq(resolver_map(NULL, &(struct mapping_event){.path = "/"}, &dsos[i]), 0);
    for (int step = 0; step < 500; step++) {
        uint64_t start = test_random(&random) % (ADDRESSES - 40);
        struct mapping mapping = {start, start + 1 + test_random(&random) % 40,
                                  start + test_random(&random) % 2,
                                  dsos[test_random(&random) % COUNT_OF(dsos)]};
        uint64_t version = maps ? maps->version : 0;
        struct expected_maps before = expected;

        if (step % 10 == 9) {
            maps_unref(forked);
            forked = maps_ref(maps);
            forked_expected = expected;
        }
        ck_assert_int_eq(maps_insert(&maps, &mapping, &quota), 0);
        for (uint64_t address = start; address < mapping.end; address++) {
            expected.dsos[address] = mapping.dso;
            expected.offsets[address] = address - start + mapping.offset;
        }
        expect_maps(maps, &expected);
        expect_maps(forked, &forked_expected);
        ck_assert(maps->version != version || memcmp(&before, &expected, sizeof(expected)) == 0);
    }
    maps_unref(maps);
    maps_unref(forked);
    for (size_t i = 0; i < COUNT_OF(dsos); i++)
        dso_unref(dsos[i]);
    ck_assert_int_eq(fake_dsos, 0);
    ck_assert_uint_eq(quota.own.used, 0);
}

START_TEST(a_maps_file_gives_its_executable_mappings_by_kind) {
    char file[] = "1000-2000 r--p 00000000 fd:01 77        /bin/a\n"
                  "2000-3000 r-xp 00001000 fd:01 77        /bin/a b (deleted)\n"
                  "4000-5000 rwxp 00000000 00:00 0 \n"
                  "5000-6000 rwxs 00000000 00:01 9         /dev/zero (deleted)\n"
                  "6000-7000 r-xp 00000000 00:00 0         [vdso]\n"
                  "garbage\n"
                  "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]\n";
    static const enum dso_kind kinds[] = {DSO_JIT, DSO_JIT, DSO_VDSO};
    struct mapping_event event;
    struct maps_parser parser = {.text = file};
    uint64_t offset;

    ck_assert(mapping_event_parse(&parser, &event, &offset) && mapping_event_classify(&event));
    ck_assert(event.kind == DSO_FILE && event.start == 0x2000 && event.end == 0x3000);
    ck_assert(offset == 0x1000 && event.major == 0xfd && event.minor == 1 && event.inode == 77);
    ck_assert_str_eq(event.path, "/bin/a b (deleted)");
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        ck_assert(mapping_event_parse(&parser, &event, &offset) && mapping_event_classify(&event));
        ck_assert_int_eq(event.kind, kinds[i]);
    }
    ck_assert(mapping_event_parse(&parser, &event, &offset) && !mapping_event_classify(&event));
    ck_assert(!mapping_event_parse(&parser, &event, &offset));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_mapping_replaces_what_it_covers_and_leaves_shared_copies_alone, 0,
                        10);
    tcase_add_test(tests, a_maps_file_gives_its_executable_mappings_by_kind);
}
