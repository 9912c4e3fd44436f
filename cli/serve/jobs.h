/* GET /v1/jobs: what the history of the server's user adds to the status. A thread reads it, since
 * its database may be locked, or on a home that does not answer. */
#ifndef VRL_CLI_SERVE_JOBS_H
#define VRL_CLI_SERVE_JOBS_H

#include "serve/snapshot.h"

#include <event2/http.h>

#define MAX_WAITING_READERS 16

/* Zero it to start. It must last until the process ends. */
typedef struct jobs_reader {
    struct evhttp_request *requests[MAX_WAITING_READERS]; /* one reading answers them all */
    size_t request_count;
    struct event *done; /* NULL unless the thread runs, which then has the rest to itself */
    int done_fd;
    const char *selector;
    json_t *report;
    json_t *_Atomic answer; /* the last that the thread touches */
} jobs_reader;

/* `latest` must have a report. The answer comes later. */
void jobs_reader_ask(jobs_reader *self, struct event_base *events, const snapshot *latest,
                     struct evhttp_request *request);

/* Refuses the waiting requests, and does not wait for the thread. */
void jobs_reader_stop(jobs_reader *self);

#endif
