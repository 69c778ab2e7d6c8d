/* A policy's insides, shared by the code that reads the file and the code that applies it. */
#pragma once

#include "daemon/broker/policy/policy.h"
#include "lib/base/array.h"
#include "lib/base/buffer.h"

/* In rising order of precedence, but for the last. */
enum section_kind {
    SECTION_DEFAULT,
    SECTION_GROUP,
    SECTION_USER,
    SECTION_TOTAL,
    SECTION_COUNT,
};

/* All that the file says about one kind of section and id, however many sections it takes to say
 * it. */
struct policy_rule {
    enum section_kind section;
    id_t id;
    unsigned rights;
    uint64_t limits[QUOTA_COUNT];
    int lines[QUOTA_COUNT]; /* where each limit is set; 0 where it is not */
    bool runtime_frames;
    int runtime_frames_line; /* likewise */
};

/* A name that a section gave, and the id that it stood for. */
struct policy_account {
    enum section_kind section;
    char *name;
    id_t id;
};

struct policy {
    struct buffer text;
    ARRAY(struct policy_account) accounts;
    size_t unresolved;
    unsigned unresolved_rights;
    ARRAY(struct policy_rule) rules;
    ARRAY(char *) warnings;
};

struct quota_type {
    int (*parse)(const char *text, uint64_t *out);
    const char *example;
    uint64_t per_user;
    uint64_t total;
};

extern const struct quota_type quota_types[QUOTA_COUNT];
