/*
 * The credentials that a worker's clients have shown, and what the policy gives each. A grant lasts
 * as long as a connection or a session has it, and the worker's opener knows every one.
 */
#pragma once

#include "daemon/broker/broker.h"

/* Sets the rights and limits that a client in these namespaces has, on this daemon. */
void grant_evaluate(const struct broker *broker, const struct client_creds *creds,
                    struct grant_info *info);
/* The grant for these groups and capabilities, made if need be; NULL if out of memory. */
struct broker_grant *grant_get(struct worker *worker, const struct grant_info *shown,
                               unsigned saved_rights);
struct broker_grant *grant_find(const struct worker *worker, uint32_t id);
/* Frees the grants that nothing has any more. */
void grants_sweep(struct worker *worker);
/* Tells the opener of them all. If that fails, the opener must not be left running. */
MUST_CHECK int grants_send(struct worker *worker);
/* Evaluates every worker's grants again. */
void grants_apply_policy(struct broker *broker);
