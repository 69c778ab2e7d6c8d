/* The id, owner and stored snapshot of every session on the host. */
#pragma once

#include "daemon/broker/broker.h"

/* An id or a serial of 0 is chosen afresh. Checks no quota. NULL if out of memory. */
struct broker_session *session_add(struct worker *worker, struct broker_grant *grant, uint32_t id,
                                   uint64_t serial);
/* Discards what is stored of it too, unless `keep_stored`. */
void session_remove(struct broker_session *session, bool keep_stored);
struct broker_session *session_find(const struct broker *broker, uint32_t id);
/* The index of the first session with this serial or a later one. */
size_t session_lower_bound(const struct broker *broker, uint64_t serial);
/* Whether any waits for its worker to restore it, or is being restored. */
bool sessions_are_restoring(const struct broker *broker);
/* Root sees every session, and a user those of their containers too. A container sees its own. */
bool session_is_visible(const struct broker_session *session, const struct worker *viewer);
/* Makes the next entry, around a socket that stays the caller's. */
MUST_CHECK int session_store_begin(struct broker_session *session, int snapshot_fd);
/* Makes that the session's entry. The old one becomes `previous`. */
MUST_CHECK int session_store_commit(struct broker_session *session);
