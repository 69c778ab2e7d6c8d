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

struct scene {
    const struct arch_regs *machine;
    struct rule rules[CODE_END / 0x1000];
    struct code_range code;
    uint64_t registers[ARCH_REGS_MAX];
    uint64_t stack[WORDS];
    struct unwind_input input;
    struct unwound out;
};

static const struct rule *rule_at(void *owner, uint64_t offset) {
    return &((struct scene *)owner)->rules[offset / 0x1000];
}

static void set_register(struct scene *scene, uint8_t number, uint64_t value) {
    for (size_t i = 0; i < scene->machine->register_count; i++)
        if (scene->machine->sampled[i] == number)
            scene->registers[i] = value;
}

/* The frame pointer of a function whose frame record is at this word of the stack. */
static uint64_t fp_at(const struct scene *scene, size_t word) {
    return STACK + 8 * word + scene->machine->record_offset;
}

static void put_record(struct scene *scene, size_t word, size_t next, uint64_t return_address) {
    scene->stack[word] = fp_at(scene, next);
    scene->stack[word + 1] = return_address;
}

static void scene_init(struct scene *scene, uint16_t elf_machine, uint64_t pc) {
    const struct arch_regs *machine = arch_regs_for(elf_machine);
    struct rule *rules = scene->rules;

    *scene = (struct scene){.machine = machine, .code = {JIT, CODE_END, JIT, scene}};
    scene->input = (struct unwind_input){
        machine,
        &scene->code,
        1,
        rule_at,
        scene->registers,
        .stack = (uint8_t *)scene->stack,
        .stack_size = sizeof(scene->stack),
    };
    rule_guess(machine, &rules[JIT / 0x1000]);
    rules[FRAMED / 0x1000] = rules[JIT / 0x1000];
    rules[FRAMED / 0x1000].kind = RULE_CALL;
    rules[FRAMELESS / 0x1000] = (struct rule){
        .return_address = machine->return_address,
        .count = 1,
        .cfa = {.kind = PLACE_REGISTER, .base = machine->sp, .offset = 32},
        .places = {{.target = machine->return_address, .kind = PLACE_AT_CFA, .offset = -8}},
    };
    rules[START / 0x1000].kind = RULE_OUTERMOST;
    set_register(scene, machine->pc, pc);
    set_register(scene, machine->sp, STACK);
    set_register(scene, machine->fp, fp_at(scene, 4));
}

static void expect(struct scene *scene, bool whole, const uint64_t *addresses, size_t depth) {
    unwind(&scene->input, &scene->out);
    ck_assert_uint_eq(scene->out.depth, depth);
    for (size_t i = 0; i < depth; i++)
        ck_assert_uint_eq(scene->out.addresses[i], addresses[i]);
    ck_assert_int_eq(scene->out.whole, whole);
}

#define EXPECT(scene, whole, ...) \
    expect(scene, whole, (uint64_t[]){__VA_ARGS__}, COUNT_OF(((uint64_t[]){__VA_ARGS__})))

START_TEST(tables_and_frame_pointers_mix) {
    struct scene scene;

    scene_init(&scene, machines[_i], FRAMELESS + 4);
    scene.stack[3] = JIT + 8;
    put_record(&scene, 4, 10, FRAMED + 8);
    put_record(&scene, 10, 0, START + 8);
    EXPECT(&scene, true, FRAMELESS + 4, JIT + 8, FRAMED + 8, START + 8);
}

START_TEST(a_return_address_outside_code_cuts_the_stack) {
    struct scene scene;

    scene_init(&scene, machines[_i], JIT + 4);
    put_record(&scene, 4, 10, JIT + 8);
    put_record(&scene, 10, 20, CODE_END + 8);
    EXPECT(&scene, false, JIT + 4, JIT + 8);
}

START_TEST(a_loop_of_frame_pointers_cuts_the_stack) {
    struct scene scene;

    scene_init(&scene, machines[_i], JIT + 4);
    put_record(&scene, 4, 4, JIT + 8);
    EXPECT(&scene, false, JIT + 4, JIT + 8);
}

START_TEST(the_chain_goes_on_only_where_it_joins_up_and_while_it_is_sound) {
    uint64_t chain[] = {FRAMED + 4, FRAMED + 8, FRAMED + 12, START + 8, FRAMED + 16};
    struct scene scene;

    scene_init(&scene, machines[_i], FRAMED + 4);
    put_record(&scene, 4, WORDS + 10, FRAMED + 8);
    EXPECT(&scene, false, FRAMED + 4, FRAMED + 8);
    scene.input.chain = chain;
    scene.input.chain_length = COUNT_OF(chain);
    EXPECT(&scene, true, FRAMED + 4, FRAMED + 8, FRAMED + 12, START + 8);
    chain[2] = FRAMELESS + 12;
    EXPECT(&scene, false, FRAMED + 4, FRAMED + 8, FRAMELESS + 12);
    chain[1] = FRAMED + 100;
    EXPECT(&scene, false, FRAMED + 4, FRAMED + 8);
}

START_TEST(a_link_register_serves_only_the_leaf_and_loses_its_signature) {
    struct scene scene;

    scene_init(&scene, EM_AARCH64, FRAMELESS + 4);
    scene.rules[FRAMELESS / 0x1000].count = 0;
    set_register(&scene, 30, UINT64_C(0x002a5580) << 32 | (FRAMELESS + 8));
    EXPECT(&scene, false, FRAMELESS + 4, FRAMELESS + 8);
}

START_TEST(random_stacks_give_only_addresses_in_code) {
    uint64_t seed = 7;

    for (size_t round = 0; round < 3000; round++) {
        struct scene scene;

        scene_init(&scene, machines[_i], JIT + test_random(&seed) % (START - JIT));
        for (size_t i = 0; i < WORDS; i++)
            scene.stack[i] = test_random(&seed) % 2 ? test_random(&seed) % (CODE_END + JIT)
                                                    : fp_at(&scene, test_random(&seed) % 80);
        unwind(&scene.input, &scene.out);
        ck_assert_uint_le(scene.out.depth, WORDS / 2 + 1);
        for (size_t i = 0; i < scene.out.depth; i++)
            if (scene.out.addresses[i] < JIT || scene.out.addresses[i] > CODE_END)
                ck_abort_msg("frame %zu of round %zu is outside the code", i, round);
        if (scene.out.whole)
            ck_assert_uint_ge(scene.out.addresses[scene.out.depth - 1], START);
    }
}

static bool evaluate(const struct operation *operations, size_t count, uint64_t pc, uint64_t *out) {
    CLEANUP(freep)
    struct expression *expression = malloc(sizeof(*expression) + count * sizeof(*operations));
    struct frame_state frame = {.registers = {[7] = STACK, [16] = pc}, .known = 1 << 7 | 1 << 16};

    expression->count = count;
    memcpy(expression->operations, operations, count * sizeof(*operations));
    return expression_evaluate(expression, &frame, 0, out);
}

START_TEST(the_plt_expression_counts_the_push) {
    const struct operation plt[] = {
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
    const struct operation bad[][2] = {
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
    tcase_add_loop_test(tests, a_return_address_outside_code_cuts_the_stack, 0, count);
    tcase_add_loop_test(tests, a_loop_of_frame_pointers_cuts_the_stack, 0, count);
    tcase_add_loop_test(tests, the_chain_goes_on_only_where_it_joins_up_and_while_it_is_sound, 0,
                        count);
    tcase_add_test(tests, a_link_register_serves_only_the_leaf_and_loses_its_signature);
    tcase_add_loop_test(tests, random_stacks_give_only_addresses_in_code, 0, count);
    tcase_add_test(tests, the_plt_expression_counts_the_push);
    tcase_add_test(tests, an_expression_that_needs_the_unknown_fails);
}
