/* Confines the process, and answers the worker's requests. */
#pragma once

#include <stdint.h>

/* The symbolizer's whole life, entered with no capability and no fd but `socket`. */
__attribute__((noreturn)) void symbolizer_main(int socket, uint64_t memory_limit);
