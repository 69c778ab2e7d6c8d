#include "lib/base/parse.h"

#include "lib/base/clock.h"

#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

struct parse_unit {
    const char *spellings; /* each ends with a space */
    uint64_t factor;
};

int parse_u64(const char *text, uint64_t *out) {
    bool hex = strncasecmp(text, "0x", 2) == 0;
    const char *digits = hex ? text + 2 : text;

    if (!*digits || digits[strspn(digits, hex ? DIGITS "abcdefABCDEF" : DIGITS)])
        return -EINVAL;
    errno = 0;

    uint64_t value = strtoull(digits, NULL, hex ? 16 : 10);

    if (errno)
        return -ERANGE;
    *out = value;
    return 0;
}

int parse_int(const char *text, int64_t min, int64_t max, int64_t *out) {
    const char *digits = text + (*text == '-');

    if (!*digits || digits[strspn(digits, DIGITS)])
        return -EINVAL;
    errno = 0;

    int64_t value = strtoll(text, NULL, 10);

    if (errno || value < min || value > max)
        return -ERANGE;
    *out = value;
    return 0;
}

static uint64_t unit_factor(const struct parse_unit *units, const char *name) {
    size_t length = strlen(name);

    for (; units->spellings; units++)
        for (const char *at = units->spellings; *at; at += strcspn(at, " ") + 1)
            if (strcspn(at, " ") == length && strncasecmp(at, name, length) == 0)
                return units->factor;
    return 0;
}

/* Works in integers, so that neither the locale nor rounding changes the result. */
static int parse_scaled(const char *text, const struct parse_unit *units, uint64_t *out) {
    __uint128_t digits = 0;
    uint64_t divisor = 1;
    unsigned count = 0;
    bool fraction = false;

    for (; (*text >= '0' && *text <= '9') || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
            continue;
        }
        if (++count > 19)
            return -ERANGE;
        digits = digits * 10 + (unsigned)(*text - '0');
        divisor *= fraction ? 10 : 1;
    }

    uint64_t factor = unit_factor(units, text + strspn(text, " "));

    if (!count || !factor || (factor == 1 && divisor > 1))
        return -EINVAL;
    if (digits * factor / divisor > UINT64_MAX)
        return -ERANGE;
    *out = (uint64_t)(digits * factor / divisor);
    return 0;
}

int parse_size(const char *text, uint64_t *out) {
    static const struct parse_unit units[] = {
        {" b ", 1},         {"k kb kib ", KIB},        {"m mb mib ", MIB},
        {"g gb gib ", GIB}, {"t tb tib ", 1024 * GIB}, {0},
    };

    return parse_scaled(text, units, out);
}

int parse_duration(const char *text, uint64_t *out) {
    static const struct parse_unit units[] = {
        {"ns ", 1},
        {"us ", NS_PER_US},
        {"ms msec ", NS_PER_MS},
        {" s sec second seconds ", NS_PER_S},
        {"m min minute minutes ", 60 * NS_PER_S},
        {"h hr hour hours ", 3600 * NS_PER_S},
        {"d day days ", 86400 * NS_PER_S},
        {"w week weeks ", 604800 * NS_PER_S},
        {0},
    };

    return parse_scaled(text, units, out);
}
