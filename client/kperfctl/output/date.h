/* Wall-clock times, in nanoseconds since 1970, as text. */
#pragma once

#include "client/kperfctl/output/text.h"

struct figure figure_utc(uint64_t wall_ns);   /* 2026-12-26T03:00:00.250000000Z: RFC 3339 */
struct figure figure_local(uint64_t wall_ns); /* 2026-12-26 04:00:00.250, as --since takes it */
struct figure figure_zone(uint64_t wall_ns);  /* CET: the zone of figure_local */
