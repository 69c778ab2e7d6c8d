/* Rows as text, in libkperf's layout: every item is followed by a space. */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/file.h"
#include "lib/base/utf8.h"

#include <fcntl.h>
#include <inttypes.h>

static void put_text(struct buffer *out, const char *text, char after) {
    text_safe(out, text ?: "NULL");
    buffer_byte(out, (uint8_t)after);
}

static void put_frame(struct buffer *out, const struct Symbol *symbol, bool lines) {
    buffer_printf(out, "%lx ", symbol->addr);
    put_text(out, symbol->symbolName, ' ');
    buffer_printf(out, "0x%lx ", symbol->offset);
    put_text(out, symbol->module, ' ');
    if (lines) {
        put_text(out, symbol->fileName, ':');
        buffer_printf(out, "%u ", symbol->lineNum);
    }
    buffer_byte(out, '\n');
}

static void put_row(struct buffer *out, const struct PmuData *row, bool lines) {
    put_text(out, row->comm, ' ');
    buffer_printf(out, "%d %d %d %" PRIu64 " ", row->pid, row->tid, row->cpu, row->period);
    put_text(out, row->evt, ' ');
    buffer_printf(out, "%" PRIu64 " ", row->count);
    if (row->ext)
        buffer_printf(out, "%lx %lx %lx ", row->ext->va, row->ext->pa, row->ext->event);
    if (row->stack && row->stack->next)
        buffer_byte(out, '\n');
    for (const struct Stack *frame = row->stack; frame; frame = frame->next)
        if (frame->symbol)
            put_frame(out, frame->symbol, lines);
    buffer_byte(out, '\n');
}

int PmuDumpData(struct PmuData *pmuData, unsigned len, char *filepath, int dumpDwf) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    status_clear();
    if (!filepath || (!pmuData && len))
        return fail(LIBPERF_ERR_NULL_POINTER, "PmuDumpData needs rows and a path.");

    CLEANUP(closep) int fd = open(filepath, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    int r = fd < 0 ? negative_errno() : 0;

    for (unsigned i = 0; r == 0 && i < len; i++) {
        put_row(&text, &pmuData[i], dumpDwf);
        if (text.size < 64 * KIB && i + 1 < len)
            continue;
        r = buffer_status(&text) ?: file_write_all(fd, text.data, text.size);
        buffer_clear(&text);
    }
    return r < 0 ? fail(LIBPERF_ERR_PATH_INACCESSIBLE, "Cannot write to '%s': %s.", filepath,
                        strerror(-r))
                 : 0;
}
