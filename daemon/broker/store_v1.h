/* Finds the owner in a snapshot of version 1, which one server wrote for all users. */
#pragma once

#include "daemon/broker/peer.h"
#include "lib/base/buffer.h"

/* `entry` is the socket that the snapshot is queued on, and is left as it was. */
MUST_CHECK int store_v1_read(int entry, struct peer_identity *owner, uint64_t *serial);

/* The parts that later entries share with it. */
MUST_CHECK int store_read_groups(struct cursor *in, struct grant_info **grant);
void store_read_namespaces(struct cursor *in, struct client_creds *creds);
