#include "daemon/symbolizer/request.h"

#include "lib/base/clock.h"
#include "lib/base/file.h"

#define KALLSYMS_BYTES_MAX (128 * MIB)
/* The kernel takes some 50 ms to write kallsyms. */
#define KALLSYMS_FRESH_NS (10 * NS_PER_S)
#define JIT_CHUNK_BYTES (64 * KIB)
#define JIT_TAIL_BYTES 1024

static unsigned finding_for(int error) {
    switch (error) {
    case 0:
        return 0;
    case -ENOEXEC:
    case -EBADMSG:
        return FINDING_DAMAGED;
    case -ENOMEM:
    case -EFBIG:
        return FINDING_TOO_BIG;
    case -ESTALE:
        return FINDING_CHANGED;
    default:
        return FINDING_UNREADABLE;
    }
}

/* Whether a file is still as the server last saw it. */
static bool is_as_described(int fd, struct cursor *description) {
    struct stat status;

    return fstat(fd, &status) == 0 && (uint64_t)status.st_size == cursor_varint(description) &&
           (uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec ==
               cursor_varint(description);
}

static int fetch(struct subject *subject, enum file_role role, const char *name, unsigned *place) {
    struct channel *channel = &subject->symbolizer->channel;
    CLEANUP(buffer_deinit) struct buffer message = {0};
    CLEANUP(closep) int passed = -1;

    buffer_varint(&message, subject->index);
    buffer_varint(&message, role);
    buffer_varint(&message, *place);
    buffer_string(&message, name);
    /* Without the server there is nothing to go on for, and it starts another if it is there. */
    if (channel_send(channel, MESSAGE_NEED, &message, -1) < 0 ||
        channel_receive(channel, &message, &passed) != MESSAGE_FILE)
        _exit(EXIT_FAILURE);

    struct cursor in = cursor_over(message.data, message.size);
    int error = (int)cursor_varint(&in);

    *place = (unsigned)cursor_varint(&in);
    if (error || passed < 0)
        return error ? -error : -EBADF;
    if (subject->kind == DSO_KERNEL)
        return TAKE_FD(passed);

    int fd = channel_receive_fd(&(struct channel){.socket = passed});

    if (fd >= 0 && role == FILE_ITSELF && subject->kind == DSO_FILE && !is_as_described(fd, &in)) {
        close(fd);
        return -ESTALE;
    }
    return fd;
}

static int subject_open(struct file_source *source, enum file_role role, const char *name,
                        unsigned *place) {
    struct subject *subject = (struct subject *)source;
    int fd = fetch(subject, role, name, place);

    if (role == FILE_ITSELF)
        subject->findings |= finding_for(MIN(fd, 0));
    return fd;
}

static int subject_open_itself(struct subject *subject) {
    unsigned place = 0;

    return subject_open(&subject->source, FILE_ITSELF, "", &place);
}

int request_read_subjects(struct symbolizer_request *request) {
    uint64_t count = cursor_varint(&request->in);

    if (count > request->in.left)
        return -EPROTO;
    request->subjects = calloc(count + 1, sizeof(*request->subjects));
    if (!request->subjects)
        return -ENOMEM;
    request->subject_count = count;
    for (uint32_t i = 0; i < count; i++) {
        struct subject *subject = &request->subjects[i];

        subject->symbolizer = request->symbolizer;
        subject->index = i;
        subject->kind = (enum dso_kind)cursor_varint(&request->in);
        subject->key = cursor_varint(&request->in);
        subject->source = (struct file_source){subject_open, cursor_varint(&request->in)};
        subject->barred = (unsigned)cursor_varint(&request->in);
    }
    return request->in.failed ? -EPROTO : 0;
}

struct subject *request_take_subject(struct symbolizer_request *request) {
    uint64_t index = cursor_varint(&request->in);

    return index < request->subject_count ? &request->subjects[index] : NULL;
}

static struct entry *subject_entry(struct subject *subject) {
    if (!subject->entry && subject_begin(subject, TASK_LOAD)) {
        subject->entry = cache_get(&subject->symbolizer->cache, subject->key);
        subject->findings |= subject->entry ? 0 : FINDING_TOO_BIG;
    }
    return subject->entry;
}

/* 1 if a copy of the file had been read already. */
static int read_image(struct subject *subject) {
    CLEANUP(elf_file_deinit) struct elf_file file = ELF_FILE_INIT;
    int r = elf_file_open(&file, subject_open_itself(subject));

    if (r < 0)
        return r;
    subject->entry = cache_share(&subject->symbolizer->cache, subject->entry, &file);
    return subject->entry->image ? 1 : image_new(&file, &subject->entry->image);
}

static int load_image(struct subject *subject) {
    struct cache *cache = &subject->symbolizer->cache;

    if (subject->kind == DSO_VDSO)
        return image_new_vdso(&subject->entry->image);
    cache_trim(cache, cache->budget);

    int r = read_image(subject);

    /* It may fit if it has the memory to itself. */
    if ((r == -ENOMEM || (r == 0 && subject->entry->image->trouble == -EFBIG)) &&
        cache_trim(cache, 0)) {
        image_free(TAKE_PTR(subject->entry->image));
        r = read_image(subject);
    }
    return MIN(r, 0);
}

struct image *subject_image(struct subject *subject) {
    if (subject->entry)
        return subject->entry->image;
    if (!subject_entry(subject))
        return NULL;
    if (!subject->entry->image && file_source_is_newer(&subject->source, &subject->entry->tried)) {
        int r = load_image(subject);

        subject->entry->error = r;
    }
    return subject->entry->image;
}

unsigned subject_findings(const struct subject *subject) {
    const struct entry *entry = subject->entry;

    if (!entry)
        return subject->findings;
    return subject->findings | finding_for(entry->image ? entry->image->trouble : entry->error);
}

static int load_kallsyms(struct subject *subject, struct kallsyms *out) {
    CLEANUP(closep) int fd = subject_open_itself(subject);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    struct kallsyms kallsyms = {0};
    int r = fd < 0 ? fd : file_read_all(fd, KALLSYMS_BYTES_MAX, &text);

    if (r >= 0)
        r = kallsyms_parse(&kallsyms, (char *)text.data);
    kallsyms_deinit(out);
    *out = kallsyms;
    return r;
}

/* Modules seldom change places; BPF programs come and go all the time. */
static bool is_in_module(struct kallsyms *kallsyms, uint64_t address) {
    struct symbol symbol;
    const char *dso;

    return kallsyms_find(kallsyms, address, &symbol, &dso) && dso && strcmp(dso, "[bpf]") != 0;
}

struct kallsyms *subject_kallsyms(struct subject *subject, uint64_t address) {
    struct entry *entry = subject_entry(subject);

    if (!entry)
        return NULL;
    if (!kallsyms_is_fixed(&entry->kallsyms, address) &&
        (clock_now_ns() - entry->read_at > KALLSYMS_FRESH_NS ||
         (!is_in_module(&entry->kallsyms, address) &&
          file_source_is_newer(&subject->source, &entry->tried)))) {
        subject_begin(subject, TASK_LOAD);
        entry->error = load_kallsyms(subject, &entry->kallsyms);
        entry->read_at = clock_now_ns();
        entry->tried = MAX(entry->tried, subject->source.era);
    }
    return entry->error ? NULL : &entry->kallsyms;
}

/* Never 0. */
static uint64_t jit_answer_hash(const struct jit_map *map, uint64_t address, struct symbol *found) {
    if (!jit_map_find(map, address, found))
        return 1;
    return hash_bytes(found->start, found->name, strlen(found->name)) | 2;
}

bool jit_state_answer(struct jit_state *jit, uint64_t address, struct symbol *found) {
    uint64_t hash = jit_answer_hash(&jit->map, address, found);

    return table_put(&jit->answers, address, hash) >= 0 && hash != 1;
}

static bool jit_answers_hold(const struct jit_state *jit) {
    struct symbol found;

    TABLE_FOREACH (slot, &jit->answers)
        if (jit_answer_hash(&jit->map, slot->key, &found) != slot->value)
            return false;
    return true;
}

static uint64_t hash_before(int fd, uint64_t end) {
    uint8_t tail[JIT_TAIL_BYTES];
    size_t size = MIN(end, sizeof(tail));

    return file_pread_all(fd, tail, size, end - size) < 0 ? 0 : hash_bytes(0, tail, size);
}

static int follow_jit_map(struct subject *subject, struct jit_state *jit) {
    CLEANUP(closep) int fd = subject_open_itself(subject);
    uint8_t chunk[JIT_CHUNK_BYTES];
    struct stat status;

    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return negative_errno();

    uint64_t size = (uint64_t)status.st_size;
    int r = size > JIT_MAP_BYTES_MAX ? -EFBIG : 0;

    if (hash_before(fd, jit->map.bytes) != jit->tail_hash)
        jit_map_deinit(&jit->map);
    while (r >= 0 && jit->map.bytes < size && subject_begin(subject, TASK_LOAD)) {
        size_t part = MIN(size - jit->map.bytes, sizeof(chunk));

        r = file_pread_all(fd, chunk, part, jit->map.bytes);
        if (r >= 0)
            r = jit_map_feed(&jit->map, chunk, part);
    }
    /* What was not read may replace any of what was. */
    if (r < 0)
        jit_map_deinit(&jit->map);
    jit->tail_hash = hash_before(fd, jit->map.bytes);
    return r;
}

struct jit_state *subject_jit(struct subject *subject) {
    struct entry *entry = subject_entry(subject);

    if (!entry)
        return NULL;
    if (!entry->tried)
        subject->findings |= FINDING_FRESH;
    if (file_source_is_newer(&subject->source, &entry->tried)) {
        entry->error = follow_jit_map(subject, &entry->jit);
        if (!jit_answers_hold(&entry->jit)) {
            subject->findings |= FINDING_OUTDATED;
            table_clear(&entry->jit.answers);
        }
    }
    if (entry->jit.map.bad_lines ||
        (!entry->jit.map.entries.count && entry->jit.map.line.size == JIT_LINE_MAX))
        subject->findings |= FINDING_DAMAGED;
    return &entry->jit;
}
