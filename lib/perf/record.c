#include "lib/perf/record.h"

#include "lib/base/buffer.h"
#include "lib/base/compat.h"

#define TRAILER_FIELDS                                                             \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

#define ATTR_FLAG_BUILD_ID 34 /* among the bit fields; headers before Linux 5.12 lack its name */

struct record_layout record_layout_of(const struct perf_event_attr *attr) {
    uint64_t flags;

    memcpy(&flags, (const char *)attr + offsetof(struct perf_event_attr, read_format) + 8, 8);
    return (struct record_layout){
        .sample_type = attr->sample_type,
        .read_format = attr->read_format,
        .branch_sample_type = attr->branch_sample_type,
        .sample_regs_user = attr->sample_regs_user,
        .sample_id_all = attr->sample_id_all,
        .build_id = flags >> ATTR_FLAG_BUILD_ID & 1,
    };
}

static inline struct cursor record_body(const struct perf_event_header *header) {
    return cursor_over(header + 1, MAX(header->size, sizeof(*header)) - sizeof(*header));
}

static inline uint64_t take_u64(struct cursor *in) {
    uint64_t value;

    cursor_copy(in, &value, sizeof(value));
    return value;
}

static inline uint32_t take_u32(struct cursor *in) {
    uint32_t value;

    cursor_copy(in, &value, sizeof(value));
    return value;
}

/* `count` comes from the record, so the product could overflow. */
static inline const void *take_items(struct cursor *in, uint64_t count, size_t size) {
    return cursor_take(in, count <= UINT16_MAX ? count * size : SIZE_MAX);
}

static inline void take_task(struct cursor *in, int32_t *pid, int32_t *tid) {
    *pid = (int32_t)take_u32(in);
    *tid = (int32_t)take_u32(in);
}

static size_t bits_in(uint64_t mask) {
    return (size_t)__builtin_popcountll(mask);
}

static inline void skip_counter_values(struct cursor *in, uint64_t format) {
    uint64_t values = format & PERF_FORMAT_GROUP ? take_u64(in) : 1;
    uint64_t times = format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);

    take_items(in, bits_in(times), 8);
    take_items(in, values, 8 + 8 * bits_in(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST)));
}

static inline void take_raw(struct cursor *in, struct perf_sample *sample) {
    sample->raw_size = take_u32(in);
    sample->raw = cursor_take(in, sample->raw_size);
    /* The kernel pads the data, with its length, to whole words. */
    if (sample->raw_size % 8 != 4)
        cursor_take(in, SIZE_MAX);
}

static inline void take_branches(struct cursor *in, uint64_t branch_type,
                                 struct perf_sample *sample) {
    uint64_t count = take_u64(in);

    if (branch_type & PERF_SAMPLE_BRANCH_HW_INDEX)
        take_u64(in);
    sample->branches = take_items(in, count, sizeof(*sample->branches));
    sample->branch_count = (uint32_t)count;
}

static inline void take_registers(struct cursor *in, uint64_t mask, struct perf_sample *sample) {
    uint64_t abi = take_u64(in);
    size_t count = abi == PERF_SAMPLE_REGS_ABI_NONE ? 0 : bits_in(mask);
    const uint64_t *registers = take_items(in, count, 8);

    if (abi == PERF_SAMPLE_REGS_ABI_64) {
        sample->registers = registers;
        sample->register_count = (uint32_t)count;
    }
}

static inline void take_stack(struct cursor *in, struct perf_sample *sample) {
    uint64_t room = take_u64(in);

    if (!room)
        return;
    sample->stack = take_items(in, room, 1);

    uint64_t used = take_u64(in);

    sample->stack_size = (uint32_t)MIN(used, room);
}

int record_decode_sample(const struct record_layout *layout, const struct perf_event_header *header,
                         struct perf_sample *sample) {
    struct cursor in = record_body(header);
    uint64_t type = layout->sample_type;

    sample->id = type & PERF_SAMPLE_IDENTIFIER ? take_u64(&in) : 0;
    sample->ip = type & PERF_SAMPLE_IP ? take_u64(&in) : 0;
    sample->pid = sample->tid = 0;
    if (type & PERF_SAMPLE_TID)
        take_task(&in, &sample->pid, &sample->tid);
    sample->time = type & PERF_SAMPLE_TIME ? take_u64(&in) : 0;
    if (type & PERF_SAMPLE_ADDR)
        take_u64(&in);
    if (type & PERF_SAMPLE_ID)
        sample->id = take_u64(&in);
    if (type & PERF_SAMPLE_STREAM_ID)
        take_u64(&in);
    if (type & PERF_SAMPLE_CPU)
        take_u64(&in);
    sample->period = type & PERF_SAMPLE_PERIOD ? take_u64(&in) : 0;
    if (type & PERF_SAMPLE_READ)
        skip_counter_values(&in, layout->read_format);
    memset(&sample->chain, 0, sizeof(*sample) - offsetof(struct perf_sample, chain));
    if (type & PERF_SAMPLE_CALLCHAIN) {
        uint64_t length = take_u64(&in);

        sample->chain = take_items(&in, length, 8);
        sample->chain_length = (uint32_t)length;
    }
    if (type & PERF_SAMPLE_RAW)
        take_raw(&in, sample);
    if (type & PERF_SAMPLE_BRANCH_STACK)
        take_branches(&in, layout->branch_sample_type, sample);
    if (type & PERF_SAMPLE_REGS_USER)
        take_registers(&in, layout->sample_regs_user, sample);
    if (type & PERF_SAMPLE_STACK_USER)
        take_stack(&in, sample);
    return in.failed ? -EBADMSG : 0;
}

static const char *take_text(struct cursor *in) {
    if (!in->left || !memchr(in->at, 0, in->left))
        return (const char *)cursor_take(in, SIZE_MAX);
    return (const char *)cursor_take(in, in->left);
}

/* Takes the sample_id_all fields off the end of its body. */
static void take_trailer(struct cursor *in, uint64_t type, struct record_sideband *sideband) {
    size_t size = 8 * bits_in(type & TRAILER_FIELDS);

    if (size > in->left) {
        cursor_take(in, size);
        return;
    }
    in->left -= size;

    struct cursor trailer = cursor_over(in->at + in->left, size);

    if (type & PERF_SAMPLE_TID)
        take_task(&trailer, &sideband->pid, &sideband->tid);
    if (type & PERF_SAMPLE_TIME)
        sideband->time = take_u64(&trailer);
    if (type & PERF_SAMPLE_ID)
        sideband->id = take_u64(&trailer);
    take_items(&trailer, bits_in(type & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU)), 8);
    if (type & PERF_SAMPLE_IDENTIFIER)
        sideband->id = take_u64(&trailer);
}

static void take_mapping(struct cursor *in, const struct record_layout *layout,
                         const struct perf_event_header *header, struct record_sideband *sideband) {
    take_task(in, &sideband->pid, &sideband->tid);
    sideband->map.start = take_u64(in);
    sideband->map.length = take_u64(in);
    sideband->map.offset = take_u64(in);
    if (header->type == PERF_RECORD_MMAP2) {
        /* Many kernels leave this flag set after another event on the host has asked for it. */
        if (layout->build_id && header->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
            take_items(in, 3, 8);
        } else {
            sideband->map.major = take_u32(in);
            sideband->map.minor = take_u32(in);
            sideband->map.inode = take_u64(in);
            sideband->map.inode_generation = take_u64(in);
        }
        take_u64(in); /* protection and flags */
    }
    sideband->text = take_text(in);
}

static void take_read(struct cursor *in, uint64_t format, struct record_sideband *sideband) {
    take_task(in, &sideband->pid, &sideband->tid);
    if (format & PERF_FORMAT_GROUP)
        return;
    sideband->read.value = take_u64(in);
    if (format & PERF_FORMAT_TOTAL_TIME_ENABLED)
        sideband->read.enabled_ns = take_u64(in);
    if (format & PERF_FORMAT_TOTAL_TIME_RUNNING)
        sideband->read.running_ns = take_u64(in);
}

int record_decode_sideband(const struct record_layout *layout,
                           const struct perf_event_header *header,
                           struct record_sideband *sideband) {
    struct cursor in = record_body(header);

    memset(sideband, 0, sizeof(*sideband));
    if (layout->sample_id_all)
        take_trailer(&in, layout->sample_type, sideband);
    switch (header->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        take_mapping(&in, layout, header, sideband);
        break;
    case PERF_RECORD_COMM:
        take_task(&in, &sideband->pid, &sideband->tid);
        sideband->text = take_text(&in);
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        take_task(&in, &sideband->pid, &sideband->parent.pid);
        take_task(&in, &sideband->tid, &sideband->parent.tid);
        break;
    case PERF_RECORD_READ:
        take_read(&in, layout->read_format, sideband);
        break;
    case PERF_RECORD_LOST:
        take_u64(&in); /* an event id */
        sideband->lost = take_u64(&in);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        sideband->lost = take_u64(&in);
        break;
    case PERF_RECORD_AUX:
        sideband->aux.offset = take_u64(&in);
        sideband->aux.size = take_u64(&in);
        sideband->aux.flags = take_u64(&in);
        break;
    default:
        break;
    }
    return in.failed ? -EBADMSG : 0;
}

void id_map_deinit(struct id_map *id_map) {
    array_deinit(&id_map->list);
    table_deinit(&id_map->ids);
}
