/*
 * A resolver that reads no files. The function at an offset is "PATH@N", where N is the offset over
 * 0x100, in hexadecimal; the kernel's is "kernel_function". With lines, each is inlined in "outer".
 * A copied stack is unwound as if it were just a list of return addresses.
 */
#pragma once

#include "daemon/worker/symclient/symbolizer_client.h"

#include <pthread.h>

/* How many modules have references. */
extern _Atomic int fake_dsos;
/* While a test holds this, naming and unwinding stall. */
extern pthread_mutex_t fake_resolver_gate;
/* The latest JIT module, which may have been freed. */
extern struct dso *fake_jit;
