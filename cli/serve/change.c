/* POST /v1/vram: sets keep-free at once, and answers when the holders have given way. */
#include "cli.h"
#include "json.h"
#include "serve/change_body.h"
#include "serve/reply.h"
#include "serve/server.h"
#include "shrink.h"

#include "base/arith.h"
#include "ledger/internal.h"

#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WAITING_CHANGES 16

typedef struct change {
    server *server;
    struct change *next;
    struct evhttp_request *request; /* evhttp keeps it for us, also when the client has left */
    change_body asked;
    vrl_device *device;
    vrl_ledger *ledger;
    shrink progress;
    struct event *timer;
} change;

static void change_free(change *self)
{
    change **link = &self->server->changes;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    if (self->timer)
        event_free(self->timer);
    shrink_free(&self->progress);
    vrl_ledger_close(self->ledger);
    vrl_device_close(self->device);
    free(self);
}

static json_t *list_unanswered(const shrink *progress)
{
    json_t *list = json_array();
    for (size_t i = 0; i < vrl_listing_count(progress->leases); i++) {
        const vrl_reservation *each = vrl_listing_at(progress->leases, i);
        if (shrink_waits_for(each))
            json_array_append_new(list,
                                  json_pack("{sI so so so so}", "id", (json_int_t)each->id, "task",
                                            json_text(each->task), "user", json_text(each->user),
                                            "held_bytes", json_bytes(shrink_size_of(each)),
                                            "target_bytes", json_bytes(each->target_bytes)));
    }
    return list;
}

static void answer(const change *self)
{
    const shrink *progress = &self->progress;
    uint64_t bytes = self->asked.bytes;
    char keep_free_user[USER_NAME_BYTES];
    user_name(progress->usage.keep_free_uid, keep_free_user);
    /* clang-format off */
    reply_json(self->request, progress->unanswered && bytes ? HTTP_ACCEPTED : HTTP_OK,
        json_pack("{so so so so so sf so so so}",
            "gpu", json_text(vrl_device_uuid(self->device)),
            "reserve_mib", bytes ? json_bytes(bytes / MIB) : json_null(),
            "keep_free_bytes", json_bytes(progress->usage.keep_free_bytes),
            "keep_free_user", json_text(progress->usage.keep_free_bytes ? keep_free_user : NULL),
            "freed_bytes", json_bytes(progress->freed_bytes),
            "took_ms", (double)progress->took_ns / (double)MILLISECOND,
            "free_bytes", json_bytes(progress->usage.free_bytes),
            "missing_bytes", json_bytes(progress->missing_bytes),
            "unanswered", list_unanswered(progress)));
    /* clang-format on */
}

static void poll_holders(change *self, uint64_t timeout_ns)
{
    uint64_t pause_ns;
    vrl_status status = shrink_look(&self->progress, timeout_ns, &pause_ns);
    struct timeval pause = {.tv_usec = (suseconds_t)(pause_ns / MICROSECOND)};
    if (pause_ns && evtimer_add(self->timer, &pause) == 0)
        return;
    snapshot_drop(&self->server->snapshot);
    if (status == VRL_OK)
        answer(self);
    else
        REFUSE(self->request, HTTP_SERVUNAVAIL, "unavailable", "the setting was made, but then: %s",
               vrl_error_message());
    change_free(self);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    change *self = context;
    poll_holders(self, self->asked.timeout_ns);
}

/* Any size is a valid host device, so accept only the devices that are shown, to catch typos. */
static vrl_status open_shown_device(const json_t *report, const char *gpu, vrl_device **out)
{
    const json_t *devices = json_object_get(report, "devices");
    const json_t *fault = json_array_get(json_object_get(report, "faults"), 0);
    /* With a faulty card, the first device that is shown may not be the usual default. */
    if (fault && !*gpu)
        return FAIL(VRL_E_DRIVER, "%s; name a device in \"gpu\"", text_of(fault, "message"));
    if (json_array_size(devices) == 0)
        return FAIL(VRL_E_NO_DEVICE, "this server shows no device; see vramlet serve --gpu");
    vrl_status status =
        vrl_device_open(*gpu ? gpu : text_of(json_array_get(devices, 0), "uuid"), out);
    for (size_t i = 0; i < json_array_size(devices) && status == VRL_OK; i++)
        if (strcmp(text_of(json_array_get(devices, i), "uuid"), vrl_device_uuid(*out)) == 0)
            return VRL_OK;
    return status != VRL_OK
               ? status
               : FAIL(VRL_E_NO_DEVICE, "%s is not a device of this server", vrl_device_uuid(*out));
}

/* If either of the next two returns false, the request has been refused and nothing has changed. */
static bool read_body(change *self)
{
    json_t *body = request_json(self->request, CHANGE_JSON_FLAGS);
    if (!body)
        return false;
    vrl_status status = change_body_read(body, &self->asked);
    json_decref(body);
    if (status != VRL_OK)
        reply_error(self->request, HTTP_BADREQUEST, "bad_request");
    return status == VRL_OK;
}

static bool apply_change(change *self)
{
    snapshot *latest = &self->server->snapshot;
    snapshot_drop(latest);
    vrl_status status = snapshot_refresh(latest);
    if (status == VRL_OK) {
        status = open_shown_device(latest->report, self->asked.gpu, &self->device);
        if (status == VRL_E_NO_DEVICE || status == VRL_E_INVALID) {
            reply_error(self->request, HTTP_NOTFOUND, "unknown_gpu");
            return false;
        }
    }
    if (status == VRL_OK)
        status = open_whole_card(self->device, &self->ledger);
    if (status == VRL_OK)
        status =
            shrink_begin(&self->progress, self->ledger, self->asked.bytes, self->asked.duration_ns);
    snapshot_drop(latest);
    if (status == VRL_E_INVALID && self->ledger)
        reply_error(self->request, HTTP_UNPROCESSABLE, "impossible_size");
    else if (status != VRL_OK)
        reply_error(self->request, HTTP_SERVUNAVAIL, "unavailable");
    return status == VRL_OK;
}

/* A change that does not wait is exempt from the limit, so the default can always be restored. */
static bool has_room(const change *self)
{
    size_t waiting = 0;
    for (const change *each = self->next; each; each = each->next)
        waiting++;
    if (waiting < MAX_WAITING_CHANGES || !self->asked.timeout_ns)
        return true;
    REFUSE(self->request, HTTP_TOO_MANY, "busy", "%d changes are waiting for holders already",
           MAX_WAITING_CHANGES);
    return false;
}

void change_begin(server *self, struct evhttp_request *request)
{
    change *made = calloc(1, sizeof *made);
    struct event *timer = made ? evtimer_new(self->events, on_timer, made) : NULL;
    if (!timer) {
        free(made);
        reply_json(request, HTTP_INTERNAL, NULL);
        return;
    }
    *made = (change){.server = self, .next = self->changes, .request = request, .timer = timer};
    self->changes = made;
    if (!read_body(made) || !has_room(made) || !apply_change(made)) {
        change_free(made);
        return;
    }
    connections_renew(&self->connections, request, made->asked.timeout_ns);
    poll_holders(made, made->asked.timeout_ns);
}

void changes_finish(server *self)
{
    for (change *each = self->changes, *next; each; each = next) {
        next = each->next;
        poll_holders(each, 0);
    }
}
