#include "control/client.h"

#include "base/arith.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* A supervisor whose socket was deleted makes it again well within this. */
#define SUPERVISOR_RETURN_NS SECOND

control_client control_client_make(const job_link *job)
{
    return (control_client){.job = job, .fd = -1, .seen_ns = clock_now_ns()};
}

bool control_client_connect(control_client *self)
{
    if (self->fd >= 0)
        return true;
    const job_link *job = self->job;
    lease_record *found = NULL;
    int folder_fd = private_open(AT_FDCWD, job->folder, O_RDONLY | O_DIRECTORY, 0);
    if (folder_fd >= 0 && job_read_record(job, &found) == VRL_OK && found)
        self->fd = control_connect(folder_fd, job->record->rank.id, (uid_t)found->uid);
    if (self->fd < 0 && (!found || errno == ECONNREFUSED || found->state == LEASE_RESIDENT))
        self->seen_ns = 0;
    self->sent = (control_message){0};
    self->report.serial = 0;
    free(found);
    private_close(&folder_fd);
    return self->fd >= 0;
}

bool control_client_is_orphaned(const control_client *self)
{
    return clock_now_ns() >= self->seen_ns + SUPERVISOR_RETURN_NS;
}

control_received control_client_receive(control_client *self, control_message *order)
{
    self->seen_ns = clock_now_ns();
    control_received received =
        private_is_open(self->fd) ? control_receive(self->fd, order) : RECEIVED_END;
    if (received == RECEIVED_END)
        private_close(&self->fd);
    return received;
}

void control_client_send_report(control_client *self)
{
    if (memcmp(&self->report, &self->sent, sizeof self->sent) != 0 && private_is_open(self->fd) &&
        control_send(self->fd, self->report))
        self->sent = self->report;
}

bool control_client_wait(const control_client *self, int wake_fd, int other_fd, int timeout_ms)
{
    struct pollfd sources[] = {{.fd = self->fd, .events = POLLIN},
                               {.fd = wake_fd, .events = POLLIN},
                               {.fd = other_fd, .events = POLLIN}};
    return poll(sources, COUNT_OF(sources), timeout_ms) != 0;
}
