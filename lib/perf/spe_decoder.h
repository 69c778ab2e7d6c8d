/*
 * Decodes what Arm's Statistical Profiling Extension writes: packets, which make up records.
 * Any bytes are safe to give, in pieces split anywhere.
 */
#pragma once

#include "lib/base/buffer.h"

#define SPE_PACKET_MAX 10

enum spe_packet_kind {
    SPE_PACKET_BAD, /* one byte that begins no packet */
    SPE_PACKET_PADDING,
    SPE_PACKET_END,
    SPE_PACKET_TIMESTAMP,
    SPE_PACKET_ADDRESS,
    SPE_PACKET_COUNTER,
    SPE_PACKET_CONTEXT,
    SPE_PACKET_OPERATION,
    SPE_PACKET_EVENTS,
    SPE_PACKET_SOURCE,
};

struct spe_packet {
    enum spe_packet_kind kind;
    uint32_t index; /* which address, counter or context; an operation's class */
    uint64_t payload;
};

enum spe_op_class {
    SPE_CLASS_OTHER,
    SPE_CLASS_MEMORY, /* bit 0 of the subclass is set for a store */
    SPE_CLASS_BRANCH,
};

/* What a record lacks is 0. Virtual addresses are canonical, without their tags. */
struct spe_record {
    uint64_t pc, target, virtual_address, physical_address;
    uint64_t events, source, timestamp;
    uint32_t total_latency, issue_latency, translation_latency;
    uint32_t context;
    enum spe_op_class op_class;
    uint8_t subclass;
    bool has_pc, has_source, has_context;
};

/* All zeros is the start of a stream. */
struct spe_decoder {
    uint64_t position; /* bytes taken; alignment packets count from it */
    uint64_t bad_packets;
    uint8_t held[SPE_PACKET_MAX]; /* the start of a split packet */
    size_t held_size;
    uint64_t padding_left;
    struct spe_record record; /* so far */
};

/* Takes the next packet from `in`. False when that is used up; a part of a packet is kept. */
bool spe_decoder_packet(struct spe_decoder *decoder, struct cursor *in, struct spe_packet *packet);
/* The same for the next record. Bad packets are skipped and counted. */
bool spe_decoder_record(struct spe_decoder *decoder, struct cursor *in, struct spe_record *record);
/* Forgets a packet or record that will never be completed; the stream goes on at `position`. */
void spe_decoder_restart(struct spe_decoder *decoder, uint64_t position);
