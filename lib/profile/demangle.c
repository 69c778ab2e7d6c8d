#include "lib/profile/demangle.h"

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

/* Replaces one escape of Rust's older scheme, which is never shorter than what it stands for. */
static bool decode_escape(const char **from, char **to) {
    static const char escapes[][6] = {"@$SP$", "*$BP$", "&$RF$", "<$LT$",
                                      ">$GT$", "($LP$", ")$RP$", ",$C$"};
    char *end = NULL;
    unsigned long code = strncmp(*from, "$u", 2) == 0 ? strtoul(*from + 2, &end, 16) : 0;

    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        size_t length = strlen(escapes[i]) - 1;

        if (strncmp(*from, escapes[i] + 1, length) == 0) {
            *from += length;
            *(*to)++ = escapes[i][0];
            return true;
        }
    }
    if (code < ' ' || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) || *end != '$')
        return false;

    unsigned more = (unsigned)((code >= 0x80) + (code >= 0x800) + (code >= 0x10000));

    *from = end + 1;
    *(*to)++ = (char)((more ? 0xff80U >> more : 0) | code >> 6 * more);
    while (more--)
        *(*to)++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return true;
}

/* libiberty leaves the rest of a name as it is from the first character that is not ASCII. */
static void decode_rust_escapes(char *name) {
    char *to = strstr(name, "$u");

    if (!to)
        return;

    const char *from = to;

    while (*from) {
        if (strncmp(from, "..", 2) == 0) {
            to = mempcpy(to, "::", 2);
            from += 2;
        } else if (!decode_escape(&from, &to)) {
            *to++ = *from++;
        }
    }
    *to = 0;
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
    if (demangle_with(rust_demangle_callback, suffix ? bare : symbol, out))
        decode_rust_escapes(out);
    else if (!demangle_with(cplus_demangle_v3_callback, suffix ? bare : symbol, out))
        return symbol;
    if (plt)
        snprintf(out + strlen(out), DEMANGLED_MAX - strlen(out), "@plt");
    return out;
}
