/*
 * Starts, watches, replaces and stops each worker with its opener and its symbolizer.
 *
 * Both are pinged every two seconds. An opener that misses three pings in a row is replaced, and
 * its worker goes on. A worker that misses five, or dies, is replaced, and the new one restores its
 * detached sessions. Pings are counted rather than timed, so a host that was suspended kills none.
 */
#pragma once

#include "daemon/broker/broker.h"

MUST_CHECK int workers_init(struct broker *broker);
/* Leaves the stored sessions with the service manager. */
void workers_deinit(struct broker *broker);

/* The worker for a client's uid and namespaces, or NULL. */
struct worker *worker_find(const struct broker *broker, const struct client_creds *creds);
/* Takes the fds of `creds`. It has no process yet. NULL if out of memory. */
struct worker *worker_new(struct broker *broker, struct client_creds *creds);
/* Starts its processes, unless they are running. */
MUST_CHECK int worker_start(struct worker *worker);
/* Call it when a worker gains or loses a connection or a session. It may free the worker. */
void worker_update(struct worker *worker);
/* Kills its processes, and logs `why`. */
void worker_reset(struct worker *worker, const char *why);
/* The same, and then starts new ones if it has stored sessions, or else frees it. */
void worker_replace(struct worker *worker, const char *why);
/* Stops one idle worker, of this user unless that is NULL. False if none is idle. */
bool workers_stop_one_idle(struct broker *broker, const struct broker_user *user);
/* Has every worker store its detached sessions and exit. */
void workers_stop(struct broker *broker);
bool workers_are_running(const struct broker *broker);
/* Pings every worker now, so that it applies a new policy. */
void workers_announce_policy(struct broker *broker);
bool workers_have_policy(const struct broker *broker);

/* Kills the worker's symbolizer, if it has one. */
void worker_kill_symbolizer(struct worker *worker);
/* Kills it, and starts another. `fds` gets its socket and a pidfd. */
MUST_CHECK int worker_spawn_symbolizer(struct worker *worker, uint64_t memory_limit, int fds[2]);
