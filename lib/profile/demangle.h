/* C++ and Rust names as people write them: without parameters or hashes, as perf shows them. */
#pragma once

#include "lib/base/macro.h"

#define DEMANGLED_MAX 4096

/* Writes to `out` and returns it, truncated to fit; or returns `symbol` if that is not mangled. */
const char *demangle(const char *symbol, char out[static DEMANGLED_MAX]);
