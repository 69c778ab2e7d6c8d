#include "daemon/symbolizer/elf/image.h"
#include "daemon/symbolizer/elf/kallsyms.h"
#include "daemon/symbolizer/runtime/jit_map.h"
#include "lib/profile/demangle.h"
#include "tests/unit/suite.h"

#include <inttypes.h>
#include <stdio.h>

static void add(struct symtab *table, const char *name, uint64_t start, uint64_t size,
                enum symbol_binding binding, bool label) {
    ck_assert_int_eq(symtab_add(table, (struct symbol){name, start, size}, binding, label), 0);
}

static const char *name_at(const struct symtab *table, uint64_t address) {
    struct symbol found;

    return symtab_find(table, address, &found) ? found.name : "";
}

START_TEST(an_address_between_functions_has_no_name) {
    CLEANUP(symtab_deinit) struct symtab table = {0};

    add(&table, "second", 0x200, 0x10, SYMBOL_LOCAL, false);
    add(&table, "first", 0x100, 0x10, SYMBOL_LOCAL, false);
    symtab_finish(&table);
    ck_assert_str_eq(name_at(&table, 0xff), "");
    ck_assert_str_eq(name_at(&table, 0x10f), "first");
    ck_assert_str_eq(name_at(&table, 0x110), "");
    ck_assert_str_eq(name_at(&table, 0x210), "");
}

START_TEST(the_alias_that_people_know_wins) {
    CLEANUP(symtab_deinit) struct symtab table = {0};

    add(&table, "__GI___libc_read", 0x100, 8, SYMBOL_LOCAL, false);
    add(&table, "__read", 0x100, 8, SYMBOL_GLOBAL, false);
    add(&table, "read@@GLIBC_2.2.5", 0x100, 8, SYMBOL_WEAK, false);
    add(&table, "r", 0x100, 8, SYMBOL_GLOBAL, true);
    add(&table, "cfree", 0x200, 8, SYMBOL_GLOBAL, false);
    add(&table, "free", 0x200, 8, SYMBOL_GLOBAL, false);
    symtab_finish(&table);
    ck_assert_str_eq(name_at(&table, 0x100), "read");
    ck_assert_str_eq(name_at(&table, 0x200), "free");
}

START_TEST(labels_end_at_the_next_symbol_and_never_split_a_function) {
    CLEANUP(symtab_deinit) struct symtab table = {0};

    add(&table, "label", 0x80, 0x1000, SYMBOL_LOCAL, true);
    add(&table, "outer", 0x100, 0x100, SYMBOL_GLOBAL, false);
    add(&table, "inner", 0x120, 0x10, SYMBOL_GLOBAL, false);
    add(&table, "loop", 0x140, 0x1000, SYMBOL_LOCAL, true);
    symtab_finish(&table);
    ck_assert_str_eq(name_at(&table, 0xff), "label");
    ck_assert_str_eq(name_at(&table, 0x120), "inner");
    ck_assert_str_eq(name_at(&table, 0x150), "outer");
    ck_assert_str_eq(name_at(&table, 0x200), "");
}

static const char *kernel_name(struct kallsyms *kallsyms, uint64_t address) {
    static char text[64];
    struct symbol found;
    const char *module;

    if (!kallsyms_find(kallsyms, address, &found, &module))
        return "";
    snprintf(text, sizeof(text), "%s%s", found.name, module ?: "");
    return text;
}

START_TEST(kernel_functions_end_with_their_text_or_module) {
    CLEANUP(kallsyms_deinit) struct kallsyms kallsyms = {0};
    char text[] = "0000000000000000 A fixed_percpu_data\n"
                  "ffffffff81000000 T _stext\n"
                  "ffffffff81000000 T startup\n"
                  "ffffffff81000100 t last\n"
                  "ffffffff81000200 T _etext\n"
                  "ffffffff82000000 D jiffies\n"
                  "ffffffffc0005000 t xfs_write\t[xfs]\n"
                  "ffffffffc0000040 t ext4_last\t[ext4]\n"
                  "ffffffffc0000000 t ext4_read\t[ext4]\n"
                  "ffffffffc0000010 t $x\t[ext4]\n";

    ck_assert_int_eq(kallsyms_parse(&kallsyms, text), 0);
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffff81000010), "startup");
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffff810001ff), "last");
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffff81000200), "");
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffff82000000), "");
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffffc0000020), "ext4_read[ext4]");
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffffc0000fff), "ext4_last[ext4]");
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffffc0003000), "");
    ck_assert_str_eq(kernel_name(&kallsyms, 0xffffffffc0005008), "xfs_write[xfs]");
    ck_assert(kallsyms_is_fixed(&kallsyms, 0xffffffff81000010));
    ck_assert(!kallsyms_is_fixed(&kallsyms, 0xffffffffc0000020));
}

START_TEST(hidden_kernel_addresses_are_an_error) {
    struct kallsyms kallsyms = {0};
    char text[] = "0000000000000000 T _stext\n0000000000000000 T startup\n";

    ck_assert_int_eq(kallsyms_parse(&kallsyms, text), -EPERM);
}

START_TEST(the_latest_jit_entry_wins_however_the_file_is_split) {
    enum {
        ENTRIES = 2000,
        SPACE = 1 << 22
    };
    CLEANUP(jit_map_deinit) struct jit_map map = {0};
    CLEANUP(buffer_deinit) struct buffer text = {0};
    static uint64_t starts[ENTRIES], sizes[ENTRIES];
    uint64_t seed = 1;

    for (size_t i = 0; i < ENTRIES; i++) {
        starts[i] = test_random(&seed) % SPACE;
        sizes[i] = 1 + test_random(&seed) % (UINT64_C(1) << test_random(&seed) % 17);
        buffer_printf(&text, "%" PRIx64 " 0x%" PRIx64 " JS:f %zu\n", starts[i], sizes[i], i);
    }
    for (size_t at = 0, part; at < text.size; at += part) {
        part = test_random(&seed) % 100;
        part = MIN(part, text.size - at);
        ck_assert_int_eq(jit_map_feed(&map, text.data + at, part), 0);
    }
    for (size_t i = 0; i < 5000; i++) {
        uint64_t address = test_random(&seed) % SPACE;
        uint32_t expected = ENTRIES;
        struct symbol found;

        while (expected && address - starts[expected - 1] >= sizes[expected - 1])
            expected--;
        ck_assert_uint_eq(jit_map_find(&map, address, &found), expected);
        if (expected)
            ck_assert_uint_eq(strtoul(found.name + strlen("JS:f "), NULL, 10), expected - 1);
    }
}

START_TEST(bad_jit_lines_are_counted_and_an_unfinished_one_waits) {
    CLEANUP(jit_map_deinit) struct jit_map map = {0};
    const char text[] = "nonsense\n-10 10 negative\nffffffffffffffff 2 wraps\n10 10\n"
                        "99999999999999999 1 long\n\n100 10 good\r\n200 10 unfini";
    struct symbol found;

    ck_assert_int_eq(jit_map_feed(&map, text, strlen(text)), 0);
    ck_assert_uint_eq(map.bad_lines, 5);
    ck_assert(jit_map_find(&map, 0x100, &found));
    ck_assert_str_eq(found.name, "good");
    ck_assert(!jit_map_find(&map, 0x200, &found));
    ck_assert_int_eq(jit_map_feed(&map, "shed\n", 5), 0);
    ck_assert(jit_map_find(&map, 0x200, &found));
    ck_assert_str_eq(found.name, "unfinished");
}

static const char *const manglings[][2] = {
    {"main", "main"},
    {"_Znot mangled", "_Znot mangled"},
    {"_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector<int, std::allocator<int> >::push_back"},
    {"_ZN3geo4areaEd.cold", "geo::area"},
    {"_Znwm@plt", "operator new@plt"},
    {"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
    {"_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write"},
    {"_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"},
};

START_TEST(cpp_and_rust_names_are_demangled) {
    char out[DEMANGLED_MAX];

    ck_assert_str_eq(demangle(manglings[_i][0], out), manglings[_i][1]);
}

START_TEST(a_name_that_doubles_at_each_step_is_truncated) {
    CLEANUP(buffer_deinit) struct buffer symbol = {0};
    char out[DEMANGLED_MAX];

    buffer_text(&symbol, "_Z1fI1AIiiE");
    for (const char *step = "123456789ABCDEFGHIJKLMNOPQRS"; *step; step++)
        buffer_printf(&symbol, "S0_IS%c_S%c_E", *step, *step);
    buffer_text(&symbol, "Evv");
    ck_assert_uint_eq(strlen(demangle(buffer_cstring(&symbol), out)), DEMANGLED_MAX - 1);
}

START_TEST(the_vdso_has_its_names) {
    CLEANUP(image_freep) struct elf_image *image = NULL;
    bool found = false;

    ck_assert_int_eq(image_new_vdso(&image), 0);
    ARRAY_FOREACH (entry, &image->symbols.entries)
        found |= !!strstr(name_at(&image->symbols, entry->start), "clock_gettime");
    ck_assert(found);
    ck_assert_int_eq(image->partial_error, 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_address_between_functions_has_no_name);
    tcase_add_test(tests, the_alias_that_people_know_wins);
    tcase_add_test(tests, labels_end_at_the_next_symbol_and_never_split_a_function);
    tcase_add_test(tests, kernel_functions_end_with_their_text_or_module);
    tcase_add_test(tests, hidden_kernel_addresses_are_an_error);
    tcase_add_test(tests, the_latest_jit_entry_wins_however_the_file_is_split);
    tcase_add_test(tests, bad_jit_lines_are_counted_and_an_unfinished_one_waits);
    tcase_add_loop_test(tests, cpp_and_rust_names_are_demangled, 0, COUNT_OF(manglings));
    tcase_add_test(tests, a_name_that_doubles_at_each_step_is_truncated);
    tcase_add_test(tests, the_vdso_has_its_names);
}
