/* What the user's history adds to a report. It is that user's alone, so it must not reach a route
 * that needs no token. With no history, or one that cannot be read, it adds nothing. */
#ifndef VRL_CLI_OWN_JOBS_H
#define VRL_CLI_OWN_JOBS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* How many submitted jobs a table lists before it counts the rest. */
#define SUBMITTED_SHOWN 5

/* Both are arrays of the history's jobs, oldest first, or NULL if memory ran out. */
typedef struct own_jobs {
    json_t *listed;    /* those that the report has */
    json_t *submitted; /* those that wait and are not yet in the ledger */
} own_jobs;

/* `selector` is the report's. */
own_jobs own_jobs_read(const json_t *report, const char *selector, uint64_t wait_ns);
void own_jobs_free(own_jobs *self);

/* On any device. It does not read the history. */
bool own_jobs_is_in_ledger(uint64_t id);

/* Gives the report its "submitted", and each of its entries a "command". */
void own_jobs_add_to(json_t *report, const char *selector);

/* Of a job or an entry, cut to a few lines. Empty if it has none. It is not yet safe to print. */
#define COMMAND_LINE_BYTES 400
#define COMMAND_LINE(job) own_jobs_command_line((job), (char[COMMAND_LINE_BYTES]){0})
const char *own_jobs_command_line(const json_t *job, char out[COMMAND_LINE_BYTES]);

#endif
