/* A submitted job's output. It is kept in parts of one size, so that a long log can lose its middle
 * while it is being written and read. */
#ifndef VRL_CLI_HISTORY_LOG_H
#define VRL_CLI_HISTORY_LOG_H

#include "history/state_folder.h"

#include "base/arith.h"

#include <vramlet/ledger.h>

#define LOG_PART_BYTES (16 * MIB)
/* The first, and the latest. */
#define LOG_MOST_PARTS 4

/* Set the first two, and zero the rest. */
typedef struct log_writer {
    const state_folder *folder;
    vrl_lease_id id;
    bool is_open;
    int fd;
    uint64_t bytes;      /* that it has written */
    uint64_t lost_bytes; /* since then */
    int loss_cause;      /* an errno */
} log_writer;

/* It cannot fail, since that would stop the job. A loss is noted in the log once there is room. */
void log_write(log_writer *self, const char *bytes, size_t length);

/* Opens the first part from *part on that is there, and sets *part to it. -1 with errno set. */
int log_open_part(const state_folder *folder, vrl_lease_id id, uint64_t *part);

uint64_t log_stored_bytes(const state_folder *folder, vrl_lease_id id);
void log_remove(const state_folder *folder, vrl_lease_id id);

#endif
