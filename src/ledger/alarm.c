#include "ledger/alarm.h"

#include "base/arith.h"
#include "base/file.h"
#include "ledger/keep.h"
#include "ledger/record.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <sys/inotify.h>
#include <unistd.h>

waiter_alarm alarm_make(vrl_ledger *ledger)
{
    return (waiter_alarm){.ledger = ledger, .watch_fd = -1, .watch = -1, .leader_fd = -1};
}

static void stop_watching(waiter_alarm *self)
{
    if (self->watch >= 0)
        inotify_rm_watch(self->watch_fd, self->watch);
    self->watch = -1;
}

void alarm_free(waiter_alarm *self)
{
    private_close(&self->leader_fd);
    if (self->watch_fd < 0)
        return;
    stop_watching(self);
    ledger_lock(self->ledger);
    if (self->ledger->spare_watch_fd < 0) {
        self->ledger->spare_watch_fd = self->watch_fd;
        self->watch_fd = -1;
    }
    ledger_unlock(self->ledger);
    private_close(&self->watch_fd);
}

alarm_state alarm_watch_folder(waiter_alarm *self)
{
    private_close(&self->leader_fd);
    if (self->watch_fd < 0) {
        ledger_lock(self->ledger);
        self->watch_fd = self->ledger->spare_watch_fd;
        self->ledger->spare_watch_fd = -1;
        ledger_unlock(self->ledger);
    }
    if (self->watch_fd < 0)
        self->watch_fd = private_adopt(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    /* Adding it again changes nothing, unless the folder has been replaced. */
    int watch = inotify_add_watch(self->watch_fd, self->ledger->folder, ALARM_EVENTS);
    if (watch == self->watch)
        return watch < 0 ? ALARM_BROKEN : ALARM_SET;
    stop_watching(self);
    self->watch = watch;
    return watch < 0 ? ALARM_BROKEN : ALARM_JUST_SET;
}

/* A pipe that had no writer when it was opened never reports a hang-up. */
static bool is_live_bell(int fd)
{
    struct stat about;
    char byte;
    return fstat(fd, &about) == 0 && S_ISFIFO(about.st_mode) && read(fd, &byte, 1) != 0;
}

alarm_state alarm_follow(waiter_alarm *self, int folder_fd, vrl_lease_id leader_id)
{
    stop_watching(self);
    if (self->leader_fd >= 0 && self->leader_id == leader_id)
        return ALARM_SET;
    private_close(&self->leader_fd);
    self->leader_id = leader_id;
    self->leader_fd =
        private_open(folder_fd, RECORD_BELL_NAME(leader_id), O_RDONLY | O_NONBLOCK | O_NOFOLLOW, 0);
    if (self->leader_fd >= 0 && !is_live_bell(self->leader_fd))
        private_close(&self->leader_fd);
    return self->leader_fd >= 0 ? ALARM_SET : ALARM_BROKEN;
}

alarm_event alarm_read_events(int watch_fd)
{
    alignas(struct inotify_event) char events[4096];
    alarm_event strongest = ALARM_QUIET;
    /* Bounded, so that a busy folder cannot keep us here. */
    for (int round = 0; round < 64; round++) {
        ssize_t length = read(watch_fd, events, sizeof events);
        if (length <= 0)
            break;
        for (ssize_t at = 0; at < length;) {
            const struct inotify_event *event = (const struct inotify_event *)(void *)(events + at);
            at += (ssize_t)(sizeof *event + event->len);
            if (event->len > 0 && !record_name_starts(event->name, RECORD_HOLDER_PREFIX) &&
                !record_name_starts(event->name, RECORD_WAITER_PREFIX) &&
                !record_name_starts(event->name, KEEP_PREFIX))
                continue;
            if (event->mask & IN_CLOSE_WRITE)
                strongest = ALARM_CLOSING;
            else if (strongest == ALARM_QUIET)
                strongest = ALARM_CHANGE;
        }
    }
    return strongest;
}

alarm_event alarm_sleep(waiter_alarm *self, int own_bell_fd, uint64_t ns)
{
    struct pollfd sources[] = {
        {.fd = self->watch >= 0 ? self->watch_fd : -1, .events = POLLIN},
        {.fd = self->leader_fd}, /* a hang-up is reported unasked */
        {.fd = own_bell_fd, .events = POLLIN},
    };
    struct timespec timeout = clock_timespec(ns);
    if (ppoll(sources, COUNT_OF(sources), &timeout, NULL) < 0)
        return ALARM_SIGNAL;
    if (sources[2].revents) {
        char ignored[256];
        return read(own_bell_fd, ignored, sizeof ignored) > 0 ? ALARM_CHANGE : ALARM_SIGNAL;
    }
    if (sources[1].revents) {
        private_close(&self->leader_fd);
        return ALARM_CHANGE;
    }
    return sources[0].revents ? alarm_read_events(self->watch_fd) : ALARM_QUIET;
}

void alarm_ring(int folder_fd, const claim_name *own)
{
    int fd = openat(folder_fd, RECORD_NAME(own), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd >= 0)
        close(fd);
}

bool alarm_ring_bell(int folder_fd, vrl_lease_id id)
{
    struct stat about;
    int fd = openat(folder_fd, RECORD_BELL_NAME(id),
                    O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return true;
    bool is_stuck = fstat(fd, &about) == 0 && S_ISFIFO(about.st_mode) && write(fd, "", 1) != 1;
    close(fd);
    return !is_stuck;
}
