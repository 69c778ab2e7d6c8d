#include "lib/profile/row.h"

#define RAW_COMMON_BYTES 8

void row_write(struct buffer *out, struct sample *before, const struct sample *row,
               const void *detail, size_t detail_size) {
    uint8_t *start = buffer_reserve(out, ROW_BYTES_MAX + detail_size);

    if (!start)
        return;

    unsigned flags = row->kind | (row->truncated ? ROW_TRUNCATED : 0U);
    uint8_t *at = varint_put(start + 1, zigzag((int64_t)(row->time - before->time)));

    at = varint_put(at, row->stack);
    if (row->task != before->task || row->cpu != before->cpu) {
        flags |= ROW_HAS_TASK;
        at = varint_put(varint_put(at, row->task), (uint32_t)row->cpu + 1);
    }
    if (row->event != before->event || row->period != before->period) {
        flags |= ROW_HAS_EVENT;
        at = varint_put(varint_put(at, row->event), row->period);
    }
    if (row->count != 1) {
        flags |= ROW_HAS_COUNT;
        at = varint_put(at, row->count);
    }
    if (detail_size) {
        flags |= ROW_HAS_DETAIL;
        at = mempcpy(varint_put(at, detail_size), detail, detail_size);
    }
    *start = (uint8_t)flags;
    out->size += (size_t)(at - start);
    before->time = row->time;
    before->task = row->task;
    before->cpu = row->cpu;
    before->event = row->event;
    before->period = row->period;
}

void detail_write_raw(struct buffer *out, const uint8_t *raw, size_t size) {
    size_t from = MIN(size, RAW_COMMON_BYTES);
    size_t end = size;
    uint8_t *at = buffer_reserve(out, size + 3UL * VARINT_MAX);

    if (!at)
        return;
    while (end >= from + 4 && memcmp(raw + end - 4, "\0\0\0", 4) == 0)
        end -= 4;
    *at++ = DETAIL_RAW;
    at = mempcpy(varint_put(varint_put(at, size), end - from), raw + from, end - from);
    out->size = (size_t)(at - out->data);
}

size_t detail_read_raw(struct cursor *in, uint8_t *raw) {
    uint64_t size = cursor_varint(in);
    uint64_t kept = cursor_varint(in);
    size_t from = MIN(size, RAW_COMMON_BYTES);

    if (size > ROW_RAW_MAX || kept > size - from) {
        cursor_take(in, SIZE_MAX);
        return 0;
    }
    memset(raw, 0, size);
    cursor_copy(in, raw + from, kept);
    return size;
}

size_t detail_write_branch(struct buffer *out, const struct branch *branch) {
    uint32_t frames[] = {branch->from, branch->to};
    size_t frames_at = out->size + 1;

    buffer_byte(out, DETAIL_BRANCH);
    buffer_append(out, frames, sizeof(frames));
    buffer_varint(out, zigzag((int64_t)branch->from_address));
    buffer_varint(out, zigzag((int64_t)(branch->to_address - branch->from_address)));
    buffer_varint(out, (uint64_t)branch->cycles << 2 | (branch->mispredicted ? 2U : 0U) |
                           (branch->predicted ? 1U : 0U));
    return frames_at;
}

void detail_read_branch(struct cursor *in, struct branch *branch) {
    cursor_copy(in, &branch->from, sizeof(branch->from));
    cursor_copy(in, &branch->to, sizeof(branch->to));
    branch->from_address = (uint64_t)unzigzag(cursor_varint(in));
    branch->to_address = branch->from_address + (uint64_t)unzigzag(cursor_varint(in));

    uint64_t flags = cursor_varint(in);

    branch->cycles = (uint32_t)(flags >> 2);
    branch->mispredicted = flags & 2;
    branch->predicted = flags & 1;
}

enum kperf_spe_operation spe_record_operation(const struct spe_record *record) {
    if (record->op_class == SPE_CLASS_MEMORY)
        return record->subclass & 1 ? KPERF_SPE_STORE : KPERF_SPE_LOAD;
    return record->op_class == SPE_CLASS_BRANCH ? KPERF_SPE_BRANCH : KPERF_SPE_OTHER;
}

void detail_write_spe(struct buffer *out, const struct spe_record *record) {
    const uint64_t values[] = {
        DETAIL_SPE,
        spe_record_operation(record),
        record->subclass,
        record->events,
        zigzag((int64_t)record->virtual_address),
        record->physical_address,
        zigzag((int64_t)record->target),
        record->total_latency,
        record->issue_latency,
        record->translation_latency,
        record->has_source,
        record->source,
    };

    for (size_t i = 0; i < COUNT_OF(values); i++)
        buffer_varint(out, values[i]);
}

void detail_read_spe(struct cursor *in, struct kperf_spe *spe) {
    spe->operation = (enum kperf_spe_operation)(cursor_varint(in) & 3);
    spe->subclass = (uint8_t)cursor_varint(in);
    spe->events = cursor_varint(in);
    spe->virtual_address = (uint64_t)unzigzag(cursor_varint(in));
    spe->physical_address = cursor_varint(in);
    spe->target_address = (uint64_t)unzigzag(cursor_varint(in));
    spe->total_latency = (uint32_t)cursor_varint(in);
    spe->issue_latency = (uint32_t)cursor_varint(in);
    spe->translation_latency = (uint32_t)cursor_varint(in);

    bool has_source = cursor_varint(in);
    int64_t source = (int64_t)cursor_varint(in);

    spe->source = has_source ? source : -1;
}
