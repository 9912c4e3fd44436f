#include "ipc/server.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/thread.h"

#include <poll.h>
#include <stdlib.h>

/* Longer than a child takes to start Python and CUDA. */
#define WARN_AFTER_MS 30000
#define RETRY_NS (10 * MILLISECOND)

typedef struct server {
    ipc_handlers handlers;
    ARRAY(struct pollfd) sockets; /* the listening one comes first */
} server;

/* False once the connection has ended. */
static bool answer_one(const server *self, int fd)
{
    ipc_request request;
    if (!private_is_open(fd))
        return false;
    if (!ipc_receive(fd, &request, sizeof request, NULL))
        return errno != EPIPE && errno != EPROTO;
    ipc_reply reply = {.serial = request.serial};
    ipc_descriptors fds = {0};
    self->handlers.answer(fd, &request, &reply, &fds);
    /* If this fails the connection must stay, since its importer may have other loans mapped. */
    (void)ipc_send(fd, &reply, sizeof reply, &fds);
    ipc_descriptors_close(&fds);
    return true;
}

static void accept_one(server *self)
{
    struct pollfd *listening = &self->sockets.items[0];
    if (!private_is_open(listening->fd)) { /* the program has closed it */
        listening->fd = -1;
        return;
    }
    int fd = ipc_accept(listening->fd);
    if (fd < 0 && file_error_is_transient(errno))
        clock_sleep(RETRY_NS);
    if (fd >= 0 && !ARRAY_PUSH(&self->sockets, (struct pollfd){.fd = fd, .events = POLLIN}))
        private_close(&fd);
}

static void *serve(void *argument)
{
    server *self = argument;
    if (self->handlers.warn && poll(self->sockets.items, 1, WARN_AFTER_MS) == 0)
        self->handlers.warn();
    for (;;) {
        if (poll(self->sockets.items, self->sockets.count, -1) < 0) {
            clock_sleep(RETRY_NS);
            continue;
        }
        for (size_t i = self->sockets.count; i-- > 1;) {
            struct pollfd *each = &self->sockets.items[i];
            if (!each->revents || answer_one(self, each->fd))
                continue;
            self->handlers.end_connection(each->fd);
            private_close(&each->fd);
            *each = self->sockets.items[--self->sockets.count];
        }
        if (self->sockets.items[0].revents)
            accept_one(self);
    }
    return NULL;
}

static vrl_status start_thread(server *self)
{
    return thread_start_detached("vramlet-ipc", serve, self) ? VRL_OK
                                                             : FAIL_ERRNO("cannot start a thread");
}

vrl_status ipc_server_start(uint64_t name, ipc_handlers handlers)
{
    server *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    self->handlers = handlers;
    int fd = ipc_listen(name);
    vrl_status status = fd < 0 ? FAIL_ERRNO("cannot listen for other processes")
                        : ARRAY_PUSH(&self->sockets, (struct pollfd){.fd = fd, .events = POLLIN})
                            ? start_thread(self)
                            : FAIL_HOST_OOM();
    if (status != VRL_OK) {
        private_close(&fd);
        free(self->sockets.items);
        free(self);
    }
    return status;
}
