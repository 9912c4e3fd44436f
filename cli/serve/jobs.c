#include "serve/jobs.h"

#include "history/listing.h"
#include "json.h"
#include "own_jobs.h"
#include "serve/reply.h"

#include "base/arith.h"
#include "base/thread.h"

#include <event2/event.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MAX_RECENT 20

/* A command may be as long as the system allows, so only its line is sent. */
static json_t *first_of(const json_t *jobs, size_t most)
{
    json_t *shown = json_array();
    for (size_t i = 0; i < min_u64(json_array_size(jobs), most); i++) {
        json_t *job = json_array_get(jobs, i);
        json_object_set_new(job, "command_line", json_string(COMMAND_LINE(job)));
        json_object_del(job, "command");
        json_array_append(shown, job);
    }
    return shown;
}

static void *read_history(void *context)
{
    jobs_reader *self = context;
    int done_fd = self->done_fd;
    own_jobs own = own_jobs_read(self->report, self->selector, DATABASE_WAIT_NS);
    json_t *ended;
    if (history_list(HISTORY_ENDED, MAX_RECENT, DATABASE_WAIT_NS, &ended) != VRL_OK)
        ended = NULL;
    /* clang-format off */
    json_t *answer = json_pack("{si sI so so sI so}",
        "schema", 1,
        "uid", (json_int_t)geteuid(),
        "listed", first_of(own.listed, SIZE_MAX),
        "submitted", first_of(own.submitted, SUBMITTED_SHOWN),
        "submitted_count", (json_int_t)json_array_size(own.submitted),
        "recent", first_of(ended, MAX_RECENT));
    /* clang-format on */
    json_decref(ended);
    own_jobs_free(&own);
    self->answer = answer;
    eventfd_write(done_fd, 1);
    return NULL;
}

static void release(jobs_reader *self)
{
    if (self->done)
        event_free(self->done);
    if (self->done_fd >= 0)
        close(self->done_fd);
    json_decref(self->report);
    json_decref(self->answer);
    *self = (jobs_reader){0};
}

static void on_done(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    jobs_reader *self = context;
    eventfd_read(fd, &(eventfd_t){0});
    for (size_t i = 0; i < self->request_count; i++)
        reply_json(self->requests[i], HTTP_OK, json_incref(self->answer));
    release(self);
}

static bool start(jobs_reader *self, struct event_base *events, const snapshot *latest)
{
    *self = (jobs_reader){.done_fd = eventfd(0, EFD_CLOEXEC),
                          .selector = latest->selector,
                          .report = json_incref(latest->report)};
    self->done =
        self->done_fd < 0 ? NULL : event_new(events, self->done_fd, EV_READ, on_done, self);
    if (self->done && event_add(self->done, NULL) == 0 &&
        thread_start_detached("history", read_history, self))
        return true;
    release(self);
    return false;
}

void jobs_reader_ask(jobs_reader *self, struct event_base *events, const snapshot *latest,
                     struct evhttp_request *request)
{
    if (self->request_count == MAX_WAITING_READERS)
        REFUSE(request, HTTP_TOO_MANY, "busy", "%d requests are waiting for the history already",
               MAX_WAITING_READERS);
    else if (self->done || start(self, events, latest))
        self->requests[self->request_count++] = request;
    else
        REFUSE(request, HTTP_SERVUNAVAIL, "unavailable",
               "cannot start a thread to read the history");
}

void jobs_reader_stop(jobs_reader *self)
{
    while (self->request_count)
        REFUSE(self->requests[--self->request_count], HTTP_SERVUNAVAIL, "unavailable",
               "the server is stopping");
}
