/* The state of `vramlet serve`. One thread answers, and no request makes that thread wait. */
#ifndef VRL_CLI_SERVE_SERVER_H
#define VRL_CLI_SERVE_SERVER_H

#include "job_action.h"
#include "serve/connections.h"
#include "serve/history.h"
#include "serve/host_check.h"
#include "serve/jobs.h"
#include "serve/metrics.h"
#include "serve/snapshot.h"
#include "serve/token.h"

#include <event2/http.h>

typedef struct server {
    struct event_base *events;
    host_check hosts;
    token token;
    connections connections;
    snapshot snapshot;
    history history;
    metrics metrics;
    jobs_reader jobs;
    struct change *changes;                  /* those that wait for holders */
    struct action *actions[MAX_JOB_ACTIONS]; /* NULL where none runs */
} server;

/* For evhttp_set_gencb(), with the server as its context. */
void route_request(struct evhttp_request *request, void *context);

/* Refreshes the snapshot. If false, the request has been answered. */
bool read_ledger(server *self, struct evhttp_request *request);

void answer_page(server *self, struct evhttp_request *request);
void answer_openapi(server *self, struct evhttp_request *request);

/* POST /v1/vram. The answer may come later. */
void change_begin(server *self, struct evhttp_request *request);
/* Answers all waiting changes now, with the progress so far. */
void changes_finish(server *self);

/* The same for POST /v1/cancel, /v1/park and /v1/wake. Their commands outlive the server. */
void cancel_begin(server *self, struct evhttp_request *request);
void park_begin(server *self, struct evhttp_request *request);
void wake_begin(server *self, struct evhttp_request *request);
void actions_finish(server *self);

#endif
