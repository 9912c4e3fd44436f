/* POST /v1/cancel, /v1/park and /v1/wake: starts the command, and answers when that has ended. */
#include "job_action.h"
#include "json.h"
#include "own_jobs.h"
#include "report.h"
#include "serve/change_body.h"
#include "serve/reply.h"
#include "serve/server.h"

#include "base/clock.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct action {
    server *server;
    struct action **slot;
    struct evhttp_request *request; /* NULL once it has been answered */
    job_action command;
    struct event *output;
    struct event *timer;
} action;

static void action_free(action *self)
{
    *self->slot = NULL;
    if (self->output)
        event_free(self->output);
    if (self->timer)
        event_free(self->timer);
    free(self);
}

static void answer(action *self, bool is_done)
{
    if (self->request)
        reply_json(self->request, is_done ? HTTP_OK : HTTP_ACCEPTED,
                   json_pack("{sI sb so}", "id", (json_int_t)self->command.id, "done", (int)is_done,
                             "message", json_text(job_action_news(&self->command))));
    self->request = NULL;
}

static void on_output(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    action *self = context;
    if (job_action_read(&self->command))
        return;
    event_del(self->output);
    snapshot_drop(&self->server->snapshot);
    if (job_action_finish(&self->command) == VRL_OK)
        answer(self, true);
    else if (self->request)
        reply_error(self->request, HTTP_CONFLICT, "refused");
    action_free(self);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    answer(context, false);
}

/* It answers for now, and lets the command go on alone. */
static void abandon(action *self)
{
    int fd = self->command.fd;
    answer(self, false);
    action_free(self);
    close(fd);
}

/* If one of the next three gives false or NULL, the request has been refused. */
static bool read_body(struct evhttp_request *request, action_body *out)
{
    json_t *body = request_json(request, CHANGE_JSON_FLAGS);
    bool is_valid = body && action_body_read(body, out) == VRL_OK;
    if (body && !is_valid)
        reply_error(request, HTTP_BADREQUEST, "bad_request");
    json_decref(body);
    return is_valid;
}

static bool is_shown(server *self, struct evhttp_request *request, job_verb verb, vrl_lease_id id)
{
    snapshot_drop(&self->snapshot);
    if (!read_ledger(self, request))
        return false;
    /* One that the ledger lacks may be a submitted job. The command looks that up. */
    if (report_find_entry(self->snapshot.report, id) ||
        (verb == VERB_CANCEL && !own_jobs_is_in_ledger(id)))
        return true;
    REFUSE(request, HTTP_NOTFOUND, "unknown_job", "this server shows no job with the id %" PRIu64,
           id);
    return false;
}

static action **find_slot(server *self, struct evhttp_request *request)
{
    for (size_t i = 0; i < MAX_JOB_ACTIONS; i++)
        if (!self->actions[i])
            return &self->actions[i];
    REFUSE(request, HTTP_TOO_MANY, "busy", "%d jobs are being parked, woken or cancelled already",
           MAX_JOB_ACTIONS);
    return NULL;
}

static bool watch(action *self, uint64_t timeout_ns)
{
    struct event_base *events = self->server->events;
    struct timespec span = clock_timespec(timeout_ns);
    struct timeval timeout;
    TIMESPEC_TO_TIMEVAL(&timeout, &span);
    self->output = event_new(events, self->command.fd, EV_READ | EV_PERSIST, on_output, self);
    self->timer = evtimer_new(events, on_timeout, self);
    return self->output && self->timer && event_add(self->output, NULL) == 0 &&
           evtimer_add(self->timer, &timeout) == 0;
}

static void begin(server *self, struct evhttp_request *request, job_verb verb)
{
    action_body asked;
    if (!read_body(request, &asked) || !is_shown(self, request, verb, asked.id))
        return;
    action **slot = find_slot(self, request);
    if (!slot)
        return;
    action *made = *slot = malloc(sizeof *made);
    if (!made) {
        reply_json(request, HTTP_INTERNAL, NULL);
        return;
    }
    *made = (action){.server = self, .slot = slot, .request = request};
    connections_renew(&self->connections, request, asked.timeout_ns);
    if (job_action_start(&made->command, verb, asked.id) != VRL_OK) {
        reply_error(request, HTTP_SERVUNAVAIL, "unavailable");
        action_free(made);
    } else if (!watch(made, asked.timeout_ns)) {
        abandon(made);
    }
}

void cancel_begin(server *self, struct evhttp_request *request)
{
    begin(self, request, VERB_CANCEL);
}

void park_begin(server *self, struct evhttp_request *request)
{
    begin(self, request, VERB_PARK);
}

void wake_begin(server *self, struct evhttp_request *request)
{
    begin(self, request, VERB_WAKE);
}

void actions_finish(server *self)
{
    for (size_t i = 0; i < MAX_JOB_ACTIONS; i++)
        if (self->actions[i])
            abandon(self->actions[i]);
}
