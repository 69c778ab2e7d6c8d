/* Stacks that are made up, so that each architecture's logic runs on any host. */
#include "daemon/symbolizer/unwind/unwind.h"
#include "tests/unit/suite.h"

#include <dwarf.h>

#define STACK 0x7f0000
#define WORDS 64

/* The code at each of these pages has one kind of rule. */
enum {
    JIT = 0x1000,
    FRAMED = 0x2000,
    FRAMELESS = 0x3000,
    START = 0x4000,
    CODE_END = 0x5000
};

static const uint16_t machines[] = {EM_X86_64, EM_AARCH64, EM_RISCV};

struct unwind_fixture {
    const struct arch_regs *arch;
    struct cfi_rule rules[CODE_END / 0x1000];
    struct code_range code;
    uint64_t registers[ARCH_REGS_MAX];
    uint64_t stack[WORDS];
    struct unwind_input input;
    struct unwind_result out;
};

static const struct cfi_rule *rule_at(void *owner, uint64_t offset, enum code_site site) {
    return &((struct unwind_fixture *)owner)->rules[offset / 0x1000];
}

static void set_register(struct unwind_fixture *fixture, uint8_t number, uint64_t value) {
    for (size_t i = 0; i < fixture->arch->register_count; i++)
        if (fixture->arch->sampled[i] == number)
            fixture->registers[i] = value;
}

/* The frame pointer of a function whose frame record is at this word of the stack. */
static uint64_t fp_at(const struct unwind_fixture *fixture, size_t word) {
    return STACK + 8 * word + fixture->arch->record_offset;
}

static void put_record(struct unwind_fixture *fixture, size_t word, size_t next,
                       uint64_t return_address) {
    fixture->stack[word] = fp_at(fixture, next);
    fixture->stack[word + 1] = return_address;
}

static void scene_init(struct unwind_fixture *fixture, uint16_t elf_machine, uint64_t pc) {
    const struct arch_regs *arch = arch_regs_for(elf_machine);
    struct cfi_rule *rules = fixture->rules;

    *fixture = (struct unwind_fixture){.arch = arch, .code = {JIT, CODE_END, JIT, fixture}};
    fixture->input = (struct unwind_input){
        arch,
        &fixture->code,
        1,
        rule_at,
        fixture->registers,
        .stack = (uint8_t *)fixture->stack,
        .stack_size = sizeof(fixture->stack),
    };
    rule_guess(arch, &rules[JIT / 0x1000]);
    rules[FRAMED / 0x1000] = rules[JIT / 0x1000];
    rules[FRAMED / 0x1000].kind = RULE_CALL;
    rules[FRAMELESS / 0x1000] = (struct cfi_rule){
        .return_address = arch->return_address,
        .count = 1,
        .cfa = {.kind = LOCATION_REGISTER, .base = arch->sp, .offset = 32},
        .locations = {{.target = arch->return_address, .kind = LOCATION_AT_CFA, .offset = -8}},
    };
    rules[START / 0x1000].kind = RULE_OUTERMOST;
    set_register(fixture, arch->pc, pc);
    set_register(fixture, arch->sp, STACK);
    set_register(fixture, arch->fp, fp_at(fixture, 4));
}

static void expect(struct unwind_fixture *fixture, bool complete, const uint64_t *addresses,
                   size_t depth) {
    unwind(&fixture->input, &fixture->out);
    ck_assert_uint_eq(fixture->out.depth, depth);
    for (size_t i = 0; i < depth; i++)
        ck_assert_uint_eq(fixture->out.addresses[i], addresses[i]);
    ck_assert_int_eq(fixture->out.complete, complete);
}

#define EXPECT(fixture, complete, ...) \
    expect(fixture, complete, (uint64_t[]){__VA_ARGS__}, COUNT_OF(((uint64_t[]){__VA_ARGS__})))

START_TEST(tables_and_frame_pointers_mix) {
    struct unwind_fixture fixture;

    scene_init(&fixture, machines[_i], FRAMELESS + 4);
    fixture.stack[3] = JIT + 8;
    put_record(&fixture, 4, 10, FRAMED + 8);
    put_record(&fixture, 10, 0, START + 8);
    EXPECT(&fixture, true, FRAMELESS + 4, JIT + 8, FRAMED + 8, START + 8);
}

START_TEST(a_return_address_outside_code_truncates_the_stack) {
    struct unwind_fixture fixture;

    scene_init(&fixture, machines[_i], JIT + 4);
    put_record(&fixture, 4, 10, JIT + 8);
    put_record(&fixture, 10, 20, CODE_END + 8);
    EXPECT(&fixture, false, JIT + 4, JIT + 8);
}

START_TEST(a_loop_of_frame_pointers_truncates_the_stack) {
    struct unwind_fixture fixture;

    scene_init(&fixture, machines[_i], JIT + 4);
    put_record(&fixture, 4, 4, JIT + 8);
    EXPECT(&fixture, false, JIT + 4, JIT + 8);
}

START_TEST(the_chain_goes_on_only_where_it_joins_up_and_while_it_is_sound) {
    uint64_t chain[] = {FRAMED + 4, FRAMED + 8, FRAMED + 12, START + 8, FRAMED + 16};
    struct unwind_fixture fixture;

    scene_init(&fixture, machines[_i], FRAMED + 4);
    put_record(&fixture, 4, WORDS + 10, FRAMED + 8);
    EXPECT(&fixture, false, FRAMED + 4, FRAMED + 8);
    fixture.input.chain = chain;
    fixture.input.chain_length = COUNT_OF(chain);
    EXPECT(&fixture, true, FRAMED + 4, FRAMED + 8, FRAMED + 12, START + 8);
    chain[2] = FRAMELESS + 12;
    EXPECT(&fixture, false, FRAMED + 4, FRAMED + 8, FRAMELESS + 12);
    chain[1] = FRAMED + 100;
    EXPECT(&fixture, false, FRAMED + 4, FRAMED + 8);
}

START_TEST(a_link_register_serves_only_the_leaf_and_loses_its_signature) {
    struct unwind_fixture fixture;

    scene_init(&fixture, EM_AARCH64, FRAMELESS + 4);
    fixture.rules[FRAMELESS / 0x1000].count = 0;
    set_register(&fixture, 30, UINT64_C(0x002a5580) << 32 | (FRAMELESS + 8));
    EXPECT(&fixture, false, FRAMELESS + 4, FRAMELESS + 8);
}

START_TEST(a_null_return_address_is_a_root_only_by_the_tables) {
    struct unwind_fixture fixture;

    scene_init(&fixture, machines[_i], FRAMELESS + 4);
    EXPECT(&fixture, true, FRAMELESS + 4);
    scene_init(&fixture, machines[_i], JIT + 4);
    put_record(&fixture, 4, 10, FRAMED + 8);
    EXPECT(&fixture, false, JIT + 4, FRAMED + 8);
}

START_TEST(random_stacks_give_only_addresses_in_code) {
    uint64_t seed = 7;

    for (size_t round = 0; round < 3000; round++) {
        struct unwind_fixture fixture;

        scene_init(&fixture, machines[_i], JIT + test_random(&seed) % (START - JIT));
        for (size_t i = 0; i < WORDS; i++)
            fixture.stack[i] = test_random(&seed) % 2 ? 1 + test_random(&seed) % (CODE_END + JIT)
                                                      : fp_at(&fixture, test_random(&seed) % 80);
        unwind(&fixture.input, &fixture.out);
        ck_assert_uint_le(fixture.out.depth, WORDS / 2 + 1);
        for (size_t i = 0; i < fixture.out.depth; i++)
            if (fixture.out.addresses[i] < JIT || fixture.out.addresses[i] > CODE_END)
                ck_abort_msg("frame %zu of round %zu is outside the code", i, round);
        if (fixture.out.complete)
            ck_assert_uint_ge(fixture.out.addresses[fixture.out.depth - 1], START);
    }
}

static bool evaluate(const struct cfi_operation *operations, size_t count, uint64_t pc,
                     uint64_t *out) {
    CLEANUP(freep)
    struct cfi_expression *expression = malloc(sizeof(*expression) + count * sizeof(*operations));
    struct frame_state frame = {.registers = {[7] = STACK, [16] = pc}, .known = 1 << 7 | 1 << 16};

    expression->count = count;
    memcpy(expression->operations, operations, count * sizeof(*operations));
    return expression_evaluate(expression, &frame, 0, out);
}

START_TEST(the_plt_expression_counts_the_push) {
    const struct cfi_operation plt[] = {
        {DW_OP_breg7, 8, 0}, {DW_OP_breg16, 0, 0}, {DW_OP_lit15, 0, 0},
        {DW_OP_and, 0, 0},   {DW_OP_lit11, 0, 0},  {DW_OP_ge, 0, 0},
        {DW_OP_lit3, 0, 0},  {DW_OP_shl, 0, 0},    {DW_OP_plus, 0, 0},
    };
    uint64_t cfa;

    ck_assert(evaluate(plt, COUNT_OF(plt), 0x1036, &cfa));
    ck_assert_uint_eq(cfa, STACK + 8);
    ck_assert(evaluate(plt, COUNT_OF(plt), 0x103b, &cfa));
    ck_assert_uint_eq(cfa, STACK + 16);
}

START_TEST(an_expression_that_needs_the_unknown_fails) {
    const struct cfi_operation bad[][2] = {
        {{DW_OP_breg3, 0, 0}, {DW_OP_nop, 0, 0}}, {{DW_OP_breg7, 0, 0}, {DW_OP_deref, 0, 0}},
        {{DW_OP_lit1, 0, 0}, {DW_OP_plus, 0, 0}}, {{DW_OP_lit1, 0, 0}, {DW_OP_pick, 200, 0}},
        {{DW_OP_lit1, 0, 0}, {DW_OP_drop, 0, 0}}, {{DW_OP_lit1, 0, 0}, {DW_OP_bregx, 99, 0}},
    };
    uint64_t value;

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        ck_assert_msg(!evaluate(bad[i], 2, 0, &value), "expression %zu has a value", i);
}

void add_tests(TCase *tests) {
    const int count = COUNT_OF(machines);

    tcase_add_loop_test(tests, tables_and_frame_pointers_mix, 0, count);
    tcase_add_loop_test(tests, a_return_address_outside_code_truncates_the_stack, 0, count);
    tcase_add_loop_test(tests, a_loop_of_frame_pointers_truncates_the_stack, 0, count);
    tcase_add_loop_test(tests, the_chain_goes_on_only_where_it_joins_up_and_while_it_is_sound, 0,
                        count);
    tcase_add_test(tests, a_link_register_serves_only_the_leaf_and_loses_its_signature);
    tcase_add_loop_test(tests, a_null_return_address_is_a_root_only_by_the_tables, 0, count);
    tcase_add_loop_test(tests, random_stacks_give_only_addresses_in_code, 0, count);
    tcase_add_test(tests, the_plt_expression_counts_the_push);
    tcase_add_test(tests, an_expression_that_needs_the_unknown_fails);
}
