#include "client/binutils/binutils.h"

#include "lib/base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#define OUTPUT_MAX (256 * MIB)
#define FILE_OFFSET "> (File Offset: "
#define INLINED_BY "inlined by "
#define BUILD_ID "Build ID: "

static int spawn_tool(char *const *command, int output, pid_t *pid) {
    posix_spawn_file_actions_t actions;

    posix_spawn_file_actions_init(&actions);

    /* With no environment, it writes English and asks no debuginfod server. */
    int r = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ?:
            posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) ?:
            posix_spawnp(pid, command[0], &actions, NULL, command, (char *[]){NULL});

    posix_spawn_file_actions_destroy(&actions);
    return -r;
}

/* Binutils take "@NAME" for a file of options, even after "--". NULL if out of memory. */
static char *path_argument(struct arena *arena, const char *path) {
    return arena_printf(arena, "%s%s", *path == '@' ? "./" : "", path);
}

/* Its output, which lasts as the arena does. */
static int run_tool(char *const *command, struct arena *arena, char **output) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int ends[2];
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return negative_errno();

    int r = spawn_tool(command, ends[1], &pid);
    bool started = r == 0;

    close(ends[1]);
    r = r ?: file_read_all(ends[0], OUTPUT_MAX, &text);
    close(ends[0]);
    if (started)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    if (r < 0)
        return r;
    *output = arena_copy(arena, text.data, text.size);
    return *output ? 0 : -ENOMEM;
}

/* "0000000000001139 <main+0x4> (File Offset: 0x1139):" */
static bool parse_symbol(char *line, struct listed_instruction *next) {
    char *name_end = strstr(line, FILE_OFFSET), *name;
    uint64_t address = strtoull(line, &name, 16), inside = 0;

    if (*line == ' ' || !name_end || strncmp(name, " <", 2) != 0)
        return false;
    *name_end = 0;

    char *plus = strrchr(name, '+');
    if (plus && strncmp(plus, "+0x", 3) == 0) {
        inside = strtoull(plus + 1, NULL, 16);
        *plus = 0;
    }
    *next = (struct listed_instruction){
        .symbol = name + 2,
        .symbol_start = address - inside,
        .symbol_offset = strtoull(name_end + strlen(FILE_OFFSET), NULL, 16) - inside,
    };
    return true;
}

/* "/src/main.c:3", and perhaps " (discriminator 1)" or " (function)" */
static void parse_source(char *line, struct source_line *source) {
    for (char *colon = line; *line != ' ' && (colon = strchr(colon, ':')); colon++) {
        const char *after = colon + 1 + strspn(colon + 1, "0123456789");

        if (after > colon + 1 && (!*after || strncmp(after, " (", 2) == 0)) {
            *colon = 0;
            *source = (struct source_line){line, (uint32_t)strtoul(colon + 1, NULL, 10)};
            return;
        }
    }
}

/* "main():", or for C++ "parse(char*):" */
static bool parse_function(char *line, const char **function) {
    size_t length = strlen(line);

    if (!length || line[length - 1] != ':')
        return false;
    line[length - (length > 3 && strcmp(line + length - 3, "():") == 0 ? 3 : 1)] = 0;
    *function = line;
    return true;
}

/* "    1139:\tpush   %rbp" */
static bool parse_instruction(char *line, struct listed_instruction *next) {
    char *rest;
    uint64_t address = strtoull(line, &rest, 16);

    if (rest == line || strncmp(rest, ":\t", 2) != 0)
        return false;
    next->address = address;
    next->text = rest + 2;
    return true;
}

/* objdump names a function and a line when they change, and the callers, innermost first, always.
 */
static int parse_listing(char *text, instruction_list *list) {
    struct listed_instruction next = {0};
    const char *function = NULL;

    for (char *line; (line = strsep(&text, "\n"));) {
        if (parse_instruction(line, &next)) {
            next.inlined = next.caller.file ? function : NULL;
            if (array_push(list, next) < 0)
                return -ENOMEM;
            next.caller = (struct source_line){0};
        } else if (strncmp(line, INLINED_BY, strlen(INLINED_BY)) == 0) {
            parse_source(line + strlen(INLINED_BY), &next.caller);
        } else if (!parse_symbol(line, &next) && !parse_function(line, &function)) {
            parse_source(line, &next.source);
        }
    }
    return 0;
}

int binutils_disassemble(const char *path, uint64_t start, uint64_t end, struct arena *arena,
                         instruction_list *list) {
    char from[48], to[48], *text = NULL, *file = path_argument(arena, path);
    char *command[] = {"objdump", "-dlCFz", "--inlines", "--no-show-raw-insn", from, to,
                       "--",      file,     NULL};

    snprintf(from, sizeof(from), "--start-address=%#" PRIx64, start);
    snprintf(to, sizeof(to), "--stop-address=%#" PRIx64, end);
    if (!file)
        return -ENOMEM;
    return run_tool(command, arena, &text) ?: parse_listing(text, list);
}

int binutils_build_id(const char *path, struct arena *arena, const char **build_id) {
    char *text = NULL, *file = path_argument(arena, path);
    int r = file ? run_tool((char *[]){"readelf", "-n", "--", file, NULL}, arena, &text) : -ENOMEM;

    if (r < 0)
        return r;

    char *found = text ? strstr(text, BUILD_ID) : NULL;

    if (found) {
        found += strlen(BUILD_ID);
        found[strspn(found, "0123456789abcdef")] = 0;
    }
    *build_id = found;
    return 0;
}
