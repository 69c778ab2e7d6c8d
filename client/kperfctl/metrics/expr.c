#include "client/kperfctl/metrics/expr.h"

#include <math.h>
#include <strings.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "_.:@?"

static const char *const literal_names[LITERAL_COUNT] = {
    [LITERAL_SMT_ON] = "smt_on",
    [LITERAL_CORE_WIDE] = "core_wide",
    [LITERAL_NUM_CPUS] = "num_cpus",
    [LITERAL_NUM_CPUS_ONLINE] = "num_cpus_online",
    [LITERAL_NUM_CORES] = "num_cores",
    [LITERAL_NUM_DIES] = "num_dies",
    [LITERAL_NUM_PACKAGES] = "num_packages",
    [LITERAL_SYSTEM_TSC_FREQ] = "system_tsc_freq",
    [LITERAL_HAS_PMEM] = "has_pmem",
    [LITERAL_SLOTS] = "slots",
};

static const struct {
    const char *name;
    enum expr_op op;
} functions[] = {
    {"min", EXPR_MIN},
    {"max", EXPR_MAX},
    {"d_ratio", EXPR_D_RATIO},
    {"source_count", EXPR_SOURCE_COUNT},
    {"has_event", EXPR_HAS_EVENT},
    {"strcmp_cpuid_str", EXPR_STRCMP_CPUID},
};

static const struct binary_operator {
    char symbol;
    unsigned precedence;
    enum expr_op op;
} operators[] = {
    {'|', 1, EXPR_OR},      {'^', 2, EXPR_XOR},    {'&', 3, EXPR_AND},      {'<', 4, EXPR_LESS},
    {'>', 4, EXPR_GREATER}, {'+', 5, EXPR_ADD},    {'-', 5, EXPR_SUBTRACT}, {'*', 6, EXPR_MULTIPLY},
    {'/', 6, EXPR_DIVIDE},  {'%', 6, EXPR_MODULO},
};

/* Its functions give the index of a node, or a negative errno. */
struct expr_parser {
    struct expr *expr;
    struct arena *arena;
    const char *text, *at;
    unsigned nesting;
    struct expr_problem *problem;
};

static int parse_whole(struct expr_parser *parser);

static int refuse(struct expr_parser *parser, const char *problem) {
    *parser->problem = (struct expr_problem){(size_t)(parser->at - parser->text), problem};
    return -EINVAL;
}

static int add_node(struct expr_parser *parser, struct expr_node node) {
    return array_push(&parser->expr->nodes, node) < 0 ? -ENOMEM
                                                      : (int)parser->expr->nodes.count - 1;
}

static int add_operation(struct expr_parser *parser, enum expr_op op, int a, int b, int c) {
    return add_node(parser,
                    (struct expr_node){op, .operands = {(uint32_t)a, (uint32_t)b, (uint32_t)c}});
}

static char peek(struct expr_parser *parser) {
    parser->at += strspn(parser->at, " \t\r\n");
    return *parser->at;
}

static bool take(struct expr_parser *parser, char symbol) {
    bool found = peek(parser) == symbol;

    parser->at += found;
    return found;
}

static size_t name_length(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);

    while (text[length] == '\\' && text[length + 1] && strchr("-,=", text[length + 1]))
        length += 2 + strspn(text + length + 2, NAME_CHARACTERS);
    return length;
}

static size_t number_length(const char *text) {
    size_t whole = strspn(text, DIGITS);
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    size_t length = whole + (text[whole] == '.') + fraction;

    if (!whole && !fraction)
        return 0;
    if (text[length] != 'e' && text[length] != 'E')
        return length;

    size_t exponent = length + 1 + (text[length + 1] == '-' || text[length + 1] == '+');
    size_t digits = strspn(text + exponent, DIGITS);

    return digits ? exponent + digits : length;
}

static bool is_word(struct expr_parser *parser, const char *word) {
    return peek(parser) && name_length(parser->at) == strlen(word) &&
           strncmp(parser->at, word, strlen(word)) == 0;
}

static bool take_word(struct expr_parser *parser, const char *word) {
    bool found = is_word(parser, word);

    parser->at += found ? strlen(word) : 0;
    return found;
}

static int parse_name(struct expr_parser *parser, enum expr_op op) {
    size_t length = peek(parser) ? name_length(parser->at) : 0;

    if (!length || is_word(parser, "if") || is_word(parser, "else"))
        return refuse(parser, op == EXPR_NAME ? "a value is missing" : "a name is missing");

    char *name = arena_alloc(parser->arena, length + 1, 1), *end = name;

    if (!name)
        return -ENOMEM;
    for (; length--; parser->at++)
        if (*parser->at != '\\')
            *end++ = (char)(*parser->at == '@' ? '/' : *parser->at);
    return add_node(parser, (struct expr_node){op, .name = name});
}

static int parse_literal(struct expr_parser *parser) {
    const char *name = parser->at + 1;
    size_t length = name_length(name);

    for (uint32_t i = 0; i < LITERAL_COUNT; i++) {
        if (strlen(literal_names[i]) != length || strncasecmp(name, literal_names[i], length) != 0)
            continue;
        parser->at = name + length;
        return add_node(parser,
                        (struct expr_node){EXPR_LITERAL, .index = i, .name = literal_names[i]});
    }
    return refuse(parser, "there is no such literal");
}

static int close_parenthesis(struct expr_parser *parser, int node) {
    return node < 0 || take(parser, ')') ? node : refuse(parser, "a ')' is missing");
}

static int parse_arguments(struct expr_parser *parser, enum expr_op op) {
    if (!take(parser, '('))
        return refuse(parser, "a '(' is missing");
    if (!expr_operand_count(op))
        return close_parenthesis(parser, parse_name(parser, op));

    int first = parse_whole(parser);

    if (first < 0)
        return first;
    if (!take(parser, ','))
        return refuse(parser, "a ',' and a second argument are missing");

    int second = close_parenthesis(parser, parse_whole(parser));

    return second < 0 ? second : add_operation(parser, op, first, second, 0);
}

/* A name may begin with a digit, so the longer reading wins. */
static int parse_value(struct expr_parser *parser) {
    if (take(parser, '('))
        return close_parenthesis(parser, parse_whole(parser));
    if (peek(parser) == '#')
        return parse_literal(parser);
    if (take_word(parser, "NaN"))
        return add_node(parser, (struct expr_node){EXPR_NUMBER, .number = NAN});
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (take_word(parser, functions[i].name))
            return parse_arguments(parser, functions[i].op);

    size_t length = number_length(parser->at);

    if (!length || length < name_length(parser->at)) {
        const char *start = parser->at;
        int node = parse_name(parser, EXPR_NAME);

        if (node < 0 || peek(parser) != '(')
            return node;
        parser->at = start;
        return refuse(parser, "there is no such function");
    }

    double number = strtod(parser->at, NULL);

    if (!isfinite(number))
        return refuse(parser, "the number is too large");
    parser->at += length;
    return add_node(parser, (struct expr_node){EXPR_NUMBER, .number = number});
}

static int parse_signed(struct expr_parser *parser) {
    bool negative = false;

    while (take(parser, '-'))
        negative = !negative;

    int value = parse_value(parser);

    return value < 0 || !negative ? value : add_operation(parser, EXPR_NEGATE, value, 0, 0);
}

static const struct binary_operator *next_operator(struct expr_parser *parser) {
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (operators[i].symbol == peek(parser))
            return &operators[i];
    return NULL;
}

static int parse_binary(struct expr_parser *parser, unsigned least_precedence) {
    const struct binary_operator *next;
    int left = parse_signed(parser);

    while (left >= 0 && (next = next_operator(parser)) && next->precedence >= least_precedence) {
        parser->at++;

        int right = parse_binary(parser, next->precedence + 1);

        left = right < 0 ? right : add_operation(parser, next->op, left, right, 0);
    }
    return left;
}

static int parse_condition(struct expr_parser *parser, int value) {
    int condition = parse_binary(parser, 0);

    if (condition < 0)
        return condition;
    if (!take_word(parser, "else"))
        return refuse(parser, "'else' is missing");

    int otherwise = parse_whole(parser);

    return otherwise < 0 ? otherwise : add_operation(parser, EXPR_IF, condition, value, otherwise);
}

static int parse_whole(struct expr_parser *parser) {
    if (++parser->nesting > EXPR_NESTING_MAX)
        return refuse(parser, "it is nested too deeply");

    int value = parse_binary(parser, 0);

    if (value >= 0 && take_word(parser, "if"))
        value = parse_condition(parser, value);
    parser->nesting--;
    return value;
}

int expr_parse(struct expr *expr, const char *text, struct arena *arena,
               struct expr_problem *problem) {
    struct expr_parser parser = {expr, arena, text, text, 0, problem};

    if (strlen(text) > EXPR_LENGTH_MAX)
        return refuse(&parser, "it is longer than 65,536 characters");

    int root = parse_whole(&parser);

    if (root < 0)
        return root;
    if (peek(&parser))
        return refuse(&parser,
                      peek(&parser) == ')' ? "the ')' closes nothing" : "an operator is missing");
    expr->root = (uint32_t)root;
    return 0;
}

static double modulo(double a, double b) {
    if (fabs(a) >= 0x1p63 || fabs(b) >= 0x1p63)
        return NAN;

    int64_t left = (int64_t)a, right = (int64_t)b;

    return right ? (double)(left % right) : NAN;
}

static double apply_binary(enum expr_op op, double a, double b) {
    switch (op) {
    case EXPR_OR:
        return a != 0 || b != 0;
    case EXPR_XOR:
        return (a != 0) != (b != 0);
    case EXPR_AND:
        return a != 0 && b != 0;
    case EXPR_LESS:
        return a < b;
    case EXPR_GREATER:
        return a > b;
    case EXPR_ADD:
        return a + b;
    case EXPR_SUBTRACT:
        return a - b;
    case EXPR_MULTIPLY:
        return a * b;
    case EXPR_DIVIDE:
        return b != 0 ? a / b : NAN;
    case EXPR_D_RATIO:
        return b != 0 ? a / b : 0;
    case EXPR_MIN:
        return MIN(a, b);
    case EXPR_MAX:
        return MAX(a, b);
    default:
        return modulo(a, b);
    }
}

bool expr_decides(enum expr_op op, double operand) {
    return !isnan(operand) && op == (operand != 0 ? EXPR_OR : EXPR_AND);
}

double expr_apply(enum expr_op op, const double operands[3]) {
    if (expr_decides(op, operands[0]) || expr_decides(op, operands[1]))
        return op == EXPR_OR;
    if (isnan(operands[0]))
        return NAN;
    if (op == EXPR_NEGATE)
        return -operands[0];
    if (op == EXPR_IF)
        return operands[operands[0] != 0 ? 1 : 2];

    double result = isnan(operands[1]) ? NAN : apply_binary(op, operands[0], operands[1]);

    return isfinite(result) ? result : NAN;
}
