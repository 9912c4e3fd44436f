/* Which request gets which answer, and the answers that only read. */
#include "json.h"
#include "serve/reply.h"
#include "serve/server.h"

#include "base/arith.h"
#include "base/units.h"

#include <event2/keyvalq_struct.h>
#include <string.h>

bool read_ledger(server *self, struct evhttp_request *request)
{
    if (snapshot_refresh(&self->snapshot) == VRL_OK)
        return true;
    reply_error(request, HTTP_SERVUNAVAIL, "unavailable");
    return false;
}

static bool write_status(server *self, struct evbuffer *out)
{
    return buffer_add_json(out, self->snapshot.report) && evbuffer_add(out, "\n", 1) == 0;
}

static bool write_metrics(server *self, struct evbuffer *out)
{
    return metrics_write(&self->metrics, self->snapshot.report, out);
}

/* `text` is the snapshot's, and is written once for all requests that the snapshot answers. */
static void answer_from(server *self, struct evhttp_request *request, struct evbuffer **text,
                        bool (*write)(server *self, struct evbuffer *out), const char *type)
{
    if (!read_ledger(self, request))
        return;
    if (!*text && (*text = evbuffer_new()) && !write(self, *text))
        snapshot_drop(&self->snapshot);
    const unsigned char *bytes = *text ? evbuffer_pullup(*text, -1) : NULL;
    reply_buffer(request, HTTP_OK, type,
                 bytes && evbuffer_add(evhttp_request_get_output_buffer(request), bytes,
                                       evbuffer_get_length(*text)) == 0);
}

static void answer_status(server *self, struct evhttp_request *request)
{
    answer_from(self, request, &self->snapshot.status_text, write_status, JSON_TYPE);
}

static void answer_metrics(server *self, struct evhttp_request *request)
{
    answer_from(self, request, &self->snapshot.metrics_text, write_metrics, METRICS_TYPE);
}

static void answer_health(server *self, struct evhttp_request *request)
{
    if (!read_ledger(self, request))
        return;
    const json_t *fault = json_array_get(json_object_get(self->snapshot.report, "faults"), 0);
    if (fault)
        REFUSE(request, HTTP_SERVUNAVAIL, "unavailable", "%s", text_of(fault, "message"));
    else
        reply_json(request, HTTP_OK, json_pack("{ss}", "status", "ok"));
}

static void answer_history(server *self, struct evhttp_request *request)
{
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    struct evkeyvalq parameters;
    int64_t count = HISTORY_SAMPLES;
    bool is_valid = evhttp_parse_query_str(query ? query : "", &parameters) == 0;
    is_valid &= !query || !strstr(query, "%00"); /* libevent would cut the value short there */
    const char *last = evhttp_find_header(&parameters, "last");
    is_valid &= !last || integer_parse(last, 1, HISTORY_SAMPLES, &count) == VRL_OK;
    evhttp_clear_headers(&parameters);
    if (is_valid)
        reply_buffer(request, HTTP_OK, JSON_TYPE,
                     history_write(&self->history, (size_t)count,
                                   evhttp_request_get_output_buffer(request)));
    else
        REFUSE(request, HTTP_BADREQUEST, "bad_request",
               "the query must be last=N, with N from 1 to %d", HISTORY_SAMPLES);
}

static void answer_jobs(server *self, struct evhttp_request *request)
{
    if (read_ledger(self, request))
        jobs_reader_ask(&self->jobs, self->events, &self->snapshot, request);
}

typedef enum route_kind {
    ROUTE_PUBLIC,  /* a GET or a HEAD */
    ROUTE_PRIVATE, /* those, with the token */
    ROUTE_CHANGE   /* a POST with the token */
} route_kind;

typedef struct route {
    const char *path;
    route_kind kind;
    void (*answer)(server *self, struct evhttp_request *request);
} route;

static const route routes[] = {
    {"/", ROUTE_PUBLIC, answer_page},
    {"/v1/status", ROUTE_PUBLIC, answer_status},
    {"/v1/history", ROUTE_PUBLIC, answer_history},
    {"/v1/jobs", ROUTE_PRIVATE, answer_jobs},
    {"/v1/vram", ROUTE_CHANGE, change_begin},
    {"/v1/cancel", ROUTE_CHANGE, cancel_begin},
    {"/v1/park", ROUTE_CHANGE, park_begin},
    {"/v1/wake", ROUTE_CHANGE, wake_begin},
    {"/metrics", ROUTE_PUBLIC, answer_metrics},
    {"/healthz", ROUTE_PUBLIC, answer_health},
    {"/openapi.json", ROUTE_PUBLIC, answer_openapi},
};

static bool has_method(const route *wanted, struct evhttp_request *request)
{
    bool is_change = wanted->kind == ROUTE_CHANGE;
    const char *allowed = is_change ? "POST" : "GET, HEAD";
    if (evhttp_request_get_command(request) &
        (is_change ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))
        return true;
    reply_add_header(request, "Allow", allowed);
    REFUSE(request, HTTP_BADMETHOD, "bad_method", "%s takes only %s", wanted->path, allowed);
    return false;
}

static bool has_token(const server *self, const route *wanted, struct evhttp_request *request)
{
    const char *authorization = request_header(request, "Authorization");
    if (authorization && token_is_in(&self->token, authorization))
        return true;
    const char *lack = wanted->kind == ROUTE_CHANGE
                           ? "a change needs \"Authorization: Bearer TOKEN\""
                           : "a user's own jobs need \"Authorization: Bearer TOKEN\"";
    reply_add_header(request, "WWW-Authenticate", "Bearer realm=\"vramlet\"");
    REFUSE(request, HTTP_UNAUTHORIZED, "unauthorized", "%s; the server's token is in %s",
           authorization ? "the token is wrong" : lack,
           self->token.path[0] ? self->token.path : "its VRAMLET_TOKEN");
    return false;
}

void route_request(struct evhttp_request *request, void *context)
{
    server *self = context;
    connections_renew(&self->connections, request, 0);
    if (!host_check_admits(&self->hosts, request))
        return;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    for (const route *each = routes; path && each < routes + COUNT_OF(routes); each++) {
        if (strcmp(path, each->path) != 0)
            continue;
        if (has_method(each, request) &&
            (each->kind == ROUTE_PUBLIC || has_token(self, each, request)))
            each->answer(self, request);
        return;
    }
    REFUSE(request, HTTP_NOTFOUND, "not_found", "there is no %.100s; see /openapi.json",
           evhttp_request_get_uri(request));
}
