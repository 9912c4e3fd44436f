#include "ledger/gauge.h"

#include "base/error.h"
#include "base/file.h"
#include "ledger/alarm.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/timerfd.h>

/* Looks that nothing prompted, for what has no event: outside use, an expiry, a target's rise. */
#define POLL_NS (250 * MILLISECOND)
#define UNWATCHED_POLL_NS (50 * MILLISECOND)
/* A dying holder's file is closed a moment before its lock goes. */
#define AFTER_CLOSING_NS (5 * MILLISECOND)

static void set_timer(const gauge *self, uint64_t ns)
{
    timerfd_settime(self->timer_fd, 0, &(struct itimerspec){.it_value = clock_timespec(ns)}, NULL);
}

static bool add_source(const gauge *self, int fd)
{
    return epoll_ctl(self->poll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ==
           0;
}

vrl_status gauge_open(gauge *self)
{
    if (self->poll_fd >= 0)
        return VRL_OK;
    self->poll_fd = private_adopt(epoll_create1(EPOLL_CLOEXEC));
    if (self->poll_fd >= 0)
        self->timer_fd = private_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (self->timer_fd < 0 || !add_source(self, self->timer_fd)) {
        gauge_close(self);
        return FAIL_ERRNO("cannot make a descriptor for the lease's target");
    }
    self->watch_fd = private_adopt(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    if (self->watch_fd >= 0 && !add_source(self, self->watch_fd))
        private_close(&self->watch_fd);
    set_timer(self, 1);
    return VRL_OK;
}

void gauge_close(gauge *self)
{
    private_close(&self->poll_fd);
    private_close(&self->watch_fd);
    private_close(&self->timer_fd);
}

bool gauge_is_due(const gauge *self)
{
    return !self->looks || poll(&(struct pollfd){.fd = self->poll_fd, .events = POLLIN}, 1, 0) != 0;
}

void gauge_rewind(gauge *self, const char *folder)
{
    /* Adding it again changes nothing, unless the folder has been replaced. */
    bool is_watched =
        inotify_add_watch(self->watch_fd, folder, ALARM_EVENTS | IN_MOVED_TO | IN_CREATE) >= 0;
    alarm_event event = alarm_read_events(self->watch_fd);
    set_timer(self, event == ALARM_CLOSING ? AFTER_CLOSING_NS
                    : is_watched           ? POLL_NS
                                           : UNWATCHED_POLL_NS);
}
