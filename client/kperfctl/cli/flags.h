/* The table of flags, and what each does with its value. */
#pragma once

#include "client/kperfctl/cli/options.h"

struct flag {
    const char *name;  /* or NULL */
    char letter;       /* or 0 */
    const char *value; /* its name in --help; NULL if there is none, and "[=...]" if optional */
    enum flag_group group;
    /* -EINVAL or -ERANGE means that the value is not what `expects` describes. */
    int (*apply)(struct options *options, const struct flag *flag, const char *value);
    size_t where; /* an enum kperf_option, or an offset in struct options */
    const char *help;
    const char *expects;
};

#define FLAGS_MAX 64

extern const struct flag flags[];
extern const size_t flag_count;
