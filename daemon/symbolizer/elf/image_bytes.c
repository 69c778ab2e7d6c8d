/* The few bytes of an image that are read as they are, in chunks that it then keeps. */
#include "daemon/symbolizer/elf/image.h"

#include "lib/base/file.h"

#define CHUNK_BYTES (128 * KIB)

static const uint8_t *get_chunk(struct elf_image *image, struct file_source *source,
                                uint64_t number) {
    const uint8_t *known = table_pointer(table_get(&image->chunks, number));
    uint64_t start = number * CHUNK_BYTES;

    if (image->memory.size)
        return image->memory.data + start;
    if (known || source->generation <= image->chunks_failed)
        return known;

    size_t size = MIN(CHUNK_BYTES, (uint64_t)image->status.st_size - start);
    CLEANUP(closep) int fd = source->open(source, FILE_DSO, "", &(unsigned){0});
    CLEANUP(freep) uint8_t *chunk = fd < 0 ? NULL : malloc(size);

    if (chunk && file_pread_all(fd, chunk, size, start) >= 0 &&
        table_add(&image->chunks, number, (uintptr_t)chunk) >= 0)
        return TAKE_PTR(chunk);
    image->chunks_failed = source->generation;
    return NULL;
}

static size_t read_bytes(struct elf_image *image, struct file_source *source, uint64_t offset,
                         uint8_t *out, size_t size) {
    uint64_t file_size = (uint64_t)image->status.st_size;
    size_t done = 0;

    size = offset < file_size ? MIN(size, file_size - offset) : 0;
    for (const uint8_t *chunk;
         done < size && (chunk = get_chunk(image, source, offset / CHUNK_BYTES));) {
        size_t part = MIN(size - done, CHUNK_BYTES - offset % CHUNK_BYTES);

        memcpy(out + done, chunk + offset % CHUNK_BYTES, part);
        done += part;
        offset += part;
    }
    return done;
}

size_t image_read_code(struct elf_image *image, struct file_source *source, uint64_t address,
                       uint8_t *out, size_t size) {
    ARRAY_FOREACH (segment, &image->segments) {
        uint64_t skipped = address - segment->address;

        if (skipped < segment->size)
            return read_bytes(image, source, segment->offset + skipped, out,
                              MIN(size, segment->size - skipped));
    }
    return 0;
}

bool image_find_unwind_entry(struct elf_image *image, struct file_source *source, uint64_t address,
                             struct symbol *found) {
    const struct function_starts *starts = &image->starts;
    size_t after =
        address_upper_bound(starts->items, starts->count, sizeof(*starts->items), address);
    struct {
        uint32_t length, common;
        int32_t start; /* from its own address, in the encoding that compilers use */
        uint32_t size;
    } entry;

    if (!after)
        return false;

    uint64_t start = starts->items[after - 1];
    uint64_t offset = starts->entries.items[after - 1];

    if (read_bytes(image, source, offset, (uint8_t *)&entry, sizeof(entry)) != sizeof(entry) ||
        starts->bias + offset + 8 + (uint64_t)(int64_t)entry.start != start ||
        address - start >= entry.size)
        return false;
    *found = (struct symbol){NULL, start, entry.size};
    return true;
}
