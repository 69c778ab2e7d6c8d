/* Base64 in place, for packed replies. */
#pragma once

#include "lib/base/buffer.h"

/* Replaces the bytes from `start` to the end of the buffer with their base64. */
void base64_encode_tail(struct buffer *buffer, size_t start);
/* Returns the new size, or -EBADMSG. */
MUST_CHECK ssize_t base64_decode(uint8_t *text, size_t size);
