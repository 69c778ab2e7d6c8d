/* A policy's insides, shared by the code that reads the file and the code that applies it. */
#pragma once

#include "daemon/worker/policy/policy.h"
#include "lib/base/array.h"

/* In rising order of precedence, but for the last. */
enum section_kind {
    SECTION_DEFAULT,
    SECTION_GROUP,
    SECTION_USER,
    SECTION_TOTAL,
    SECTION_COUNT,
};

/* All that the file says about one scope and id, however many sections it takes to say it. */
struct policy_rule {
    enum section_kind section;
    id_t id;
    unsigned rights;
    uint64_t limits[QUOTA_COUNT];
    int lines[QUOTA_COUNT]; /* where each limit is set; 0 where it is not */
};

struct policy {
    ARRAY(struct policy_rule) rules;
    ARRAY(char *) warnings;
};

struct quota_type {
    const char *name;
    int (*parse)(const char *text, uint64_t *out);
    const char *example;
    uint64_t per_user;
    uint64_t total;
};

extern const struct quota_type quota_types[QUOTA_COUNT];
