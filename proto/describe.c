/* Writes the tables out in Varlink's interface language. */
#include "lib/base/array.h"
#include "proto/interface.h"
#include "proto/varlink.h"

static const char service_errors[] = "\nerror InterfaceNotFound (interface: string)\n"
                                     "\nerror MethodNotFound (method: string)\n"
                                     "\nerror MethodNotImplemented (method: string)\n"
                                     "\nerror InvalidParameter (parameter: string)\n"
                                     "\nerror ExpectedMore ()\n";

struct idl_writer {
    struct buffer *out;
    ARRAY(const void *) declared;
};

static void put_doc(struct buffer *out, const char *indent, const char *doc) {
    while (doc && *doc) {
        int length = (int)strcspn(doc, "\n");

        buffer_printf(out, "%s# %.*s\n", indent, length, doc);
        doc += length + (doc[length] == '\n');
    }
}

static const char *type_name(const struct schema_field *field) {
    switch (field->type) {
    case FIELD_BOOL:
        return "bool";
    case FIELD_DOUBLE:
        return "float";
    case FIELD_HEX:
    case FIELD_STRING:
        return "string";
    case FIELD_ENUM:
        return field->names->name;
    case FIELD_OBJECT:
        return field->schema ? field->schema->name : "object";
    default:
        return "int";
    }
}

static void put_fields(struct buffer *out, const struct schema *schema) {
    buffer_text(out, schema->count ? "(\n" : "(");
    if (schema->numbered)
        buffer_text(out, "  # The id of the first row; the others follow on.\n  first: int,\n");
    for (size_t i = 0; i < schema->count; i++) {
        const struct schema_field *field = &schema->fields[i];
        bool optional = field->flags & (FIELD_OPTIONAL | FIELD_UNLESS_PACKED) || field->is_null;

        put_doc(out, "  ", field->doc);
        buffer_printf(out, "  %s: %s%s%s%s\n", field->name, optional ? "?" : "",
                      field->flags & FIELD_LIST ? "[]" : "", type_name(field),
                      i + 1 < schema->count ? "," : "");
    }
    buffer_byte(out, ')');
}

/* Begins the declaration of a type; false if there is one already. */
static bool declare(struct idl_writer *writer, const void *type, const char *name,
                    const char *doc) {
    ARRAY_FOREACH (declared, &writer->declared)
        if (*declared == type)
            return false;
    if (array_push(&writer->declared, type) < 0)
        writer->out->failed = true;
    buffer_byte(writer->out, '\n');
    put_doc(writer->out, "", doc);
    buffer_printf(writer->out, "type %s ", name);
    return true;
}

static void declare_types_of(struct idl_writer *writer, const struct schema *schema) {
    struct buffer *out = writer->out;

    for (size_t i = 0; i < schema->count; i++) {
        const struct enum_names *names = schema->fields[i].names;
        const struct schema *inner = schema->fields[i].schema;

        if (names && declare(writer, names, names->name, names->doc)) {
            for (size_t value = 0; value < names->count; value++)
                buffer_printf(out, "%s%s", value ? ", " : "(", names->values[value]);
            buffer_text(out, ")\n");
        }
        if (!inner)
            continue;
        declare_types_of(writer, inner);
        if (declare(writer, inner, inner->name, inner->doc)) {
            put_fields(out, inner);
            buffer_byte(out, '\n');
        }
    }
}

static void put_method(struct idl_writer *writer, const struct method_info *method) {
    struct buffer *out = writer->out;

    declare_types_of(writer, method->request);
    declare_types_of(writer, method->reply);
    buffer_byte(out, '\n');
    put_doc(out, "", method->doc);
    buffer_printf(out, "method %s", method->name);
    put_fields(out, method->request);
    buffer_text(out, " -> ");
    put_fields(out, method->reply);
    buffer_byte(out, '\n');
}

int varlink_describe(struct buffer *out, const char *interface) {
    struct idl_writer writer = {.out = out};
    bool ours = strcmp(interface, INTERFACE) == 0;

    if (!ours && strcmp(interface, SERVICE_INTERFACE) != 0)
        return -ENOENT;
    put_doc(out, "",
            ours ? "Counts and samples performance events for unprivileged callers. Times are\n"
                   "nanoseconds on CLOCK_MONOTONIC; addresses and configs are hexadecimal strings."
                 : "What every Varlink service offers.");
    buffer_printf(out, "interface %s\n", interface);
    for (size_t i = 0; i < METHOD_COUNT; i++)
        if (strcmp(method_table[i].interface, interface) == 0)
            put_method(&writer, &method_table[i]);
    array_deinit(&writer.declared);

    if (!ours)
        buffer_text(out, service_errors);
    for (enum error_kind kind = ERROR_NONE + 1; ours && kind < ERROR_KIND_COUNT; kind++)
        buffer_printf(out, "\nerror %s (cause: string, remedy: string)\n", error_kind_name(kind));
    return buffer_status(out);
}
