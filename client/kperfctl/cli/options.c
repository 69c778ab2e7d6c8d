#include "client/kperfctl/cli/options.h"

#include "client/kperfctl/cli/perf_equivalents.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/suggestions.h"

#include <getopt.h>
#include <stdio.h>

#define FIRST_LONG 256
#define HELP_COLUMN 30

/* Every flag is known to getopt, so that one of another verb gets a better answer than a typo. */
struct getopt_tables {
    char letters[2 * FLAGS_MAX + 3];
    struct option names[FLAGS_MAX + 1];
};

static void getopt_tables_init(struct getopt_tables *tables, bool stop_early) {
    char *letter = stpcpy(tables->letters, stop_early ? "+:" : ":");
    struct option *name = tables->names;

    for (size_t i = 0; i < flag_count; i++) {
        const struct flag *flag = &flag_table[i];
        int takes = !flag->value            ? no_argument
                    : flag->value[1] == '=' ? optional_argument
                                            : required_argument;

        if (flag->name)
            *name++ = (struct option){flag->name, takes, NULL, FIRST_LONG + (int)i};
        if (flag->letter)
            *letter++ = flag->letter;
        if (flag->letter && flag->value)
            *letter++ = ':';
    }
}

static const struct flag *flag_of(int code) {
    if (code >= FIRST_LONG)
        return &flag_table[code - FIRST_LONG];
    for (size_t i = 0; code && i < flag_count; i++)
        if (flag_table[i].letter == code)
            return &flag_table[i];
    return NULL;
}

/* As the user spelt it. */
static struct figure flag_spelling(int code) {
    struct figure spelling;

    if (code >= FIRST_LONG)
        snprintf(spelling.text, sizeof(spelling.text), "--%s", flag_of(code)->name);
    else
        snprintf(spelling.text, sizeof(spelling.text), "-%c", code);
    return spelling;
}

/* The long flag that getopt has just read, unabbreviated by it; NULL for a letter. */
static const char *typed_long_flag(int code, char **argv) {
    if (code >= FIRST_LONG)
        return argv[optind - 1 - (optarg == argv[optind - 1])];
    return (code == '?' || code == ':') && (!optopt || optopt >= FIRST_LONG) ? argv[optind - 1]
                                                                             : NULL;
}

static void suggest_flag(const char *typed, unsigned groups, struct error *error) {
    CLEANUP(freep) char *name = strndup(typed + 2, strcspn(typed + 2, "="));
    struct suggestions suggestions = suggestions_for(name ?: "");

    for (const struct flag *flag = flag_table; flag < flag_table + flag_count; flag++)
        if (flag->name && (flag->group & (groups | GROUP_COMMON)))
            suggestions_offer(&suggestions, flag->name, flag->name);
    if (suggestions.count)
        error_remedy(error, "Did you mean --%s?", suggestions.names[0]);
}

static int refuse_flag(int code, char **argv, unsigned groups, struct error *error) {
    const struct flag *flag = code == ':' || code == '?' ? flag_of(optopt) : NULL;
    const char *typed = typed_long_flag(code, argv);
    struct figure letter = flag_spelling(code == ':' || code == '?' ? optopt : code);
    const char *equivalent = perf_flag_equivalent(argv[0], typed ?: letter.text);

    if (equivalent && !(flag && (flag->group & groups)))
        return error_set(error, ERROR_INVALID_ARGUMENT, equivalent, "%s does not take perf's %.*s.",
                         argv[0], (int)strcspn(typed ?: letter.text, "="), typed ?: letter.text);
    if (code == ':' && flag) {
        error_set(error, ERROR_INVALID_ARGUMENT, "", "%s needs a value.",
                  flag_spelling(optopt).text);
        error_remedy(error, "Give %s.", flag->expects);
        return -EINVAL;
    }
    if (code == '?' && flag)
        error_set(error, ERROR_INVALID_ARGUMENT, "", "%s takes no value.",
                  flag_spelling(optopt).text);
    else if (code == '?')
        error_set(error, ERROR_INVALID_ARGUMENT, "", "There is no flag %s.",
                  optopt ? flag_spelling(optopt).text : argv[optind - 1]);
    else
        error_set(error, ERROR_INVALID_ARGUMENT, "", "%s does not take %s.", argv[0],
                  flag_spelling(code).text);
    error_remedy(error, "'kperfctl %s --help' lists the flags.", argv[0]);
    if (code == '?' && !optopt)
        suggest_flag(typed, groups, error);
    return -EINVAL;
}

static int options_apply(struct options *options, int code, const char *value,
                         struct error *error) {
    const struct flag *flag = flag_of(code);
    int r = flag->apply(options, flag, flag->value ? value : NULL);

    options->sampling |= (flag->group & (GROUP_SAMPLING | GROUP_STORE)) != 0;
    options->has_target |= flag->group == GROUP_TARGET;
    options->part_of_cores |= flag->group == GROUP_TARGET && flag->letter != 'a';
    if (r == 0 || r == -ENOMEM)
        return r;
    error_set(error, ERROR_INVALID_ARGUMENT, "", "'%.200s' is not a value for %s.", value ?: "",
              flag_spelling(code).text);
    error_remedy(error, "Give %s.", flag->expects ?: "none");
    return -EINVAL;
}

int options_parse(struct options *options, unsigned groups, bool stop_early, int argc, char **argv,
                  struct error *error) {
    struct getopt_tables tables = {0};
    int code;

    if (kperf_config_new(&options->config) < 0 ||
        ((groups & GROUP_SERVE) && kperf_config_new(&options->profile) < 0))
        return -ENOMEM;
    options->groups = groups;
    options->stop_early = stop_early;
    options->argc = argc;
    options->argv = argv;
    getopt_tables_init(&tables, stop_early);
    optind = 0;
    while ((code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) >= 0) {
        const struct flag *flag = flag_of(code);

        if (!flag || !(flag->group & (groups | GROUP_COMMON)))
            return refuse_flag(code, argv, groups, error);
        /* Else "--syscalls sync -p 1" would run sync. */
        if (flag->group == GROUP_TRACE && !optarg && optind < argc && *argv[optind] != '-')
            return error_set(error, ERROR_INVALID_ARGUMENT,
                             "Join names to the flag with '=', or put '--' before a command.",
                             "'%.200s' after --%s could be a name or a command.", argv[optind],
                             flag->name);

        int r = options_apply(options, code, optarg, error);

        if (r < 0)
            return r;
    }
    options->arguments = argv + optind;
    options->argument_count = (size_t)(argc - optind);
    if (options->json && !options->format)
        options->format = groups & GROUP_STAT ? "stat-json" : "json";
    if (!options->sort.keys)
        options->sort.keys = KEY_FUNCTION;
    return 0;
}

int options_renew_config(struct options *options) {
    CLEANUP(options_deinit) struct options fresh = {0};
    struct error unused = {0};
    int r = options_parse(&fresh, options->groups, options->stop_early, options->argc,
                          options->argv, &unused);

    if (r < 0)
        return r;
    kperf_config_free(options->config);
    options->config = TAKE_PTR(fresh.config);
    options->has_metric_events = false;
    return 0;
}

void options_deinit(struct options *options) {
    kperf_config_free(options->config);
    kperf_config_free(options->profile);
    array_deinit(&options->filter.pids);
    array_deinit(&options->filter.tids);
    array_deinit(&options->metrics.names);
    array_deinit(&options->metrics.files);
}

static void flag_print_help(struct output *out, const struct flag *flag) {
    size_t start = out->buffer.size;

    if (flag->letter)
        buffer_printf(&out->buffer, "  -%c%s", flag->letter, flag->name ? ", " : "");
    else
        text_pad(&out->buffer, 6);
    if (flag->name)
        buffer_printf(&out->buffer, "--%s", flag->name);
    if (flag->value)
        buffer_printf(&out->buffer, "%s%s", flag->value[1] == '=' ? "" : " ", flag->value);

    size_t used = out->buffer.size - start;

    if (used + 2 > HELP_COLUMN) {
        buffer_byte(&out->buffer, '\n');
        used = 0;
    }
    text_pad(&out->buffer, HELP_COLUMN - used);
    text_wrap(out, HELP_COLUMN, flag->help);
}

void options_print_help(struct output *out, unsigned groups) {
    for (size_t i = 0; i < flag_count; i++)
        if (flag_table[i].group & (groups | GROUP_COMMON))
            flag_print_help(out, &flag_table[i]);
}
