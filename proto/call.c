/* Calls: the client writes them and the daemon reads them. */
#include "proto/decoder.h"
#include "proto/interface.h"

#define CALL_CONTAINERS_MAX 64

void varlink_encode_call(struct buffer *out, enum method method, const void *request, bool more) {
    const struct method_info *info = &method_table[method];

    buffer_printf(out, "{\"method\":\"%s.%s\",\"parameters\":{", info->interface, info->name);
    schema_encode(out, info->request, request);
    buffer_text(out, more ? "},\"more\":true}" : "}}");
    buffer_byte(out, 0);
}

static int call_set_fault(struct varlink_call *call, enum call_fault fault, const char *bad_field) {
    call->fault = fault;
    call->bad_field = bad_field;
    return bad_field ? 0 : -ENOMEM;
}

static bool text_is(const char *text, size_t length, const char *wanted) {
    return strlen(wanted) == length && memcmp(text, wanted, length) == 0;
}

static int find_method(const char *name, struct arena *arena, struct varlink_call *call) {
    const char *dot = strrchr(name, '.');
    size_t length = dot ? (size_t)(dot - name) : 0;

    if (dot && !text_is(name, length, INTERFACE) && !text_is(name, length, SERVICE_INTERFACE))
        return call_set_fault(call, FAULT_INTERFACE_NOT_FOUND,
                              arena_copy(arena, name, MIN(length, PROTO_STRING_MAX)));
    for (enum method method = 0; dot && method < METHOD_COUNT; method++)
        if (text_is(name, length, method_table[method].interface) &&
            strcmp(dot + 1, method_table[method].name) == 0) {
            call->method = method;
            return 0;
        }
    return call_set_fault(call, FAULT_METHOD_NOT_FOUND,
                          arena_copy(arena, name, strnlen(name, PROTO_STRING_MAX)));
}

/* Gives what is wrong with the call's top level, or NULL. */
static const char *read_envelope(struct json_object *root, struct varlink_call *call) {
    struct json_object_iter member;

    json_object_object_foreachC (root, member) {
        enum json_type type = json_type_boolean;

        if (strcmp(member.key, "method") == 0)
            type = json_type_string;
        else if (strcmp(member.key, "parameters") == 0)
            type = json_type_object;
        else if (strcmp(member.key, "more") == 0)
            call->more = json_object_get_boolean(member.val);
        else if (strcmp(member.key, "oneway") == 0)
            call->oneway = json_object_get_boolean(member.val);
        else if (strcmp(member.key, "upgrade") != 0 || json_object_get_boolean(member.val))
            return "has a key other than method, parameters, more and oneway";
        if (member.val && !json_object_is_type(member.val, type))
            return "has a method, parameters, more or oneway of the wrong type";
    }
    return json_object_object_get(root, "method") ? NULL : "names no method";
}

static int decode_message(struct decoder *decoder, const char *text, size_t size,
                          struct parsed_message *parsed, struct arena *arena,
                          struct varlink_call *call) {
    if (size > PROTO_REQUEST_MAX)
        return -EBADMSG;

    int r = decoder_parse(decoder, text, size, CALL_CONTAINERS_MAX, parsed);
    if (r < 0)
        return r;

    struct json_object *parameters = json_object_object_get(parsed->root, "parameters");
    struct decode_ctx ctx = {.arena = arena, .request = true};

    parsed->problem = read_envelope(parsed->root, call);
    if (parsed->problem)
        return -EBADMSG;

    const char *name = json_object_get_string(json_object_object_get(parsed->root, "method"));
    r = find_method(name, arena, call);
    if (r < 0 || call->fault)
        return r;

    const struct method_info *info = &method_table[call->method];
    r = schema_decode(&ctx, info->request, parameters, &call->request);
    if (r < 0)
        return r == -EINVAL ? call_set_fault(call, FAULT_INVALID_PARAMETER, ctx.bad_field) : r;

    /* No valid call has a deeper object, and json-c keeps only the last of a repeated key. */
    int kept = json_object_object_length(parsed->root) +
               (parameters ? json_object_object_length(parameters) : 0);
    if ((size_t)kept != parsed->members) {
        parsed->problem = "repeats a key";
        return -EBADMSG;
    }
    return info->needs_more && !call->more ? call_set_fault(call, FAULT_EXPECTED_MORE, info->name)
                                           : 0;
}

int varlink_decode_call(struct decoder *decoder, const char *text, size_t size, struct arena *arena,
                        struct varlink_call *call, struct error *error) {
    CLEANUP(parsed_deinit) struct parsed_message parsed = {.problem = "is too long"};

    memset(call, 0, sizeof(*call));

    int r = decode_message(decoder, text, size, &parsed, arena, call);

    if (r == -EBADMSG)
        error_set(
            error, ERROR_INVALID_ARGUMENT,
            "Send each call as one JSON object with \"method\" and \"parameters\", and a NUL.",
            "The message %s.", parsed.problem);
    return r < 0 ? error_from_errno(error, r, "read the call") : 0;
}
