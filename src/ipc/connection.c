#include "ipc/connection.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>

struct ipc_connection {
    uint64_t exporter;
    int fd;
    unsigned holds;
    uint64_t latest_serial;
    LIST_ENTRY(ipc_connection) all;
};

static LIST_HEAD(, ipc_connection) connections;

static vrl_status fail_by_errno(void)
{
    if (errno == EPIPE || errno == ECONNREFUSED || errno == EACCES)
        return FAIL(VRL_E_NOT_FOUND, "its owner has ended, is another user, or is in another "
                                     "network namespace");
    return FAIL_ERRNO("cannot reach its owner");
}

vrl_status ipc_connection_hold(const ipc_ticket *ticket, ipc_connection **out)
{
    ipc_connection *self = LIST_FIRST(&connections);
    while (self && self->exporter != ticket->exporter)
        self = LIST_NEXT(self, all);
    if (!self) {
        int fd = ipc_connect(ticket);
        if (fd < 0)
            return fail_by_errno();
        if (!(self = malloc(sizeof *self))) {
            private_close(&fd);
            return FAIL_HOST_OOM();
        }
        *self = (ipc_connection){.exporter = ticket->exporter, .fd = fd};
        LIST_INSERT_HEAD(&connections, self, all);
    }
    self->holds++;
    *out = self;
    return VRL_OK;
}

void ipc_connection_release(ipc_connection *self)
{
    if (--self->holds)
        return;
    LIST_REMOVE(self, all);
    private_close(&self->fd);
    free(self);
}

/* Replies to earlier requests, which came too late, are dropped. */
static vrl_status await_reply(const ipc_connection *self, uint64_t timeout_ns, ipc_reply *reply,
                              ipc_descriptors *fds)
{
    for (uint64_t deadline_ns = clock_now_ns() + timeout_ns;; ipc_descriptors_close(fds)) {
        struct timespec left = clock_timespec(sub_or_zero(deadline_ns, clock_now_ns()));
        if (ppoll(&(struct pollfd){.fd = self->fd, .events = POLLIN}, 1, &left, NULL) == 0)
            return FAIL(VRL_E_TIMEOUT, "its owner did not answer in %s", DURATION_TEXT(timeout_ns));
        bool has_reply = ipc_receive(self->fd, reply, sizeof *reply, fds);
        if (has_reply && reply->serial == self->latest_serial)
            return VRL_OK;
        if (!has_reply && errno != EAGAIN)
            return fail_by_errno();
    }
}

vrl_status ipc_connection_ask(ipc_connection *self, ipc_request request, uint64_t timeout_ns,
                              ipc_reply *reply, ipc_descriptors *fds)
{
    request.serial = ++self->latest_serial;
    if (!private_is_open(self->fd))
        return FAIL(VRL_E_NOT_FOUND, "the program has closed the connection to its owner");
    if (!ipc_send(self->fd, &request, sizeof request, NULL))
        return fail_by_errno();
    vrl_status status = await_reply(self, timeout_ns, reply, fds);
    if (status != VRL_OK || reply->status == VRL_OK)
        return status;
    ipc_descriptors_close(fds);
    return FAIL((vrl_status)reply->status, "%.*s", (int)sizeof reply->cause, reply->cause);
}

bool ipc_connection_has_ended(const ipc_connection *self)
{
    return poll(&(struct pollfd){.fd = self->fd}, 1, 0) > 0;
}

bool ipc_connections_have_ended_one(void)
{
    const ipc_connection *each = LIST_FIRST(&connections);
    while (each && !ipc_connection_has_ended(each))
        each = LIST_NEXT(each, all);
    return each;
}

void ipc_connections_reset_in_child(void)
{
    LIST_INIT(&connections);
}
