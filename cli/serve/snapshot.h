/* The latest report, and the answers made from it. However many clients ask, the ledger is read at
 * most ten times a second. */
#ifndef VRL_CLI_SERVE_SNAPSHOT_H
#define VRL_CLI_SERVE_SNAPSHOT_H

#include <vramlet/base.h>

#include <event2/buffer.h>
#include <jansson.h>

typedef struct snapshot {
    const char *selector;
    json_t *report;
    uint64_t taken_ns;
    /* NULL until somebody asks. */
    struct evbuffer *status_text;
    struct evbuffer *metrics_text;
} snapshot;

/* After a success, `report` is set. */
vrl_status snapshot_refresh(snapshot *self);

/* Frees it, so that the next refresh reads the ledger. */
void snapshot_drop(snapshot *self);

#endif
