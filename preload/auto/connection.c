#include "connection.h"

#include "group.h"
#include "start_supervisor.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "control/protocol.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* A busy driver can take many seconds to list its cards. */
#define ANSWER_NS MINUTE
#define MOST_STARTS 2

typedef struct attempt {
    struct sockaddr_un address;
    const char *uuid;
    uint64_t deadline_ns;
    unsigned starts;
} attempt;

/* Of the processes that race, one gets the name. */
static vrl_status start_if_first(attempt *self)
{
    int fd = control_open_socket();
    vrl_status status = VRL_OK;
    if (fd < 0 || bind(fd, (struct sockaddr *)&self->address, sizeof self->address) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        status = errno == EADDRINUSE ? VRL_OK : FAIL_ERRNO("cannot make the job's socket");
    else if (self->starts++ == MOST_STARTS)
        status = FAIL(VRL_E_SYSTEM, "its supervisor ended without an answer");
    else
        status = start_supervisor(fd, self->uuid);
    private_close(&fd);
    return status;
}

/* VRL_E_BUSY: the supervisor is not there yet, or its job has just ended. */
static vrl_status ask(const attempt *self, int fd, char out[ATTACH_PACKET_BYTES])
{
    if (connect(fd, (const struct sockaddr *)&self->address, sizeof self->address) != 0)
        return errno == ECONNREFUSED || errno == EAGAIN ? VRL_E_BUSY
                                                        : FAIL_ERRNO("cannot reach its supervisor");
    if (!control_is_peer(fd, geteuid()))
        return FAIL(VRL_E_PERMISSION, "another user has taken the name of its socket");
    ssize_t length;
    while ((length = recv(fd, out, ATTACH_PACKET_BYTES - 1, 0)) < 0 && errno == EAGAIN &&
           clock_now_ns() < self->deadline_ns)
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SECOND / MILLISECOND);
    if (length <= 0)
        return VRL_E_BUSY;
    out[length] = '\0';
    char kind = *out;
    memmove(out, out + 1, (size_t)length);
    return kind == ATTACH_JOB ? VRL_OK : FAIL(VRL_E_SYSTEM, "%.900s", out);
}

vrl_status connection_open(const char *uuid, int *out_fd, char out_job[ATTACH_PACKET_BYTES])
{
    attempt self = {
        .address.sun_family = AF_UNIX, .uuid = uuid, .deadline_ns = clock_now_ns() + ANSWER_NS};
    uint64_t key;
    vrl_status status = group_find_key(&key);
    if (status != VRL_OK)
        return status;
    snprintf(self.address.sun_path + 1, sizeof self.address.sun_path - 1,
             ATTACH_SOCKET_PREFIX "%016" PRIx64, key);
    for (; clock_now_ns() < self.deadline_ns; clock_sleep_up_to(10 * MILLISECOND)) {
        status = start_if_first(&self);
        if (status != VRL_OK)
            return status;
        *out_fd = control_open_socket();
        status = *out_fd < 0 ? FAIL_ERRNO("cannot make a socket") : ask(&self, *out_fd, out_job);
        if (status != VRL_OK)
            private_close(out_fd);
        if (status != VRL_E_BUSY)
            return status;
    }
    return FAIL(VRL_E_TIMEOUT, "its supervisor has not answered for a minute");
}
