/* Strict parsers for what people type. Each gives -EINVAL or -ERANGE, and takes the whole text. */
#pragma once

#include "lib/base/macro.h"

/* Decimal, within [min, max]. */
MUST_CHECK int parse_int(const char *text, int64_t min, int64_t max, int64_t *out);
/* Decimal, or hexadecimal after 0x. */
MUST_CHECK int parse_u64(const char *text, uint64_t *out);
/* Bytes: "4096", "64K", "1.5 GiB". K, M, G and T are powers of 1024, in either case. */
MUST_CHECK int parse_size(const char *text, uint64_t *out);
/* Nanoseconds from "250ms", "1.5s", "10 min", "2h", "7d". A bare number is seconds. */
MUST_CHECK int parse_duration(const char *text, uint64_t *out);
