/* The methods that describe the host. They block, and each appends its whole reply to `out`. */
#pragma once

#include "daemon/worker/access.h"
#include "daemon/worker/grant.h"
#include "proto/messages.h"

struct caller {
    const struct grant *grant; /* for its quotas */
    struct access access;
};

MUST_CHECK int host_list_events(const struct caller *caller, const union request *request,
                                struct buffer *out, struct error *error);
MUST_CHECK int host_encode_event(const struct caller *caller, const union request *request,
                                 struct buffer *out, struct error *error);
MUST_CHECK int host_describe(const struct caller *caller, const union request *request,
                             struct buffer *out, struct error *error);
