#include "lib/event/trace_format.h"

#include "lib/base/thread.h"
#include "lib/event/tracefs.h"

#include <event-parse.h>
#include <fnmatch.h>
#include <stdio.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* libtraceevent's tokenizer keeps its place in globals. */
static pthread_mutex_t parser_lock = PTHREAD_MUTEX_INITIALIZER;

DEFINE_CLEANUP(struct tep_handle, tep_free)

static bool is_physical(const struct tep_format_field *field) {
    static const char *const names[] = {
        "*pfn*", "*phys*", "*paddr*", "*dma_addr*", "dma", "*_dma", "dma_handle", "dev_addr", "pa",
        "*_pa",  "hpa",    "*_hpa",   "*spte",      "pte", "pmd",   "pud",        "addrs",
    };

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (fnmatch(names[i], field->name, 0) == 0)
            return true;
    return strstr(field->type, "phys_addr_t") || strstr(field->type, "dma_addr_t");
}

static bool is_integer_size(uint64_t size) {
    return size == 1 || size == 2 || size == 4 || size == 8;
}

static enum trace_location place_of(const struct tep_format_field *field) {
    /* An old libtraceevent has no flag for __rel_loc. */
    if (strstr(field->type, "__rel_loc") && field->size == 4)
        return TRACE_REL_LOC;
    if ((field->flags & TEP_FIELD_IS_DYNAMIC) && field->size == 4)
        return TRACE_DATA_LOC;
    return field->size ? TRACE_IN_PLACE : TRACE_TO_END;
}

static enum kperf_field_type type_of(const struct tep_format_field *field) {
    bool is_signed = field->flags & TEP_FIELD_IS_SIGNED;
    bool is_pointer = field->flags & TEP_FIELD_IS_POINTER;

    if (!(field->flags & (TEP_FIELD_IS_ARRAY | TEP_FIELD_IS_DYNAMIC)) &&
        is_integer_size((uint64_t)field->size))
        return is_pointer  ? KPERF_FIELD_POINTER
               : is_signed ? KPERF_FIELD_SIGNED
                           : KPERF_FIELD_UNSIGNED;
    /* libtraceevent takes u8[] for text too, but those hold addresses and packets. */
    if (strstr(field->type, "char") && !strstr(field->type, "signed") && !is_pointer)
        return KPERF_FIELD_STRING;
    return is_signed ? KPERF_FIELD_SIGNED_ARRAY : KPERF_FIELD_UNSIGNED_ARRAY;
}

/* The format gives no length for a dynamic array, so only the type's name tells. */
static uint32_t dynamic_element_size(const char *type) {
    static const struct {
        const char *pattern;
        uint32_t size;
    } types[] = {
        {"*\\**", 8},    {"*64*", 8},       {"*long*", 8},  {"*size_t*", 8},
        {"*addr_t*", 8}, {"*cpumask*", 8},  {"*32*", 4},    {"*16*", 2},
        {"*short*", 2},  {"* int[[ ]*", 4}, {"*pid_t*", 4},
    };

    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (fnmatch(types[i].pattern, type, 0) == 0)
            return types[i].size;
    return 1;
}

static struct trace_field convert_field(const struct tep_format_field *field, bool from_user) {
    struct trace_field out = {
        .type = type_of(field),
        .place = place_of(field),
        .offset = (uint32_t)field->offset,
        .size = (uint32_t)field->size,
        .element_size = 1,
    };

    if (out.type <= KPERF_FIELD_POINTER)
        out.element_size = out.size;
    else if (out.type != KPERF_FIELD_STRING && out.place != TRACE_IN_PLACE)
        out.element_size = dynamic_element_size(field->type);
    else if (out.type != KPERF_FIELD_STRING && is_integer_size(field->elementsize))
        out.element_size = field->elementsize;

    bool is_signed = out.type == KPERF_FIELD_SIGNED || out.type == KPERF_FIELD_SIGNED_ARRAY;

    out.may_be_address = !from_user && out.element_size == 8 &&
                         (!is_signed || (field->flags & TEP_FIELD_IS_POINTER));
    out.physical = !from_user && out.type != KPERF_FIELD_STRING && is_physical(field);
    return out;
}

static const char *copy_line(struct arena *arena, const char *text,
                             const struct tep_format_field *field) {
    char place[64];

    snprintf(place, sizeof(place), ";\toffset:%d;\tsize:%d;", field->offset, field->size);

    const char *line = strstr(text, place);

    while (line && line > text && line[-1] != '\n')
        line--;
    return line ? arena_copy(arena, line, strcspn(line, "\n")) : NULL;
}

static int convert_fields(struct trace_format *format, const struct tep_event *event,
                          const char *text, bool from_user) {
    size_t count = 0;

    for (const struct tep_format_field *field = event->format.fields; field; field = field->next)
        if (++count > TRACE_FIELDS_MAX || field->offset < 0 || field->size < 0)
            return -EBADMSG;
    format->fields = arena_alloc(&format->arena, count + 1, sizeof(*format->fields));
    if (!format->fields)
        return -ENOMEM;
    for (const struct tep_format_field *field = event->format.fields; field; field = field->next) {
        struct trace_field *out = &format->fields[format->field_count++];

        *out = convert_field(field, from_user);
        out->name = arena_strdup(&format->arena, field->name);
        out->line = copy_line(&format->arena, text, field);
        if (!out->name)
            return -ENOMEM;
    }
    return 0;
}

int trace_format_parse(struct trace_format *format, const char *tracepoint, const char *text) {
    LOCK_SCOPE(&parser_lock);
    CLEANUP(buffer_deinit) struct buffer fields = {0};
    CLEANUP(tep_freep) struct tep_handle *handle = tep_alloc();
    struct tep_event *event = NULL;
    const char *print_format = strstr(text, "\nprint fmt:");

    /* Only the fields are needed, and libtraceevent rejects newer kernels' print formats. */
    *format = (struct trace_format){0};
    buffer_append(&fields, text, print_format ? (size_t)(print_format - text) : strlen(text));
    buffer_text(&fields, "\nprint fmt: \"\"\n");
    if (!handle || fields.failed)
        return -ENOMEM;
    tep_set_long_size(handle, sizeof(long));
    if (tep_parse_format(handle, &event, (const char *)fields.data, fields.size, "") != 0 || !event)
        return -EBADMSG;

    /* A system call's arguments and result are what its caller passed and got. */
    int r = convert_fields(format, event, text,
                           fnmatch("syscalls/*", tracepoint, 0) == 0 ||
                               fnmatch("raw_syscalls/*", tracepoint, 0) == 0);

    if (r < 0)
        trace_format_deinit(format);
    return r;
}

int trace_format_load(struct trace_format *format, const char *tracepoint, struct error *error) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int r = tracefs_read(tracepoint, "format", &text);

    if (r < 0)
        return tracefs_explain(error, r, tracepoint);
    r = trace_format_parse(format, tracepoint, (const char *)text.data);
    if (r == -EBADMSG)
        return error_set(error, ERROR_UNSUPPORTED, "Count it instead, without a filter.",
                         "The format of tracepoint '%s' cannot be understood.", tracepoint);
    return r < 0 ? error_from_errno(error, r, "read a tracepoint's format") : 0;
}

void trace_format_deinit(struct trace_format *format) {
    arena_deinit(&format->arena);
    *format = (struct trace_format){0};
}

void trace_format_save(const struct trace_format *format, struct snapshot *out) {
    buffer_varint(&out->bytes, format->field_count);
    for (size_t i = 0; i < format->field_count; i++) {
        const struct trace_field *field = &format->fields[i];

        buffer_string(&out->bytes, field->name);
        buffer_varint(&out->bytes, field->type);
        buffer_varint(&out->bytes, field->place);
        buffer_varint(&out->bytes, field->offset);
        buffer_varint(&out->bytes, field->size);
        buffer_varint(&out->bytes, field->element_size);
        buffer_varint(&out->bytes, field->may_be_address);
        buffer_varint(&out->bytes, field->physical);
    }
}

/* What trace_field_value relies on to stay in bounds. */
static bool field_is_valid(const struct trace_field *field) {
    if (field->type > KPERF_FIELD_UNSIGNED_ARRAY || field->place > TRACE_TO_END ||
        !is_integer_size(field->element_size))
        return false;
    if (field->type <= KPERF_FIELD_POINTER)
        return field->size == field->element_size;
    if (field->type == KPERF_FIELD_STRING && field->element_size != 1)
        return false;
    return field->place == TRACE_IN_PLACE || field->place == TRACE_TO_END || field->size == 4;
}

static int restore_field(struct trace_field *field, struct arena *arena, struct cursor *in) {
    const char *name = cursor_string(in);

    field->type = (enum kperf_field_type)cursor_varint(in);
    field->place = (enum trace_location)cursor_varint(in);
    field->offset = (uint32_t)cursor_varint(in);
    field->size = (uint32_t)cursor_varint(in);
    field->element_size = (uint32_t)cursor_varint(in);
    field->may_be_address = cursor_varint(in);
    field->physical = cursor_varint(in);
    if (in->failed || !name || !field_is_valid(field))
        return -EBADMSG;
    field->name = arena_strdup(arena, name);
    return field->name ? 0 : -ENOMEM;
}

int trace_format_restore(struct trace_format *format, struct snapshot_reader *in) {
    uint64_t count = cursor_varint(&in->bytes);

    *format = (struct trace_format){0};
    if (in->bytes.failed || count > TRACE_FIELDS_MAX)
        return -EBADMSG;
    format->fields = arena_alloc(&format->arena, count + 1, sizeof(*format->fields));
    if (!format->fields)
        return -ENOMEM;
    while (format->field_count < count) {
        int r = restore_field(&format->fields[format->field_count++], &format->arena, &in->bytes);

        if (r < 0) {
            trace_format_deinit(format);
            return r;
        }
    }
    return 0;
}

/*
 * Quotes are not skipped: to do so we would have to agree with the kernel, in every version, on
 * where a string ends. A word in a string can only make the answer stricter.
 */
static bool filter_has_word(const char *filter, const char *word) {
    for (const char *at = filter; *at;) {
        size_t length = strspn(at, WORD_CHARACTERS);

        if (length == strlen(word) && strncmp(at, word, length) == 0)
            return true;
        at += MAX(length, 1);
    }
    return false;
}

bool trace_filter_reveals_addresses(const struct trace_format *format, const char *filter) {
    if (!filter)
        return false;
    if (strstr(filter, ".function"))
        return true;
    for (size_t i = 0; i < format->field_count; i++) {
        const struct trace_field *field = &format->fields[i];

        if ((field->may_be_address || field->physical) && filter_has_word(filter, field->name))
            return true;
    }
    return false;
}
