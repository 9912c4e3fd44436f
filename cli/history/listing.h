/* The user's jobs as JSON. docs/jobs.md has the fields. */
#ifndef VRL_CLI_HISTORY_LISTING_H
#define VRL_CLI_HISTORY_LISTING_H

#include "history/database.h"

#include <jansson.h>

typedef enum history_filter {
    HISTORY_UNFINISHED,
    HISTORY_ENDED
} history_filter;

/* An array, oldest first, of the `last` latest or with 0 of all. It is empty if there is no
 * history. The caller releases it with json_decref(). */
vrl_status history_list(history_filter which, size_t last, uint64_t wait_ns, json_t **out);

/* A listed job's command, quoted as for a shell. It is not yet safe for a terminal. */
const char *history_command_line(const json_t *job, char *out, size_t out_bytes);

#endif
