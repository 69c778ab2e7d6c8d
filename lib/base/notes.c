#include "lib/base/notes.h"

#include <stdarg.h>
#include <stdio.h>

void notes_deinit(struct notes *notes) {
    array_deinit(&notes->list);
}

static size_t notes_index(const struct notes *notes, const char *code) {
    size_t i = 0;

    while (i < notes->list.count && strcmp(notes->list.items[i].code, code) != 0)
        i++;
    return i;
}

void notes_add(struct notes *notes, const char *code, const char *format, ...) {
    struct note note;
    va_list arguments;

    if (!notes)
        return;
    snprintf(note.code, sizeof(note.code), "%s", code);
    va_start(arguments, format);
    vsnprintf(note.message, sizeof(note.message), format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&notes->lock);
    size_t i = notes_index(notes, note.code);
    if (i < notes->list.count)
        notes->list.items[i] = note;
    else if (i < NOTES_MAX)
        (void)array_push(&notes->list, note);
    pthread_mutex_unlock(&notes->lock);
}

void notes_remove(struct notes *notes, const char *code) {
    pthread_mutex_lock(&notes->lock);
    size_t i = notes_index(notes, code);
    if (i < notes->list.count)
        array_swap_remove(&notes->list, i);
    pthread_mutex_unlock(&notes->lock);
}

void notes_save(struct notes *notes, struct buffer *out) {
    pthread_mutex_lock(&notes->lock);
    buffer_varint(out, notes->list.count);
    ARRAY_FOREACH (note, &notes->list) {
        buffer_string(out, note->code);
        buffer_string(out, note->message);
    }
    pthread_mutex_unlock(&notes->lock);
}

void notes_restore(struct notes *notes, struct cursor *in) {
    for (uint64_t left = cursor_varint(in); left && !in->failed; left--) {
        const char *code = cursor_string(in);
        const char *message = cursor_string(in);

        if (code && message)
            notes_add(notes, code, "%s", message);
    }
}
