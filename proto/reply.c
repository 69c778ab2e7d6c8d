/* Replies: the daemon writes them and the client reads them. */
#include "lib/base/json.h"
#include "lib/base/utf8.h"
#include "proto/decoder.h"
#include "proto/interface.h"

#define REPLY_CONTAINERS_MAX (128 * KIB)

static const struct {
    const char *name;
    const char *key;
    const char *cause; /* for the client to show, with the bad field */
} faults[] = {
    [FAULT_INTERFACE_NOT_FOUND] = {SERVICE_INTERFACE ".InterfaceNotFound", "interface",
                                   "The service on this socket does not offer %s."},
    [FAULT_METHOD_NOT_FOUND] = {SERVICE_INTERFACE ".MethodNotFound", "method",
                                "The daemon has no method %s."},
    [FAULT_INVALID_PARAMETER] = {SERVICE_INTERFACE ".InvalidParameter", "parameter",
                                 "The daemon does not accept this value of '%s'."},
    [FAULT_EXPECTED_MORE] = {.name = SERVICE_INTERFACE ".ExpectedMore"},
};

static void end_reply(struct buffer *out, bool continues) {
    buffer_text(out, continues ? "},\"continues\":true}" : "}}");
    buffer_byte(out, 0);
}

void varlink_encode_reply(struct buffer *out, enum method method, const void *reply,
                          bool continues) {
    buffer_text(out, "{\"parameters\":{");
    schema_encode(out, method_table[method].reply, reply);
    end_reply(out, continues);
}

size_t packed_begin(struct buffer *out) {
    buffer_text(out, PACKED_PREFIX);

    size_t start = out->size;
    buffer_byte(out, PACKED_VERSION);
    return start;
}

void packed_end(struct buffer *out, size_t start) {
    base64_encode_tail(out, start);
    buffer_byte(out, '"');
}

void batch_end_reply(struct buffer *out, const struct batch_envelope *envelope) {
    schema_encode(out, method_table[METHOD_READ_SAMPLES].reply, envelope);
    end_reply(out, envelope->continues);
}

void varlink_encode_packed_counts(struct buffer *out, const struct counts_reply *reply) {
    size_t start = packed_begin(out);

    schema_pack(out, method_table[METHOD_READ_COUNTS].reply, reply);
    packed_end(out, start);
    end_reply(out, false);
}

void varlink_encode_error(struct buffer *out, const struct error *error) {
    buffer_printf(out, "{\"error\":\"" INTERFACE ".%s\",\"parameters\":{",
                  error_kind_name(error->kind ? error->kind : ERROR_FAILED));
    json_text(out, "cause", error->cause);
    json_text(out, "remedy", error->remedy);
    end_reply(out, false);
}

void varlink_encode_fault(struct buffer *out, enum call_fault fault, const char *bad_field) {
    buffer_printf(out, "{\"error\":\"%s\",\"parameters\":{", faults[fault].name);
    if (faults[fault].key)
        json_text(out, faults[fault].key, bad_field);
    end_reply(out, false);
}

static const char *copy_member(struct json_object *object, const char *key, const char *fallback,
                               struct arena *arena) {
    struct json_object *member = json_object_object_get(object, key);

    return json_object_is_type(member, json_type_string)
               ? utf8_copy(arena, json_object_get_string(member),
                           (size_t)json_object_get_string_len(member))
               : fallback;
}

static int decode_error(struct json_object *root, struct arena *arena,
                        struct varlink_reply *reply) {
    struct json_object *parameters = json_object_object_get(root, "parameters");
    struct kperf_error *error = &reply->error;

    error->name = copy_member(root, "error", INTERFACE ".Failed", arena);
    error->cause = copy_member(parameters, "cause", "The daemon refused the call.", arena);
    error->remedy = copy_member(parameters, "remedy",
                                "Check the request, and that this is a kperfd at least as new as "
                                "the client.",
                                arena);
    if (!error->name)
        return -ENOMEM;

    const char *kind_word = AFTER_PREFIX(error->name, strlen(error->name), INTERFACE ".");
    reply->result = -EIO;
    for (enum error_kind kind = ERROR_NONE + 1; kind_word && kind < ERROR_KIND_COUNT; kind++)
        if (strcmp(kind_word, error_kind_name(kind)) == 0)
            reply->result = error_kind_errno(kind);
    for (size_t fault = 0; fault < COUNT_OF(faults); fault++) {
        if (!faults[fault].key || strcmp(error->name, faults[fault].name) != 0)
            continue;

        const char *bad_field = copy_member(parameters, faults[fault].key, "?", arena);
        error->cause = bad_field ? arena_printf(arena, faults[fault].cause, bad_field) : NULL;
        reply->result = fault == FAULT_INVALID_PARAMETER ? -EINVAL : -EOPNOTSUPP;
    }
    return error->cause && error->remedy ? 0 : -ENOMEM;
}

static int decode_payload(char *text, size_t size, struct cursor *payload) {
    ssize_t decoded = base64_decode((uint8_t *)text, size);

    if (decoded < 1 || text[0] != PACKED_VERSION)
        return -EBADMSG;
    *payload = cursor_over(text + 1, (size_t)decoded - 1);
    return 0;
}

static int decode_json(struct decoder *decoder, const char *text, size_t size,
                       const struct schema *schema, struct arena *arena, void *result,
                       struct varlink_reply *reply) {
    CLEANUP(parsed_deinit) struct parsed_message parsed = {0};
    struct decode_ctx ctx = {.arena = arena};
    int r = decoder_parse(decoder, text, size, REPLY_CONTAINERS_MAX, &parsed);

    if (r < 0)
        return r;
    if (json_object_object_get(parsed.root, "error"))
        return decode_error(parsed.root, arena, reply);
    reply->continues = json_object_get_boolean(json_object_object_get(parsed.root, "continues"));
    if (!schema)
        return 0;
    return schema_decode(&ctx, schema, json_object_object_get(parsed.root, "parameters"), result);
}

/* The payload is decoded where it lies, and json-c sees only what follows it. */
static int decode_packed(struct decoder *decoder, char *payload, char *end, enum method method,
                         struct arena *arena, void *result, struct varlink_reply *reply) {
    const struct schema *schema = method_table[method].reply;
    bool counts = method == METHOD_READ_COUNTS;
    char *rest = memchr(payload, '"', (size_t)(end - payload));
    int r = rest ? decode_payload(payload, (size_t)(rest - payload), &reply->packed) : -EBADMSG;

    if (r < 0)
        return r;
    if (!(counts && end - rest == 3 && memcmp(rest, "\"}}", 3) == 0)) {
        CLEANUP(buffer_deinit) struct buffer json = {0};

        buffer_text(&json, PACKED_PREFIX);
        buffer_append(&json, rest, (size_t)(end - rest));
        r = buffer_cstring(&json) ? decode_json(decoder, (char *)json.data, json.size,
                                                counts ? NULL : schema, arena, result, reply)
                                  : -ENOMEM;
        if (r < 0)
            return r;
    }
    return counts ? schema_unpack(reply->packed, schema, arena, result) : 0;
}

int varlink_decode_reply(struct decoder *decoder, char *text, size_t size, enum method method,
                         struct arena *arena, void *result, struct varlink_reply *reply) {
    const struct schema *schema = method_table[method].reply;
    bool may_pack = method == METHOD_READ_COUNTS || method == METHOD_READ_SAMPLES;
    char *payload = may_pack ? AFTER_PREFIX(text, size, PACKED_PREFIX) : NULL;

    *reply = (struct varlink_reply){0};
    if (schema->size)
        memset(result, 0, schema->size);

    int r = payload ? decode_packed(decoder, payload, text + size, method, arena, result, reply)
                    : decode_json(decoder, text, size, schema, arena, result, reply);
    return r == -EINVAL ? -EBADMSG : r;
}
