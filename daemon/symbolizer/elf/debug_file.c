#include "daemon/symbolizer/elf/debug_file.h"

#include <elfutils/libdwelf.h>
#include <lzma.h>
#include <stdio.h>

#define MINI_BYTES_MAX (128 * MIB)
#define CRC_BYTES_MAX (2 * GIB)
#define CHUNK_BYTES (64 * KIB)

void debug_link_read(const struct elf_file *file, struct debug_link *link) {
    const char *name = dwelf_elf_gnu_debuglink(file->elf, &link->crc);

    link->build_id = elf_file_build_id(file);
    snprintf(link->name, sizeof(link->name), "%s", name ? name : "");
}

static bool has_crc(const struct elf_file *file, uint32_t wanted) {
    uint8_t chunk[CHUNK_BYTES];
    uint32_t crc = 0;
    ssize_t got;

    if ((uint64_t)file->opened.st_size > CRC_BYTES_MAX)
        return false;
    for (off_t at = 0; at < file->opened.st_size; at += got) {
        got = pread(file->fd, chunk, sizeof(chunk), at);
        if (got <= 0)
            return false;
        crc = lzma_crc32(chunk, (size_t)got, crc);
    }
    return crc == wanted;
}

/*
 * DWARF 5's form of .gnu_debugaltlink: a version, whether this is the shared file, that one's path,
 * and a checksum that serves as its build id.
 */
static struct build_id read_debug_sup(const struct elf_file *file, bool shared, const char **path) {
    Elf_Data *data = elf_section_data(elf_file_section(file, ".debug_sup", NULL));
    struct cursor in = cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0);
    const uint8_t *head = cursor_take(&in, 3);

    if (!head || head[2] != shared)
        return (struct build_id){""};

    const char *name = (const char *)cursor_take(&in, strnlen((const char *)in.at, in.left) + 1);
    struct cursor checksum = cursor_section(&in);

    *path = name;
    return build_id_from(checksum.at, checksum.left);
}

static bool matches_link(const struct elf_file *file, const struct debug_link *link) {
    struct build_id id = elf_file_build_id(file);
    const char *unused;

    if (!*id.hex)
        id = read_debug_sup(file, true, &unused);
    if (*link->build_id.hex && *id.hex)
        return strcmp(id.hex, link->build_id.hex) == 0;
    return *link->name && has_crc(file, link->crc);
}

static int open_matching(const struct debug_link *link, struct file_source *source,
                         enum file_role role, const char *name, struct elf_file *file) {
    unsigned candidate = 0;
    int fd;

    while (*name && (fd = source->open(source, role, name, &candidate)) >= 0) {
        if (elf_file_open(file, fd) < 0)
            continue;
        if (matches_link(file, link))
            return 0;
        elf_file_deinit(file);
    }
    return -ENOENT;
}

int debug_file_open(const struct debug_link *link, struct file_source *source,
                    struct elf_file *file) {
    int r = open_matching(link, source, FILE_BY_BUILD_ID, link->build_id.hex, file);

    return r < 0 ? open_matching(link, source, FILE_BY_DEBUGLINK, link->name, file) : 0;
}

int debug_file_open_shared(const struct dwarf_file *own, struct file_source *source,
                           struct elf_file *file) {
    const char *path = NULL;
    const void *id;
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(own->dwarf, &path, &id);
    struct debug_link link = {.build_id = size > 0 ? build_id_from(id, (size_t)size)
                                                   : read_debug_sup(&own->file, false, &path)};

    if (!path)
        return -ENOENT;

    int r = open_matching(&link, source, FILE_BY_ALTLINK, path, file);

    return r < 0 ? debug_file_open(&link, source, file) : 0;
}

int debug_file_open_mini(const struct elf_file *outer, struct buffer *bytes,
                         struct elf_file *file) {
    Elf_Data *compressed = elf_section_data(elf_file_section(outer, ".gnu_debugdata", NULL));
    CLEANUP(lzma_end) lzma_stream stream = LZMA_STREAM_INIT;

    if (!compressed)
        return -ENOENT;

    lzma_ret state = lzma_stream_decoder(&stream, MINI_BYTES_MAX, 0);

    stream.next_in = compressed->d_buf;
    stream.avail_in = compressed->d_size;
    while (state == LZMA_OK && bytes->size < MINI_BYTES_MAX) {
        stream.next_out = buffer_reserve(bytes, CHUNK_BYTES);
        stream.avail_out = CHUNK_BYTES;
        if (!stream.next_out)
            return -ENOMEM;
        state = lzma_code(&stream, LZMA_FINISH);
        bytes->size += CHUNK_BYTES - stream.avail_out;
    }
    if (state != LZMA_STREAM_END || elf_file_over(file, bytes->data, bytes->size) < 0)
        return -EBADMSG;
    return 0;
}
