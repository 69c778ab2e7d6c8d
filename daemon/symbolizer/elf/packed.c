#include "daemon/symbolizer/elf/packed.h"

#define RUN_LENGTH 32

void packed_deinit(struct packed *packed) {
    array_deinit(&packed->runs);
    buffer_deinit(&packed->bytes);
    *packed = (struct packed){0};
}

int packed_add(struct packed *packed, struct symbol symbol) {
    size_t length = strnlen(symbol.name, PACKED_NAME_MAX);
    size_t kept = 0;

    if (packed->count++ % RUN_LENGTH == 0) {
        if (array_push(&packed->runs, (struct packed_run){symbol.start, packed->bytes.size}) < 0)
            return -ENOMEM;
        packed->end = symbol.start;
        packed->name[0] = 0;
    }
    while (kept < length && packed->name[kept] == symbol.name[kept])
        kept++;

    size_t before = strlen(packed->name);
    size_t ending = 0;

    while (kept + ending < MIN(length, before) &&
           packed->name[before - ending - 1] == symbol.name[length - ending - 1])
        ending++;
    buffer_varint(&packed->bytes, symbol.start - packed->end);
    buffer_varint(&packed->bytes, symbol.size);
    buffer_varint(&packed->bytes, kept);
    buffer_varint(&packed->bytes, ending);
    buffer_varint(&packed->bytes, length - kept - ending);
    buffer_append(&packed->bytes, symbol.name + kept, length - kept - ending);
    memcpy(packed->name, symbol.name, length);
    packed->name[length] = 0;
    packed->end = symbol.start + symbol.size;
    return buffer_status(&packed->bytes);
}

/* The last one that starts at or before `address`, or NULL. */
static const struct packed_run *run_find(const struct packed *packed, uint64_t address) {
    size_t low = 0;

    for (size_t high = packed->runs.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (packed->runs.items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &packed->runs.items[low - 1] : NULL;
}

bool packed_find(struct packed *packed, uint64_t address, struct symbol *found) {
    const struct packed_run *run = run_find(packed, address);

    if (!run)
        return false;

    struct cursor in =
        cursor_over(packed->bytes.data + run->offset, packed->bytes.size - run->offset);
    struct symbol symbol = {packed->name, run->start, 0};
    size_t length = 0;

    for (size_t i = 0; i < RUN_LENGTH && in.left; i++) {
        symbol.start += symbol.size + cursor_varint(&in);
        symbol.size = cursor_varint(&in);

        size_t kept = cursor_varint(&in);
        size_t ending = cursor_varint(&in);
        size_t added = cursor_varint(&in);

        memmove(packed->name + kept + added, packed->name + length - ending, ending);
        cursor_copy(&in, packed->name + kept, added);
        length = kept + added + ending;
        packed->name[length] = 0;
        if (address - symbol.start < symbol.size) {
            *found = symbol;
            return true;
        }
    }
    return false;
}
