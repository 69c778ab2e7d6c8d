/* perf's metric files: a JSON array of objects, each of them a metric or an event. */
#include "lib/base/file.h"
#include "client/kperfctl/metrics/definitions.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <json.h>

#define FORMAT_REMEDY                                                                 \
    "A metric file is UTF-8, and is like [{\"MetricName\": \"ipc\", \"MetricExpr\": " \
    "\"instructions / cycles\"}]. Of Intel's own files, take those in the folder perf/."
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACES " \t\r\n"

struct metric_file {
    struct metric_definitions *definitions;
    const char *path;
    struct error *error;
};

DEFINE_CLEANUP(struct json_object, json_object_put)
DEFINE_CLEANUP(struct json_tokener, json_tokener_free)

static int refuse_entry(const struct metric_file *file, size_t index, const char *name,
                        const char *problem, const char *member) {
    return error_set(file->error, ERROR_INVALID_ARGUMENT, FORMAT_REMEDY,
                     "%.200s: entry %zu%s%.200s%s %s %s.", file->path, index + 1, name ? ", '" : "",
                     name ?: "", name ? "'," : "", problem, member);
}

/* Without the spaces around it; NULL if it is absent, null or empty. -EINVAL if it is no text. */
static int copy_member(struct json_object *entry, const char *key, struct arena *arena,
                       const char **copy) {
    struct json_object *value = json_object_object_get(entry, key);
    enum json_type type = json_object_get_type(value);

    if (type == json_type_null)
        return 0;
    if (type != json_type_string && type != json_type_int && type != json_type_double)
        return -EINVAL;

    const char *text = json_object_get_string(value);

    if (!text)
        return -ENOMEM;
    if (type == json_type_string && strlen(text) != (size_t)json_object_get_string_len(value))
        return -EINVAL;
    text += strspn(text, SPACES);

    size_t length = strlen(text);

    while (length && strchr(SPACES, text[length - 1]))
        length--;
    return length && !(*copy = arena_copy(arena, text, length)) ? -ENOMEM : 0;
}

/* An ArchStdEvent changes a metric of an earlier file, such as arm64's sbsa.json. */
static void inherit(struct metric_text *text, const struct metric_file *file, const char *name) {
    const struct metric_definition *standard = metric_definitions_find(
        file->definitions, name, &(struct metric_definition){.file = file->path});

    text->name = text->name ?: name;
    if (!standard || !standard->file)
        return;
    text->scale_unit = text->scale_unit ?: standard->text.scale_unit;
    text->groups = text->groups ?: standard->text.groups;
    text->description = text->description ?: standard->text.description;
    text->threshold = text->threshold ?: standard->text.threshold;
}

static int add_event(const struct metric_file *file, struct json_object *entry) {
    int r = file_events_add(&file->definitions->events, entry, &file->definitions->arena);

    if (r == -E2BIG)
        return error_set(file->error, ERROR_INVALID_ARGUMENT, "Give only the files of this CPU.",
                         "%.200s: there are more than %d events.", file->path, FILE_EVENTS_MAX);
    return r;
}

static int add_entry(const struct metric_file *file, struct json_object *entry, size_t index) {
    struct metric_text text = {0};
    const char *standard_name = NULL;
    const struct {
        const char *key, **copy;
    } members[] = {
        {"MetricName", &text.name},
        {"MetricExpr", &text.formula},
        {"ScaleUnit", &text.scale_unit},
        {"MetricGroup", &text.groups},
        {"BriefDescription", &text.description},
        {"MetricThreshold", &text.threshold},
        {"Unit", &text.pmu},
        {"ArchStdEvent", &standard_name},
    };

    if (!json_object_is_type(entry, json_type_object))
        return refuse_entry(file, index, NULL, "is not", "an object");
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        int r = copy_member(entry, members[i].key, &file->definitions->arena, members[i].copy);

        if (r < 0)
            return r == -EINVAL
                       ? refuse_entry(file, index, text.name, "needs text for", members[i].key)
                       : r;
    }
    if (!text.name && !text.formula)
        return add_event(file, entry);
    if (standard_name)
        inherit(&text, file, standard_name);
    if (!text.name || !text.formula)
        return refuse_entry(file, index, text.name, "has no",
                            text.name ? "MetricExpr" : "MetricName");
    if (strlen(text.name) > METRIC_NAME_MAX || strchr(text.name, ','))
        return refuse_entry(file, index, text.name, "has a comma or over 200 bytes in its",
                            "MetricName");
    return metric_definitions_add(file->definitions, &text, file->path, file->error);
}

static int refuse_syntax(const struct metric_file *file, const char *json, size_t offset,
                         const char *problem) {
    size_t line = 1, line_start = 0;

    for (size_t i = 0; i < offset; i++) {
        if (json[i] == '\n') {
            line++;
            line_start = i + 1;
        }
    }
    return error_set(file->error, ERROR_INVALID_ARGUMENT,
                     strstr(problem, "string sequence")
                         ? "JSON doubles each backslash, as in \"page\\\\-faults\"."
                         : FORMAT_REMEDY,
                     "%.200s:%zu:%zu: this is not JSON: %s.", file->path, line,
                     offset - line_start + 1, problem);
}

static int parse_json(const struct metric_file *file, const char *json, size_t size,
                      struct json_object **root) {
    CLEANUP(json_tokener_freep) struct json_tokener *tokener = json_tokener_new();

    if (!tokener)
        return -ENOMEM;
    if (strlen(json) != size)
        return refuse_syntax(file, json, strlen(json), "it has a NUL byte, as UTF-16 does");
    *root = json_tokener_parse_ex(tokener, json, (int)size + 1);

    enum json_tokener_error problem = json_tokener_get_error(tokener);
    size_t end = MIN(json_tokener_get_parse_end(tokener), size);

    if (problem != json_tokener_success)
        return refuse_syntax(file, json, end, json_tokener_error_desc(problem));
    end += strspn(json + end, SPACES);
    return end < size ? refuse_syntax(file, json, end, "more follows the first value") : 0;
}

int metric_definitions_add_json(struct metric_definitions *definitions, const char *json,
                                size_t size, const char *path, struct error *error) {
    CLEANUP(json_object_putp) struct json_object *root = NULL;
    struct metric_file file = {definitions, path, error};
    size_t mark = strncmp(json, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    int r = parse_json(&file, json + mark, size - mark, &root);
    bool is_list = json_object_is_type(root, json_type_array);

    for (size_t i = 0; r == 0 && i < (is_list ? json_object_array_length(root) : 1); i++)
        r = add_entry(&file, is_list ? json_object_array_get_idx(root, i) : root, i);
    return r;
}

static int add_one_file(struct metric_definitions *definitions, const char *path,
                        struct error *error) {
    CLEANUP(buffer_deinit) struct buffer json = {0};
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    int r = fd < 0 ? negative_errno() : file_read_all(fd, METRIC_FILE_BYTES_MAX, &json);

    if (r < 0)
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Give --metric-file a JSON file of up to 16 MiB, or a folder of them.",
                         "Could not read %.200s: %s.", path, strerror(-r));
    return metric_definitions_add_json(definitions, (const char *)json.data, json.size, path,
                                       error);
}

static int is_json_file(const struct dirent *entry) {
    return fnmatch("*.json", entry->d_name, FNM_PERIOD) == 0;
}

int metric_definitions_add_file(struct metric_definitions *definitions, const char *path,
                                struct error *error) {
    CLEANUP(freep) struct dirent **entries = NULL;
    size_t before = definitions->list.count + definitions->events.list.count;
    int count = scandir(path, &entries, is_json_file, alphasort);
    int r = count < 0 ? add_one_file(definitions, path, error) : 0;

    for (int i = 0; i < count; i++) {
        const char *inner = arena_printf(&definitions->arena, "%s/%s", path, entries[i]->d_name);

        r = r < 0 ? r : inner ? add_one_file(definitions, inner, error) : -ENOMEM;
        free(entries[i]);
    }
    if (r == 0 && definitions->list.count + definitions->events.list.count == before)
        return error_set(
            error, ERROR_INVALID_ARGUMENT, FORMAT_REMEDY,
            "%.200s has no entry with a MetricName and a MetricExpr, and no core event.", path);
    return r;
}
