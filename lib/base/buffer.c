#include "lib/base/buffer.h"

#include "lib/base/array.h"

#include <stdarg.h>
#include <stdio.h>

void buffer_deinit(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}

uint8_t *buffer_grow(struct buffer *buffer, size_t more) {
    if (more > SIZE_MAX / 2 - buffer->size ||
        array_grow(&buffer->data, &buffer->capacity, MAX(buffer->size + more + 1, 256), 1) < 0) {
        buffer->failed = true;
        return NULL;
    }
    return buffer->data + buffer->size;
}

void buffer_string(struct buffer *buffer, const char *text) {
    size_t size = text ? strlen(text) + 1 : 0;

    buffer_varint(buffer, size);
    if (text)
        buffer_append(buffer, text, size);
}

void buffer_printf(struct buffer *buffer, const char *format, ...) {
    size_t room = 128;

    for (;;) {
        char *end = (char *)buffer_reserve(buffer, room);
        va_list arguments;

        if (!end)
            return;
        va_start(arguments, format);
        int length = vsnprintf(end, room, format, arguments);
        va_end(arguments);
        if (length < 0) {
            buffer->failed = true;
            return;
        }
        if ((size_t)length < room) {
            buffer->size += (size_t)length;
            return;
        }
        room = (size_t)length + 1;
    }
}

char *buffer_cstring(struct buffer *buffer) {
    uint8_t *end = buffer_reserve(buffer, 0);

    if (!end || buffer->failed)
        return NULL;
    *end = 0;
    return (char *)buffer->data;
}

void buffer_consume(struct buffer *buffer, size_t size) {
    if (size < buffer->size)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer->size -= MIN(size, buffer->size);
}

const char *cursor_string(struct cursor *cursor) {
    size_t size = cursor_varint(cursor);
    const uint8_t *bytes = size ? cursor_take(cursor, size) : NULL;

    if (bytes && bytes[size - 1] != 0) {
        cursor->failed = true;
        return NULL;
    }
    return (const char *)bytes;
}
