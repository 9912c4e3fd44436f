/* Keeps the history and the logs within their limits. */
#ifndef VRL_CLI_HISTORY_PRUNE_H
#define VRL_CLI_HISTORY_PRUNE_H

#include "history/database.h"

#include "base/arith.h"

#include <vramlet/ledger.h>

#define HISTORY_MOST_JOBS 10000
#define HISTORY_MOST_LOG_BYTES GIB
/* In the column log_bytes. */
#define LOG_WAS_PRUNED (-1)

/* For when that job has ended. It acts after a long log, and else after one job in a hundred. */
void history_prune_if_due(database *db, vrl_lease_id id, uint64_t log_bytes);

#endif
