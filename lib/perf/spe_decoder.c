#include "lib/perf/spe_decoder.h"

#define EXTENDED_MASK 0xfc
#define EXTENDED 0x20
#define ADDRESS_BITS ((UINT64_C(1) << 56) - 1)

enum {
    ADDRESS_PC,
    ADDRESS_TARGET,
    ADDRESS_VIRTUAL,
    ADDRESS_PHYSICAL,
};

enum {
    COUNTER_TOTAL,
    COUNTER_ISSUE,
    COUNTER_TRANSLATION,
};

/* A header matches if its bits under `mask` are `value`. Bits 4 and 5 give the payload's size. */
static const struct packet_format {
    uint8_t mask, value, index_mask;
    bool extensible;
    enum spe_packet_kind kind;
} formats[] = {
    {0xf8, 0xb0, 7, true, SPE_PACKET_ADDRESS},    {0xf8, 0x98, 7, true, SPE_PACKET_COUNTER},
    {0xcf, 0x42, 0, false, SPE_PACKET_EVENTS},    {0xfc, 0x48, 3, false, SPE_PACKET_OPERATION},
    {0xff, 0x71, 0, false, SPE_PACKET_TIMESTAMP}, {0xfc, 0x64, 3, false, SPE_PACKET_CONTEXT},
    {0xcf, 0x43, 0, false, SPE_PACKET_SOURCE},
};

static const struct packet_format *format_find(uint8_t header, bool extended) {
    for (const struct packet_format *format = formats; format < formats + COUNT_OF(formats);
         format++)
        if ((header & format->mask) == format->value && (!extended || format->extensible))
            return format;
    return NULL;
}

/* The packet's length, or 0 if `size` bytes are too few. Padding's payload is its alignment. */
static size_t packet_parse(const uint8_t *bytes, size_t size, struct spe_packet *packet) {
    bool extended = (bytes[0] & EXTENDED_MASK) == EXTENDED;
    size_t header_size = extended ? 2 : 1;

    *packet = (struct spe_packet){.kind = bytes[0] ? SPE_PACKET_END : SPE_PACKET_PADDING};
    if (bytes[0] <= 1)
        return 1;
    if (size < header_size)
        return 0;

    uint8_t header = bytes[header_size - 1];
    const struct packet_format *format = format_find(header, extended);
    size_t payload_size = (size_t)1 << (header >> 4 & 3);

    if (extended && !header) {
        *packet = (struct spe_packet){SPE_PACKET_PADDING, 0, UINT64_C(2) << (bytes[0] & 0xf)};
        return 1;
    }
    packet->kind = format ? format->kind : SPE_PACKET_BAD;
    if (!format)
        return 1;
    if (size < header_size + payload_size)
        return 0;
    packet->index = (extended ? (bytes[0] & 3U) << 3 : 0) | (header & format->index_mask);
    for (size_t i = 0; i < payload_size; i++)
        packet->payload |= (uint64_t)bytes[header_size + i] << (8 * i);
    return header_size + payload_size;
}

/* Parses from the held bytes and then `in`, and takes no more of `in` than the packet needs. */
static size_t decoder_join(struct spe_decoder *decoder, struct cursor *in,
                           struct spe_packet *packet) {
    size_t borrowed = MIN(in->left, SPE_PACKET_MAX - decoder->held_size);

    memcpy(decoder->held + decoder->held_size, in->at, borrowed);

    size_t length = packet_parse(decoder->held, decoder->held_size + borrowed, packet);

    /* Only the first byte of an extended header can be held and still be a packet by itself. */
    cursor_take(in, length ? length - decoder->held_size : borrowed);
    decoder->held_size = length ? 0 : decoder->held_size + borrowed;
    return length;
}

bool spe_decoder_packet(struct spe_decoder *decoder, struct cursor *in, struct spe_packet *packet) {
    size_t length = MIN(decoder->padding_left, in->left);

    cursor_take(in, length);
    decoder->padding_left -= length;
    decoder->position += length;
    if (!in->left)
        return false;
    if (decoder->held_size || in->left < SPE_PACKET_MAX) {
        length = decoder_join(decoder, in, packet);
    } else {
        length = packet_parse(in->at, in->left, packet);
        cursor_take(in, length);
    }
    if (!length)
        return false;
    decoder->position += length;
    if (packet->kind == SPE_PACKET_PADDING && packet->payload)
        decoder->padding_left = -decoder->position & (packet->payload - 1);
    decoder->bad_packets += packet->kind == SPE_PACKET_BAD;
    return true;
}

/* The top byte holds the exception level or a tag. Bit 55 says which half the address is in. */
static uint64_t address_canonical(uint64_t payload) {
    return payload >> 55 & 1 ? payload | ~ADDRESS_BITS : payload & ADDRESS_BITS;
}

static void record_add_address(struct spe_record *record, const struct spe_packet *packet) {
    switch (packet->index) {
    case ADDRESS_PC:
        /* The end of the record before was lost, and the two must not be mixed. */
        if (record->has_pc)
            *record = (struct spe_record){0};
        record->pc = address_canonical(packet->payload);
        record->has_pc = true;
        break;
    case ADDRESS_TARGET:
        record->target = address_canonical(packet->payload);
        break;
    case ADDRESS_VIRTUAL:
        record->virtual_address = address_canonical(packet->payload);
        break;
    case ADDRESS_PHYSICAL:
        record->physical_address = packet->payload & ADDRESS_BITS;
        break;
    default:
        break;
    }
}

static void record_add_counter(struct spe_record *record, const struct spe_packet *packet) {
    if (packet->index == COUNTER_TOTAL)
        record->total_latency = (uint32_t)packet->payload;
    else if (packet->index == COUNTER_ISSUE)
        record->issue_latency = (uint32_t)packet->payload;
    else if (packet->index == COUNTER_TRANSLATION)
        record->translation_latency = (uint32_t)packet->payload;
}

/* Returns whether the packet ends the record. */
static bool record_add(struct spe_record *record, const struct spe_packet *packet) {
    switch (packet->kind) {
    case SPE_PACKET_TIMESTAMP:
        record->timestamp = packet->payload;
        return true;
    case SPE_PACKET_END:
        return true;
    case SPE_PACKET_ADDRESS:
        record_add_address(record, packet);
        break;
    case SPE_PACKET_COUNTER:
        record_add_counter(record, packet);
        break;
    case SPE_PACKET_CONTEXT:
        record->context = (uint32_t)packet->payload;
        record->has_context = true;
        break;
    case SPE_PACKET_OPERATION:
        record->op_class = (enum spe_op_class)packet->index;
        record->subclass = (uint8_t)packet->payload;
        break;
    case SPE_PACKET_EVENTS:
        record->events = packet->payload;
        break;
    case SPE_PACKET_SOURCE:
        record->source = packet->payload;
        record->has_source = true;
        break;
    case SPE_PACKET_BAD:
    case SPE_PACKET_PADDING:
        break;
    }
    return false;
}

bool spe_decoder_record(struct spe_decoder *decoder, struct cursor *in, struct spe_record *record) {
    struct spe_packet packet;

    while (spe_decoder_packet(decoder, in, &packet)) {
        if (record_add(&decoder->record, &packet)) {
            *record = decoder->record;
            decoder->record = (struct spe_record){0};
            return true;
        }
    }
    return false;
}

void spe_decoder_restart(struct spe_decoder *decoder, uint64_t position) {
    *decoder = (struct spe_decoder){.position = position, .bad_packets = decoder->bad_packets};
}
