#include "lib/base/warnings.h"

#include "lib/base/thread.h"

#include <stdarg.h>
#include <stdio.h>

void warnings_deinit(struct warnings *warnings) {
    array_deinit(&warnings->list);
}

static size_t warnings_index(const struct warnings *warnings, const char *code) {
    size_t i = 0;

    while (i < warnings->list.count && strcmp(warnings->list.items[i].code, code) != 0)
        i++;
    return i;
}

void warnings_add(struct warnings *warnings, const char *code, const char *format, ...) {
    struct warning warning;
    va_list arguments;

    if (!warnings)
        return;
    snprintf(warning.code, sizeof(warning.code), "%s", code);
    va_start(arguments, format);
    vsnprintf(warning.message, sizeof(warning.message), format, arguments);
    va_end(arguments);

    LOCK_SCOPE(&warnings->lock);
    size_t i = warnings_index(warnings, warning.code);
    if (i < warnings->list.count)
        warnings->list.items[i] = warning;
    else if (i < WARNINGS_MAX)
        (void)array_push(&warnings->list, warning);
}

void warnings_remove(struct warnings *warnings, const char *code) {
    LOCK_SCOPE(&warnings->lock);
    size_t i = warnings_index(warnings, code);
    if (i < warnings->list.count)
        array_swap_remove(&warnings->list, i);
}

void warnings_save(struct warnings *warnings, struct buffer *out) {
    LOCK_SCOPE(&warnings->lock);
    buffer_varint(out, warnings->list.count);
    ARRAY_FOREACH (warning, &warnings->list) {
        buffer_string(out, warning->code);
        buffer_string(out, warning->message);
    }
}

void warnings_restore(struct warnings *warnings, struct cursor *in) {
    for (uint64_t left = cursor_varint(in); left && !in->failed; left--) {
        const char *code = cursor_string(in);
        const char *message = cursor_string(in);

        if (code && message)
            warnings_add(warnings, code, "%s", message);
    }
}
