#include "daemon/symbolizer/elf/demangle.h"

#define HAVE_DECL_BASENAME 1
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h> /* Debian's place */
#else
#include <demangle.h> /* Red Hat's */
#endif
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

struct demangle_output {
    char *text;
    size_t length;
    jmp_buf full;
};

/* Back references let a short symbol stand for gigabytes, and the library has no way to stop. */
static void output_append(const char *part, size_t size, void *context) {
    struct demangle_output *output = context;
    size_t fits = MIN(size, DEMANGLED_MAX - 1 - output->length);

    if (fits)
        memcpy(output->text + output->length, part, fits);
    output->length += fits;
    output->text[output->length] = 0;
    if (fits < size)
        longjmp(output->full, 1);
}

static bool demangle_with(int (*demangler)(const char *, int, demangle_callbackref, void *),
                          const char *symbol, char *out) {
    struct demangle_output output = {.text = out};

    *out = 0;
    if (setjmp(output.full))
        return true;
    return demangler(symbol, DMGL_NO_OPTS, output_append, &output) && *out;
}

const char *demangle(const char *symbol, char out[static DEMANGLED_MAX]) {
    char bare[DEMANGLED_MAX];

    if (strncmp(symbol, "_Z", 2) != 0 && strncmp(symbol, "_R", 2) != 0)
        return symbol;

    const char *plt = strstr(symbol, "@plt");
    /* The libiberty of 2021 does not know LLVM's suffix, and would leave Rust's hash in. */
    const char *suffix = strstr(symbol, ".llvm.") ?: plt;

    if (suffix)
        snprintf(bare, sizeof(bare), "%.*s", (int)(suffix - symbol), symbol);
    /* Rust goes first, since its older scheme is also valid C++. */
    if (!demangle_with(rust_demangle_callback, suffix ? bare : symbol, out) &&
        !demangle_with(cplus_demangle_v3_callback, suffix ? bare : symbol, out))
        return symbol;
    if (plt)
        snprintf(out + strlen(out), DEMANGLED_MAX - strlen(out), "@plt");
    return out;
}
