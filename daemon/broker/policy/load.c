/*
 * Reads the policy file. inih splits the settings, but is handed its lines already cleaned, and
 * never sees a heading: it would pass over an empty section with a misspelt name, cut a long name
 * short, and join an indented line to the one before.
 */
#include "daemon/broker/policy/rules.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"

#include <fcntl.h>
#include <grp.h>
#include <ini.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define POLICY_FILE_MAX MIB
#define ACCOUNT_ENTRY_MAX (16 * MIB) /* a group's entry lists all its members */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

DEFINE_CLEANUP(struct policy, policy_free)

struct policy_parser {
    const char *path;
    char *rest;
    const char *end;
    int line;
    struct policy *policy;
    const struct policy *previous; /* or NULL */
    struct policy_rule *rule;      /* the current section's */
    struct policy_rule
        unplaced; /* stands in for an unknown account, whose settings are still checked */
    struct error *error;
    int result;
};

static const char *const section_names[SECTION_COUNT] = {"default", "group", "user", "total"};

static PRINTF_LIKE(3, 4) int parser_fail(struct policy_parser *parser, const char *remedy,
                                         const char *format, ...) {
    char cause[300];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    return error_set(parser->error, ERROR_INVALID_ARGUMENT, remedy, "%s:%d: %s", parser->path,
                     parser->line, cause);
}

static char fold_case(char letter) {
    return letter >= 'A' && letter <= 'Z' ? (char)(letter - 'A' + 'a') : letter;
}

/* Neither letter case nor '_' for '-' matters. */
static bool spells(const char *text, size_t length, const char *name) {
    for (size_t i = 0; i < length; i++)
        if ((text[i] == '_' ? '-' : fold_case(text[i])) != name[i])
            return false;
    return !name[length];
}

static int look_up_account(enum section_kind section, const char *name, id_t *id) {
    for (size_t size = 4 * KIB; size <= ACCOUNT_ENTRY_MAX; size *= 4) {
        CLEANUP(freep) char *scratch = malloc(size);
        struct passwd user, *found_user = NULL;
        struct group group, *found_group = NULL;

        if (!scratch)
            return -ENOMEM;

        int r = section == SECTION_USER ? getpwnam_r(name, &user, scratch, size, &found_user)
                                        : getgrnam_r(name, &group, scratch, size, &found_group);

        if (found_user || found_group) {
            *id = found_user ? user.pw_uid : group.gr_gid;
            return 0;
        }
        if (r != ERANGE)
            return r == ENOMEM || r == EMFILE || r == ENFILE ? -r : -ENOENT;
    }
    return -ENOENT;
}

/* A number, an account spelt exactly so, or else one spelt so in lower case. */
static int resolve_account(enum section_kind section, char *name, id_t *id) {
    int64_t number;

    if (parse_int(name, 0, UINT32_MAX - 1, &number) == 0) {
        *id = (id_t)number;
        return 0;
    }

    int r = look_up_account(section, name, id);

    if (r != -ENOENT)
        return r;
    for (char *at = name; *at; at++)
        *at = fold_case(*at);
    return look_up_account(section, name, id);
}

static int parser_enter_rule(struct policy_parser *parser, enum section_kind section, id_t id) {
    struct policy *policy = parser->policy;

    ARRAY_FOREACH (rule, &policy->rules)
        if (rule->section == section && rule->id == id) {
            parser->rule = rule;
            return 0;
        }
    if (array_push(&policy->rules, (struct policy_rule){.section = section, .id = id}) < 0)
        return -ENOMEM;
    parser->rule = &policy->rules.items[policy->rules.count - 1];
    return 0;
}

static int parser_warn(struct policy_parser *parser, enum section_kind section, const char *name,
                       const char *why) {
    char *warning;

    if (array_reserve(&parser->policy->warnings, 1) < 0 ||
        asprintf(&warning, "%s:%d: [%s %s] %s.", parser->path, parser->line, section_names[section],
                 name, why) < 0)
        return -ENOMEM;
    return array_push(&parser->policy->warnings, warning);
}

static const struct policy_account *find_account(const struct policy *policy,
                                                 enum section_kind section, const char *name) {
    for (size_t i = 0; policy && i < policy->accounts.count; i++)
        if (policy->accounts.items[i].section == section &&
            strcmp(policy->accounts.items[i].name, name) == 0)
            return &policy->accounts.items[i];
    return NULL;
}

static int parser_resolve(struct policy_parser *parser, enum section_kind section, char *name,
                          id_t *id) {
    const struct policy_account *known = find_account(parser->previous, section, name);
    CLEANUP(freep) char *as_written = strdup(name);
    int r = as_written ? resolve_account(section, name, id) : -ENOMEM;

    if (r == -ENOENT && known) {
        *id = known->id;
        r = parser_warn(
            parser, section, name,
            "names an account that is not found just now, and keeps its id until a restart");
    }
    if (r < 0)
        return r;
    r = array_push(&parser->policy->accounts, (struct policy_account){section, as_written, *id});
    if (r == 0)
        as_written = NULL;
    return r;
}

static int parser_enter_account(struct policy_parser *parser, enum section_kind section,
                                char *name) {
    id_t id;
    int r = parser_resolve(parser, section, name, &id);

    parser->unplaced = (struct policy_rule){.section = section};
    parser->rule = &parser->unplaced;
    parser->policy->unresolved += r == -ENOENT;
    if (r == -ENOENT)
        return parser_warn(parser, section, name, "has no effect: no such account exists yet");
    if (r < 0)
        return r;
    if (section == SECTION_USER && id == 0 &&
        parser_warn(parser, section, name,
                    "has no effect but for runtime-frames, symbolizer-memory and keep-idle: root "
                    "has every right "
                    "and no other quota") < 0)
        return -ENOMEM;
    return parser_enter_rule(parser, section, id);
}

static char *trim(char *text) {
    size_t length = strlen(text);

    if (length && text[length - 1] == ' ')
        text[length - 1] = '\0';
    return text + (*text == ' ');
}

/* Takes off a pair of quotes, straight or as a word processor makes them. */
static char *unquote(char *text) {
    static const char *const pairs[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    size_t length = strlen(text);

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        size_t size = strlen(pairs[i][0]);

        if (length >= 2 * size && strncmp(text, pairs[i][0], size) == 0 &&
            strstr(text + size, pairs[i][1]) == text + length - size) {
            text[length - size] = '\0';
            return trim(text + size);
        }
    }
    return text;
}

static int parser_read_heading(struct policy_parser *parser, char *line) {
    static const char remedy[] = "Write [default], [group NAME], [user NAME] or [total].";
    char *close = strchr(line, ']');

    if (!close || close[1])
        return parser_fail(parser, remedy, "A section's heading must end with its ']'.");
    *close = '\0';

    char *heading = trim(line + 1);
    size_t length = strcspn(heading, " ");
    char *name = unquote(trim(heading + length));

    for (enum section_kind section = 0; section < SECTION_COUNT; section++) {
        bool named = section == SECTION_GROUP || section == SECTION_USER;

        if (spells(heading, length, section_names[section]) && named == (*name != '\0'))
            return named ? parser_enter_account(parser, section, name)
                         : parser_enter_rule(parser, section, 0);
    }
    return parser_fail(parser, remedy, "[%s] is not a section.", heading);
}

static int parser_refuse_right(struct policy_parser *parser, const char *word) {
    char remedy[320] = "The rights are";

    for (unsigned right = 1; right & RIGHTS_ALL; right <<= 1)
        snprintf(remedy + strlen(remedy), sizeof(remedy) - strlen(remedy),
                 right << 1 & RIGHTS_ALL ? " %s," : " and %s.", right_name(right));
    return parser_fail(parser, remedy, "'%s' is not a right.", word);
}

static int parser_read_rights(struct policy_parser *parser, char *list) {
    if (parser->rule->section == SECTION_TOTAL)
        return parser_fail(parser, "Give rights in [default], [group NAME] or [user NAME].",
                           "[total] holds only quotas.");
    for (char *word, *rest; (word = strtok_r(list, ", ", &rest)); list = NULL) {
        unsigned right = 1;

        word = unquote(word);
        while (right & RIGHTS_ALL && !spells(word, strlen(word), right_name(right)))
            right <<= 1;
        if (!(right & RIGHTS_ALL))
            return parser_refuse_right(parser, word);
        parser->rule->rights |= right;
        if (parser->rule == &parser->unplaced)
            parser->policy->unresolved_rights |= right;
    }
    return 0;
}

static int parser_read_quota(struct policy_parser *parser, enum quota_kind kind,
                             const char *value) {
    const struct quota_type *type = &quota_types[kind];
    struct policy_rule *rule = parser->rule;
    uint64_t limit = UINT64_MAX;

    if ((kind == QUOTA_KEEP_NS || kind == QUOTA_IDLE_NS) && rule->section == SECTION_TOTAL)
        return parser_fail(parser, "Set it in [default].", "'%s' has no total.", quota_name(kind));
    if (!spells(value, strlen(value), "unlimited") && type->parse(value, &limit) < 0) {
        int r = parser_fail(parser, "", "'%s' is not a value for '%s'.", value, quota_name(kind));

        error_remedy(parser->error, "Write a value such as %s, or 'unlimited'.", type->example);
        return r;
    }
    if (rule->lines[kind] && rule->limits[kind] != limit)
        return parser_fail(parser, "Remove one of the two.", "'%s' has another value on line %d.",
                           quota_name(kind), rule->lines[kind]);
    rule->limits[kind] = limit;
    rule->lines[kind] = parser->line;
    return 0;
}

static int parser_read_runtime_frames(struct policy_parser *parser, const char *value) {
    struct policy_rule *rule = parser->rule;
    bool yes = spells(value, strlen(value), "yes");

    if (rule->section == SECTION_TOTAL)
        return parser_fail(parser, "Set it in [default].", "[total] holds only quotas.");
    if (!yes && !spells(value, strlen(value), "no"))
        return parser_fail(parser, "Write yes or no.", "'%s' is not a value for 'runtime-frames'.",
                           value);
    if (rule->runtime_frames_line && rule->runtime_frames != yes)
        return parser_fail(parser, "Remove one of the two.",
                           "'runtime-frames' has another value on line %d.",
                           rule->runtime_frames_line);
    rule->runtime_frames = yes;
    rule->runtime_frames_line = parser->line;
    return 0;
}

static int parser_read_setting(struct policy_parser *parser, const char *key, char *value) {
    char remedy[320] = "The keys are allow, runtime-frames";

    if (!parser->rule)
        return parser_fail(parser, "Put a heading such as [default] above it.",
                           "'%s' is outside any section.", key);
    if (spells(key, strlen(key), "allow"))
        return parser_read_rights(parser, value);
    if (spells(key, strlen(key), "runtime-frames"))
        return parser_read_runtime_frames(parser, value);
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++) {
        size_t used = strlen(remedy);

        if (spells(key, strlen(key), quota_name(kind)))
            return parser_read_quota(parser, kind, value);
        snprintf(remedy + used, sizeof(remedy) - used, kind + 1 < QUOTA_COUNT ? ", %s" : " and %s.",
                 quota_name(kind));
    }
    return parser_fail(parser, remedy, "'%s' is not a key.", key);
}

/* The length of the blank at `text`, or 0. */
static size_t blank_length(const char *text) {
    if (!strncmp(text, BYTE_ORDER_MARK, 3))
        return 3;
    if (!strncmp(text, NO_BREAK_SPACE, 2))
        return 2;
    return *text && strchr(" \t\f\v", *text);
}

/* Drops the comment and the outer blanks, and makes each run of inner ones one space. */
static char *clean_line(char *line) {
    char *out = line;

    line[strcspn(line, "#;")] = '\0';
    for (const char *in = line; *in;) {
        size_t blank = blank_length(in);

        if (!blank)
            *out++ = *in;
        else if (out > line && out[-1] != ' ')
            *out++ = ' ';
        in += blank ?: 1;
    }
    *out = '\0';
    return trim(line);
}

/* Takes the next line, and leaves in `setting` what inih is to see of it. */
static int parser_read_line(struct policy_parser *parser, char *setting, size_t size) {
    char *line = parser->rest;
    char *end = line + strcspn(line, "\r\n");

    parser->line++;
    if (!*end && end < parser->end)
        return parser_fail(parser, "Save the file as UTF-8 text.", "This line has a NUL byte.");
    parser->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
    *end = '\0';
    line = clean_line(line);
    *setting = '\0';
    if (*line == '[')
        return parser_read_heading(parser, line);
    if (*line && !strpbrk(line, "=:"))
        return parser_fail(parser, "Write KEY = VALUE on one line, or begin a comment with '#'.",
                           "'%s' is neither a setting nor a heading.", line);
    if (strlen(line) + 1 >= size)
        return parser_fail(parser, "Shorten it; 'allow' may be given more than once.",
                           "This setting is longer than %zu bytes.", size - 2);
    memcpy(setting, line, strlen(line) + 1);
    return 0;
}

static char *on_line_wanted(char *out, int size, void *context) {
    struct policy_parser *parser = context;

    if (parser->result < 0 || parser->rest >= parser->end)
        return NULL;
    parser->result = parser_read_line(parser, out, (size_t)size);
    return parser->result < 0 ? NULL : out;
}

static int on_setting(void *context, const char *section, const char *key, const char *value) {
    struct policy_parser *parser = context;
    CLEANUP(freep) char *copy = strdup(value);

    (void)section;
    parser->result = copy ? parser_read_setting(parser, key, unquote(copy)) : -ENOMEM;
    return parser->result == 0;
}

/* Whoever can write the file can grant any right. An ordinary user's own file grants nothing. */
static bool is_protected(const struct stat *status) {
    if (status->st_uid != 0)
        return status->st_uid == geteuid();
    return !(status->st_mode & (status->st_gid == 0 ? S_IWOTH : S_IWOTH | S_IWGRP));
}

static int read_policy_file(const char *path, struct buffer *text, struct error *error) {
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    char reason[128];
    int r;

    if (fd < 0 || fstat(fd, &status) < 0)
        r = negative_errno();
    else if (!S_ISREG(status.st_mode))
        return error_set(error, ERROR_INVALID_ARGUMENT, "Name the policy file itself.",
                         "%s: This is not a regular file.", path);
    else if (!is_protected(&status))
        return error_set(
            error, ERROR_PERMISSION_DENIED, "Run 'chown root: FILE' and 'chmod 644 FILE' on it.",
            "%s: Users other than root can write this file, and so take any right.", path);
    else
        r = file_read_all(fd, POLICY_FILE_MAX, text);
    if (r >= 0)
        return 0;
    error_set(error, ERROR_FAILED,
              "The policy must be a file of at most 1 MiB that the daemon's user can read.",
              "%s: %s.", path, strerror_r(-r, reason, sizeof(reason)));
    return r;
}

/* Parsing changes its input, so it works on a copy of the policy's text. */
static int policy_parse(struct policy *policy, const char *path, const struct policy *previous,
                        struct error *error) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    buffer_append(&text, policy->text.data, policy->text.size);

    struct policy_parser parser = {.path = path,
                                   .rest = buffer_cstring(&text),
                                   .policy = policy,
                                   .previous = previous,
                                   .error = error};

    if (!parser.rest || policy->text.failed)
        return -ENOMEM;
    parser.end = parser.rest + text.size;

    int r = ini_parse_stream(on_line_wanted, &parser, on_setting, &parser);

    return parser.result ?: r < 0 ? -ENOMEM : r > 0 ? -EINVAL : 0;
}

/* With `text`, the file is not read. */
static int policy_new(const char *path, struct cursor text, const struct policy *previous,
                      struct policy **out, struct error *error) {
    CLEANUP(policy_freep) struct policy *policy = calloc(1, sizeof(*policy));
    int r = policy ? 0 : -ENOMEM;

    if (policy && text.at)
        buffer_append(&policy->text, text.at, text.left);
    else if (policy)
        r = read_policy_file(path, &policy->text, error);
    if (r == 0)
        r = policy_parse(policy, path, previous, error);
    if (r < 0)
        return error_from_errno(error, r, "read the policy");
    *out = TAKE_PTR(policy);
    return 0;
}

int policy_load(const char *path, const struct policy *previous, struct policy **policy,
                struct error *error) {
    static const char built_in[] = "[default]\nallow = own\n";

    return policy_new(path, cursor_over(path ? NULL : built_in, strlen(built_in)), previous, policy,
                      error);
}

int policy_resolve_again(const char *path, const struct policy *previous, struct policy **policy,
                         struct error *error) {
    return policy_new(path, cursor_over(previous->text.data, previous->text.size), previous, policy,
                      error);
}
