#include "daemon/symbolizer/request.h"

#include "daemon/symbolizer/runtime/jit_dump.h"
#include "lib/base/clock.h"
#include "lib/base/file.h"

#define KALLSYMS_BYTES_MAX (128 * MIB)
/* Reading kallsyms takes the kernel about 50 ms. */
#define KALLSYMS_MAX_AGE_NS (10 * NS_PER_S)
#define JIT_CHUNK_BYTES (64 * KIB)
#define JIT_TAIL_BYTES 1024

static unsigned status_from_errno(int error) {
    switch (error) {
    case 0:
        return 0;
    case -ENOEXEC:
    case -EBADMSG:
        return DSO_STATUS_DAMAGED;
    case -ENOMEM:
    case -EFBIG:
        return DSO_STATUS_TOO_BIG;
    case -ESTALE:
        return DSO_STATUS_CHANGED;
    default:
        return DSO_STATUS_UNREADABLE;
    }
}

static bool file_matches_key(int fd, const struct dso_key *key) {
    struct stat status;

    return fstat(fd, &status) == 0 && (uint64_t)status.st_size == key->size &&
           (uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec ==
               (uint64_t)key->mtime;
}

static int request_file(struct request_dso *dso, enum file_role role, const char *name,
                        unsigned *candidate) {
    struct symbolizer_channel *channel = &dso->symbolizer->channel;
    CLEANUP(buffer_deinit) struct buffer message = {0};
    CLEANUP(closep) int passed = -1;

    buffer_varint(&message, dso->index);
    buffer_varint(&message, role);
    buffer_varint(&message, *candidate);
    buffer_string(&message, name);
    /* Exit if the socket fails: a worker that is still running starts another symbolizer. */
    if (channel_send(channel, MESSAGE_FILE_REQUEST, &message, -1) < 0 ||
        channel_receive(channel, &message, &passed) != MESSAGE_FILE_REPLY)
        _exit(EXIT_FAILURE);

    struct cursor in = cursor_over(message.data, message.size);
    int error = (int)cursor_varint(&in);

    *candidate = (unsigned)cursor_varint(&in);
    if (error || passed < 0)
        return error ? -error : -EBADF;
    if (dso->key.kind == DSO_KERNEL)
        return TAKE_FD(passed);

    int fd = channel_receive_fd(&(struct symbolizer_channel){.socket = passed});

    if (fd >= 0 && role == FILE_DSO && dso->key.kind == DSO_FILE &&
        !file_matches_key(fd, &dso->key)) {
        close(fd);
        return -ESTALE;
    }
    return fd;
}

int request_memory(struct symbolizer *symbolizer, uint64_t query) {
    CLEANUP(buffer_deinit) struct buffer message = {0};
    CLEANUP(closep) int fd = -1;
    int type = MESSAGE_MEMORY;

    buffer_varint(&message, query);
    if (channel_send(&symbolizer->channel, MESSAGE_MEMORY_REQUEST, &message, -1) < 0)
        _exit(EXIT_FAILURE);
    /* The worker may try a second task, and then its verdict is on the last. */
    while (type == MESSAGE_MEMORY) {
        CLEANUP(closep) int passed = -1;

        type = channel_receive(&symbolizer->channel, &message, &passed);
        if (type == MESSAGE_MEMORY)
            SWAP(fd, passed);
    }
    if (type != MESSAGE_FILE_REPLY)
        _exit(EXIT_FAILURE);

    struct cursor in = cursor_over(message.data, message.size);
    int error = (int)cursor_varint(&in);

    return error ? -error : fd < 0 ? -EBADF : TAKE_FD(fd);
}

static int source_open(struct file_source *source, enum file_role role, const char *name,
                       unsigned *candidate) {
    struct request_dso *dso = (struct request_dso *)source;
    int fd = request_file(dso, role, name, candidate);

    if (role == FILE_DSO)
        dso->status |= status_from_errno(MIN(fd, 0));
    return fd;
}

static int open_dso_file(struct request_dso *dso) {
    unsigned candidate = 0;

    return source_open(&dso->source, FILE_DSO, "", &candidate);
}

int request_read_dsos(struct symbolizer_request *request) {
    uint64_t count = cursor_varint(&request->in);

    if (count > request->in.left)
        return -EPROTO;
    request->dsos = calloc(count + 1, sizeof(*request->dsos));
    if (!request->dsos)
        return -ENOMEM;
    request->dso_count = count;
    for (uint32_t i = 0; i < count; i++) {
        struct request_dso *dso = &request->dsos[i];

        dso->symbolizer = request->symbolizer;
        dso->index = i;
        cursor_copy(&request->in, &dso->key, sizeof(dso->key));
        dso->source = (struct file_source){source_open, cursor_varint(&request->in)};
        dso->denylisted = (unsigned)cursor_varint(&request->in);
    }
    return request->in.failed ? -EPROTO : 0;
}

struct request_dso *request_take_dso(struct symbolizer_request *request) {
    uint64_t index = cursor_varint(&request->in);

    return index < request->dso_count ? &request->dsos[index] : NULL;
}

static struct cache_entry *get_entry(struct request_dso *dso) {
    if (!dso->entry && request_dso_begin(dso, PHASE_LOAD)) {
        dso->entry = cache_get(&dso->symbolizer->cache, &dso->key);
        dso->status |= dso->entry ? 0 : DSO_STATUS_TOO_BIG;
    }
    return dso->entry;
}

/* 1 if a copy of the file had been read already. */
static int read_image(struct request_dso *dso) {
    CLEANUP(elf_file_deinit) struct elf_file file = ELF_FILE_INIT;
    int r = elf_file_open(&file, open_dso_file(dso));

    if (r < 0)
        return r;
    dso->entry = cache_share(&dso->symbolizer->cache, dso->entry, &file);
    return dso->entry->image ? 1 : image_new(&file, &dso->entry->image);
}

static int load_image(struct request_dso *dso) {
    struct dso_cache *cache = &dso->symbolizer->cache;

    if (dso->key.kind == DSO_VDSO)
        return image_new_vdso(&dso->entry->image);
    cache_trim(cache, cache->budget);

    int r = read_image(dso);

    /* Retry with the rest of the cache evicted. */
    if ((r == -ENOMEM || (r == 0 && dso->entry->image->partial_error == -EFBIG)) &&
        cache_trim(cache, 0)) {
        image_free(TAKE_PTR(dso->entry->image));
        r = read_image(dso);
    }
    return MIN(r, 0);
}

struct elf_image *request_dso_image(struct request_dso *dso) {
    if (dso->entry)
        return dso->entry->image;
    if (!get_entry(dso))
        return NULL;
    if (!dso->entry->image && file_source_is_newer(&dso->source, &dso->entry->tried)) {
        int r = load_image(dso);

        dso->entry->error = r;
    }
    return dso->entry->image;
}

const struct runtime_file *request_dso_runtime(struct request_dso *dso) {
    if (!dso->is_examined && dso->key.kind == DSO_FILE && request_dso_image(dso) &&
        request_dso_begin(dso, PHASE_SYMBOLS))
        runtime_file_examine(&dso->entry->runtime, dso->entry->image, &dso->source);
    dso->is_examined = true;
    return dso->entry && dso->entry->runtime.runtime ? &dso->entry->runtime : NULL;
}

unsigned request_dso_status(const struct request_dso *dso) {
    const struct cache_entry *entry = dso->entry;

    if (!entry)
        return dso->status;
    return dso->status |
           status_from_errno(entry->image ? entry->image->partial_error : entry->error);
}

static int load_kallsyms(struct request_dso *dso, struct kallsyms *out) {
    CLEANUP(closep) int fd = open_dso_file(dso);
    CLEANUP(buffer_deinit) struct buffer text = {0};

    kallsyms_deinit(out);
    if (fd < 0)
        return fd;

    int r = file_read_all(fd, KALLSYMS_BYTES_MAX, &text);

    return r < 0 ? r : kallsyms_parse(out, (char *)text.data);
}

/* Kernel modules are seldom reloaded, but BPF programs often are. */
static bool is_in_module(struct kallsyms *kallsyms, uint64_t address) {
    struct symbol symbol;
    const char *module;

    return kallsyms_find(kallsyms, address, &symbol, &module) && module &&
           strcmp(module, "[bpf]") != 0;
}

struct kallsyms *request_dso_kallsyms(struct request_dso *dso, uint64_t address) {
    struct cache_entry *entry = get_entry(dso);

    if (!entry)
        return NULL;
    if (!kallsyms_is_fixed(&entry->kallsyms, address) &&
        (clock_now_ns() - entry->read_at > KALLSYMS_MAX_AGE_NS ||
         (!is_in_module(&entry->kallsyms, address) &&
          file_source_is_newer(&dso->source, &entry->tried)))) {
        request_dso_begin(dso, PHASE_LOAD);
        entry->error = load_kallsyms(dso, &entry->kallsyms);
        entry->read_at = clock_now_ns();
        entry->tried = MAX(entry->tried, dso->source.generation);
    }
    return entry->error ? NULL : &entry->kallsyms;
}

/* Equal answers have equal ids. `found->name` is NULL for a miss. 0 when out of memory. */
static uint32_t jit_answer_id(struct jit_state *jit, const struct symbol *found) {
    char bytes[sizeof(found->start) + JIT_LINE_MAX];
    size_t length = 0;

    if (found->name) {
        length = strnlen(found->name, JIT_LINE_MAX);
        memcpy(bytes + sizeof(found->start), found->name, length);
    }
    memcpy(bytes, &found->start, sizeof(found->start));
    return intern_add(&jit->symbols, bytes, sizeof(found->start) + length);
}

uint32_t jit_state_answer(struct jit_state *jit, uint64_t address, uint64_t time,
                          struct symbol *found) {
    *found = (struct symbol){0};

    /* Code can run before its record is written, and a time namespace moves all the times. */
    uint32_t number =
        jit_map_find_at(&jit->map, address, time, found) ?: jit_map_find(&jit->map, address, found);
    uint32_t id = jit_answer_id(jit, found);

    return id && table_put(&jit->answers, address, id) >= 0 ? number : 0;
}

static bool jit_answers_valid(struct jit_state *jit) {
    TABLE_FOREACH (slot, &jit->answers) {
        struct symbol found = {0};

        jit_map_find(&jit->map, slot->key, &found);
        if (jit_answer_id(jit, &found) != slot->value)
            return false;
    }
    return true;
}

/* Rereads the last bytes that were parsed. Returns whether they are the same as before. */
static bool jit_update_tail(struct jit_state *jit, int fd) {
    uint8_t tail[JIT_TAIL_BYTES];
    size_t size = MIN(jit->map.bytes, sizeof(tail));

    if (!size || file_pread_all(fd, tail, size, jit->map.bytes - size) < 0) {
        buffer_clear(&jit->tail);
        return false;
    }
    if (size == jit->tail.size && memcmp(tail, jit->tail.data, size) == 0)
        return true;
    buffer_clear(&jit->tail);
    buffer_append(&jit->tail, tail, size);
    return false;
}

static int jit_read_to(struct request_dso *dso, struct jit_map *map, int fd, uint64_t size) {
    uint8_t chunk[JIT_CHUNK_BYTES];

    if (size > JIT_MAP_BYTES_MAX)
        return -EFBIG;
    while (map->bytes < size && request_dso_begin(dso, PHASE_LOAD)) {
        size_t part = MIN(size - map->bytes, sizeof(chunk));
        int r = file_pread_all(fd, chunk, part, map->bytes);

        if (r < 0)
            return r;
        if (!map->bytes)
            map->is_dump = part >= strlen(JIT_DUMP_MAGIC) &&
                           memcmp(chunk, JIT_DUMP_MAGIC, strlen(JIT_DUMP_MAGIC)) == 0;
        r = (map->is_dump ? jit_dump_feed : jit_map_feed)(map, chunk, part);
        if (r < 0)
            return r;
    }
    return 0;
}

static int jit_update(struct request_dso *dso, struct jit_state *jit) {
    CLEANUP(closep) int fd = open_dso_file(dso);
    struct stat status;

    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return negative_errno();
    if (!jit_update_tail(jit, fd))
        jit_map_deinit(&jit->map);

    int r = jit_read_to(dso, &jit->map, fd, (uint64_t)status.st_size);

    /* The lines that were not read may override any earlier entry. */
    if (r < 0)
        jit_map_deinit(&jit->map);
    jit_update_tail(jit, fd);
    return r;
}

struct jit_state *request_dso_jit(struct request_dso *dso) {
    struct cache_entry *entry = get_entry(dso);

    if (!entry)
        return NULL;
    if (!entry->tried)
        dso->status |= DSO_STATUS_FRESH;
    if (file_source_is_newer(&dso->source, &entry->tried)) {
        entry->error = jit_update(dso, &entry->jit);
        if (!jit_answers_valid(&entry->jit)) {
            dso->status |= DSO_STATUS_OUTDATED;
            table_clear(&entry->jit.answers);
            intern_deinit(&entry->jit.symbols);
        }
    }
    if (entry->jit.map.bad_lines || (!entry->jit.map.is_dump && !entry->jit.map.entries.count &&
                                     entry->jit.map.line.size == JIT_LINE_MAX))
        dso->status |= DSO_STATUS_DAMAGED;
    return &entry->jit;
}
