/* Confines the process, and answers the worker's requests. */
#pragma once

#include <stdint.h>

/* Serves until EOF. Call it with no fd but `socket`. */
__attribute__((noreturn)) void symbolizer_main(int socket, uint64_t memory_limit);
