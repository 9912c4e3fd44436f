#include "history/job_pipe.h"

#include "base/arith.h"
#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIPE_PATH(folder, id, kind)                                                                \
    STATE_PATH((folder), "live/%" PRIu64 "%s", (id), (kind) == PIPE_OF_QUEUE ? ".queue" : "")

int job_pipe_create(const state_folder *folder, vrl_lease_id id, pipe_kind kind)
{
    const char *path = PIPE_PATH(folder, id, kind);
    int fd = mkfifo(path, 0600) == 0 ? open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    /* We were started with a standard stream closed, and those get replaced. */
    int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return higher;
}

int job_pipe_watch(const state_folder *folder, vrl_lease_id id, pipe_kind kind)
{
    return open(PIPE_PATH(folder, id, kind), O_WRONLY | O_NONBLOCK | O_CLOEXEC);
}

bool job_pipe_was_closed(void)
{
    return errno == ENXIO || errno == ENOENT;
}

bool job_await_end(const state_folder *folder, vrl_lease_id id, uint64_t timeout_ns)
{
    struct pollfd watch = {.fd = job_pipe_watch(folder, id, PIPE_OF_LIFE)};
    if (watch.fd < 0)
        return job_pipe_was_closed();
    struct timespec timeout = clock_timespec(min_u64(timeout_ns, MAX_DURATION_NS));
    bool has_ended = TEMP_FAILURE_RETRY(ppoll(&watch, 1, &timeout, NULL)) > 0;
    close(watch.fd);
    return has_ended;
}

bool job_is_alive(const state_folder *folder, vrl_lease_id id)
{
    return !job_await_end(folder, id, 0);
}

void job_pipe_close(const state_folder *folder, vrl_lease_id id, pipe_kind kind, int *fd)
{
    unlink(PIPE_PATH(folder, id, kind));
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* It is opened for reading too, so that a job which has just ended causes no SIGPIPE. */
void job_pipe_send(const state_folder *folder, vrl_lease_id id, job_order order)
{
    int fd = open(PIPE_PATH(folder, id, PIPE_OF_LIFE), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    /* Only that of a running job can be full, and such a job takes its orders from its record. */
    TEMP_FAILURE_RETRY(write(fd, &order, sizeof order));
    close(fd);
}

bool job_pipe_receive(int fd, job_order *out)
{
    return read(fd, out, sizeof *out) == (ssize_t)sizeof *out;
}
