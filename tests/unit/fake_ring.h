/* The kernel's side of a ring, for replaying records through the code that reads real ones. */
#pragma once

#include "lib/perf/ring.h"

/* Maps a ring, and an AUX area unless `aux_size` is 0, on memory of its own. */
MUST_CHECK int fake_ring_init(struct ring *ring, uint64_t size, uint64_t aux_size);
/* Each is false, and writes nothing, if the reader has not left room. */
bool fake_ring_write(const struct ring *ring, const void *record, size_t size);
bool fake_ring_write_aux(const struct ring *ring, const void *bytes, size_t size);
/* Writes a record of these words. */
bool fake_ring_record(const struct ring *ring, uint32_t type, uint16_t misc, const uint64_t *words,
                      size_t count);
