/* Two of the JSON documents that `stat` and `read` write. */
#include "client/kperfctl/diff/comparison.h"
#include "lib/base/file.h"

#include <fcntl.h>
#include <json.h>
#include <math.h>
#include <sys/stat.h>

#define REPORT_BYTES_MAX (64 * MIB)
#define SPACE " \t\r\n"
#define UTF8_BOM "\xef\xbb\xbf"
#define ELAPSED "elapsed"
#define REMEDY_STAT "Make it with 'kperfctl stat -r 10 -o FILE.json -- COMMAND'."

/* An event's total, or its rows that have one key. */
struct reading {
    struct run_values runs[SIDES];
    uint32_t total; /* the id of the event's */
    double scale;
    const char *unit;
    bool missing[SIDES]; /* some row has no value, or only a lower bound */
};

struct readings {
    struct comparison *comparison;
    struct intern names, seen;
    ARRAY(struct reading) list; /* by the name's id */
    struct buffer name;
    struct json_object *documents[SIDES];
};

static void readings_deinit(struct readings *readings) {
    ARRAY_FOREACH (reading, &readings->list) {
        array_deinit(&reading->runs[BEFORE]);
        array_deinit(&reading->runs[AFTER]);
    }
    array_deinit(&readings->list);
    intern_deinit(&readings->names);
    intern_deinit(&readings->seen);
    buffer_deinit(&readings->name);
    json_object_put(readings->documents[BEFORE]);
    json_object_put(readings->documents[AFTER]);
}

static const char *skip_to_json(const char *text) {
    text += strncmp(text, UTF8_BOM, strlen(UTF8_BOM)) == 0 ? strlen(UTF8_BOM) : 0;
    return text + strspn(text, SPACE);
}

bool path_holds_json(const char *path) {
    struct stat status;
    char start[64] = {0};

    if (format_of_path(path) == &format_json)
        return true;
    if (stat(path, &status) < 0)
        return false;
    if (!S_ISREG(status.st_mode)) /* a pipe, as <(git show ...) makes, cannot be a profile */
        return S_ISFIFO(status.st_mode);

    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd >= 0 && read(fd, start, sizeof(start) - 1) > 0 && *skip_to_json(start) == '{';
}

/* NULL unless it is there, with this type. */
static struct json_object *member(struct json_object *object, const char *key, json_type type) {
    struct json_object *value = NULL;

    json_object_object_get_ex(object, key, &value);
    return json_object_is_type(value, type) ? value : NULL;
}

static const char *text_member(struct json_object *object, const char *key) {
    return json_object_get_string(member(object, key, json_type_string));
}

static size_t length_of(struct json_object *array) {
    return array ? json_object_array_length(array) : 0;
}

static int parse_report(const char *path, struct json_object **document, struct error *error) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    int r = fd < 0 ? negative_errno() : file_read_all(fd, REPORT_BYTES_MAX, &bytes);

    if (r < 0)
        return error_set(error, ERROR_FAILED, "Check its name, and that you may read it.",
                         "%.300s cannot be read: %s.", path, strerror(-r));

    struct json_tokener *tokener = json_tokener_new();
    const char *text = skip_to_json((const char *)bytes.data), *problem = NULL;

    if (!tokener)
        return -ENOMEM;
    *document = json_tokener_parse_ex(tokener, text, (int)strlen(text) + 1);

    const char *rest =
        *document ? text + MIN(json_tokener_get_parse_end(tokener), strlen(text)) : "";

    json_tokener_free(tokener);
    if (bytes.data && memchr(bytes.data, 0, bytes.size))
        problem = "is UTF-16, or is not text";
    else if (!*document)
        problem = *text == '{' ? "is cut short, or is not valid JSON" : "is empty, or is not JSON";
    else if (member(*document, "top", json_type_array))
        return error_set(error, ERROR_FAILED,
                         "Save each profile with -o FILE.kperf, and compare those.",
                         "%.300s is the ranking of a profile, without its samples.", path);
    else if (rest[strspn(rest, SPACE)])
        problem = "holds more than one document, as -I, --json and jsonl write";
    else if (!member(*document, "counts", json_type_array))
        problem = "is not a report of counts";
    return problem ? error_set(error, ERROR_FAILED, REMEDY_STAT, "%.300s %s.", path, problem) : 0;
}

/* Adds a row's runs, or else its one value, to the reading that `name` names. */
static int readings_add(struct readings *readings, enum side side, struct json_object *row,
                        struct json_object *value, uint32_t *total) {
    struct json_object *runs = member(row, "runs", json_type_array), *scale = NULL;
    const char *name = buffer_cstring(&readings->name);
    uint32_t id = name ? intern_add(&readings->names, name, readings->name.size) : 0;
    size_t count = runs ? length_of(runs) : value != NULL;

    if (!id || array_reach(&readings->list, id) < 0)
        return -ENOMEM;

    struct reading *reading = &readings->list.items[id];
    struct run_values *sums = &reading->runs[side];

    reading->total = *total = *total ?: id;
    reading->unit = text_member(row, "unit") ?: reading->unit;
    reading->scale =
        json_object_object_get_ex(row, "scale", &scale) ? json_object_get_double(scale) : 1;
    reading->missing[side] |= !count || (sums->count && sums->count != count) ||
                              json_object_get_boolean(member(row, "partial", json_type_boolean));
    if (count && array_reach(sums, count - 1) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        struct json_object *each = runs ? json_object_array_get_idx(runs, i) : value;

        reading->missing[side] |= !json_object_is_type(each, json_type_int);
        sums->items[i] += json_object_get_uint64(each);
    }
    return 0;
}

static void append_keys(struct buffer *name, struct json_object *row, const char *const *keys) {
    struct json_object *value;

    for (; *keys; keys++)
        if (json_object_object_get_ex(row, *keys, &value) && value)
            buffer_printf(name, ", %s %s", *keys, json_object_get_string(value));
}

/* Ids of tasks differ from run to run, so their rows are added up by name. */
static int add_count(struct readings *readings, enum side side, struct json_object *row) {
    static const char *const keys[] = {"cpu", "socket", "core", "numa", "comm", "cgroup", NULL};
    struct json_object *value = member(row, "value", json_type_int);
    struct buffer *name = &readings->name;
    const char *event = text_member(row, "event") ?: "?";
    size_t known = readings->seen.entries.count;
    uint32_t total = 0;

    /* An event may be counted twice, in two groups. */
    buffer_clear(name);
    buffer_printf(name, "%d%s", side, event);
    append_keys(name, row, keys);
    append_keys(name, row, (const char *[]){"pid", "tid", NULL});

    uint32_t seen = name->failed ? 0 : intern_add(&readings->seen, name->data, name->size);

    if (seen <= known)
        return seen ? 0 : -ENOMEM;
    buffer_clear(name);
    buffer_text(name, event);
    if (readings_add(readings, side, row, value, &total) < 0)
        return -ENOMEM;
    append_keys(name, row, keys);
    return name->size > strlen(event) ? readings_add(readings, side, row, value, &total) : 0;
}

static int add_report(struct readings *readings, enum side side, struct error *error) {
    struct comparison *comparison = readings->comparison;
    int r = parse_report(comparison->paths[side], &readings->documents[side], error);
    struct json_object *document = readings->documents[side];
    struct json_object *counts = member(document, "counts", json_type_array);
    struct json_object *warnings = member(document, "warnings", json_type_array);

    for (size_t i = 0; r == 0 && i < length_of(counts); i++)
        r = add_count(readings, side, json_object_array_get_idx(counts, i));
    for (size_t i = 0; r == 0 && i < length_of(warnings); i++) {
        struct json_object *warning = json_object_array_get_idx(warnings, i);

        comparison_warn(comparison, side, text_member(warning, "code") ?: "",
                        text_member(warning, "message") ?: "");
    }
    return r;
}

static int add_elapsed(struct readings *readings, enum side side) {
    struct json_object *document = readings->documents[side];
    uint32_t id = 0;

    buffer_clear(&readings->name);
    buffer_text(&readings->name, ELAPSED);
    if (readings_add(readings, side, member(document, ELAPSED, json_type_object),
                     member(document, "elapsedNs", json_type_int), &id) < 0)
        return -ENOMEM;
    readings->list.items[id].unit = "ns";
    return 0;
}

/* These tell of what else the machine was doing, as much as of the program. */
static bool follows_load(const char *event) {
    static const char *const names[] = {ELAPSED, "context-switches", "cs", "cpu-migrations",
                                        "migrations"};
    size_t length = strcspn(event, ":");

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strlen(names[i]) == length && strncasecmp(event, names[i], length) == 0)
            return true;
    return false;
}

static double reading_noise(struct comparison *comparison, struct spread before,
                            struct spread after) {
    if (before.count > 1 || after.count > 1)
        return spreads_noise(before, after);
    warnings_add(&comparison->warnings, "singleRuns",
                 "Each side is one run, so the noise is a guess: %.0f%% from run to run. Measure "
                 "it with 'kperfctl stat -r 10'.",
                 100 * ASSUMED_RUN_SPREAD);

    double squares = before.mean * before.mean + after.mean * after.mean;

    return NOISE_SIGMAS *
           sqrt(ASSUMED_RUN_SPREAD * ASSUMED_RUN_SPREAD * squares + before.mean + after.mean);
}

/*
 * A virtual machine's clocks go on while it is not running, and one such run would hide any change.
 * Slow runs that are so many as to be significant are the change. If any are dropped, this gives
 * the change in percent with them, and else 0.
 */
static double drop_slow_runs(struct readings *readings, uint32_t id) {
    struct reading *reading = &readings->list.items[id];
    const char *name = intern_get(&readings->names, id)->bytes;
    struct spread first = run_values_spread(&reading->runs[BEFORE]);
    struct spread second = run_values_spread(&reading->runs[AFTER]);

    if (strcmp(reading->unit ?: "", "ns") != 0 || reading->total != id || follows_load(name) ||
        MAX(first.count, second.count) < 2)
        return 0;

    struct change all = {.values = {first.mean, second.mean},
                         .noise = spreads_noise(first, second)};

    if (change_is_significant(&all))
        return 0;

    size_t before = run_values_drop_outliers(&reading->runs[BEFORE]);
    size_t after = run_values_drop_outliers(&reading->runs[AFTER]);

    if (before || after)
        warnings_add(
            &readings->comparison->warnings, "outliers",
            "Runs with far more %.100s than the others are left out of its means: %zu before, and "
            "%zu after. If the machine was not disturbed, the program is slow at times.",
            name, before, after);
    return before || after ? change_percent(&all) : 0;
}

static int add_change(struct readings *readings, uint32_t id) {
    double percent_of_all_runs = drop_slow_runs(readings, id);
    struct comparison *comparison = readings->comparison;
    const struct reading *reading = &readings->list.items[id];
    struct spread before = run_values_spread(&reading->runs[BEFORE]);
    struct spread after = run_values_spread(&reading->runs[AFTER]);
    struct change change = {
        .name = arena_strdup(&comparison->arena, intern_get(&readings->names, id)->bytes),
        .event =
            arena_strdup(&comparison->arena, intern_get(&readings->names, reading->total)->bytes),
        .values = {before.mean * reading->scale, after.mean * reading->scale},
        .percent_of_all_runs = percent_of_all_runs,
        .is_total = reading->total == id,
    };

    if (!change.name || !change.event ||
        arena_strdup_to(&comparison->arena, reading->unit, &change.unit) < 0)
        return -ENOMEM;
    if (before.count && after.count)
        change.noise = reading_noise(comparison, before, after) * reading->scale;
    change.gates = change.is_total && !follows_load(change.name);
    return array_push(&comparison->rows, change);
}

/* The event's total, and then its keys. */
static int add_event(struct readings *readings, uint32_t total, struct buffer *left_out) {
    const struct reading *reading = &readings->list.items[total];
    size_t first = readings->comparison->rows.count;

    if (reading->missing[BEFORE] || reading->missing[AFTER] || !reading->runs[BEFORE].count ||
        !reading->runs[AFTER].count || !(reading->scale > 0 && reading->scale < 1e100)) {
        if (reading->runs[BEFORE].count || reading->runs[AFTER].count)
            buffer_printf(left_out, "%s%s", left_out->size ? ", " : "",
                          intern_get(&readings->names, total)->bytes);
        return 0;
    }
    for (uint32_t id = total; id < readings->list.count; id++)
        if (readings->list.items[id].total == total && add_change(readings, id) < 0)
            return -ENOMEM;
    comparison_sort(readings->comparison, first + 1);
    return 0;
}

/* Someone who counts nothing else means those events to be judged. */
static void ensure_gate(struct comparison *comparison) {
    ARRAY_FOREACH (change, &comparison->rows)
        if (change->gates)
            return;
    ARRAY_FOREACH (change, &comparison->rows)
        change->gates = change->is_total && strcmp(change->name, ELAPSED) != 0;
}

int compare_count_reports(struct comparison *comparison, struct error *error) {
    CLEANUP(readings_deinit) struct readings readings = {.comparison = comparison};
    CLEANUP(buffer_deinit) struct buffer left_out = {0};
    int r = add_report(&readings, BEFORE, error) ?: add_report(&readings, AFTER, error)
                ?: add_elapsed(&readings, BEFORE) ?: add_elapsed(&readings, AFTER);

    for (uint32_t id = 1; r == 0 && id < readings.list.count; id++)
        if (readings.list.items[id].total == id)
            r = add_event(&readings, id, &left_out);
    if (r < 0)
        return r;
    if (!comparison->rows.count || strcmp(comparison->rows.items[0].name, ELAPSED) == 0)
        return error_set(error, ERROR_FAILED, "Count both with the same -e, and the same rights.",
                         "No event was counted in both reports%s%.300s.",
                         left_out.size ? ". They have " : "", buffer_cstring(&left_out) ?: "");
    if (left_out.size) {
        warnings_add(&comparison->warnings, "notInBoth",
                     "These are left out, as one side has no whole count of them: %.300s.",
                     buffer_cstring(&left_out) ?: "");
        comparison->unfit = "an event was counted on one side only. Count both with the same -e, "
                            "and the same rights";
    }
    ensure_gate(comparison);
    return 0;
}
