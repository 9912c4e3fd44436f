/* What wakes a waiter: a change in the folder, or the waiter ahead leaving the queue. */
#ifndef VRL_LEDGER_ALARM_H
#define VRL_LEDGER_ALARM_H

#include "ledger/ledger.h"

/* No writes, or every heartbeat would wake every watcher. */
#define ALARM_EVENTS (IN_DELETE | IN_MOVED_FROM | IN_CLOSE_WRITE | IN_EXCL_UNLINK | IN_ONLYDIR)

typedef struct waiter_alarm {
    vrl_ledger *ledger;
    int watch_fd;
    int watch; /* -1 while the folder is not watched */
    int leader_fd;
    vrl_lease_id leader_id;
} waiter_alarm;

typedef enum alarm_state {
    ALARM_SET,      /* as it was before the latest look, so nothing has been missed */
    ALARM_JUST_SET, /* look again: it would not tell of what came just before */
    ALARM_BROKEN    /* poll */
} alarm_state;

typedef enum alarm_event {
    ALARM_QUIET,
    ALARM_SIGNAL,
    ALARM_CHANGE,
    /* A file was closed, perhaps by a dying holder. The kernel says so before it drops the lock. */
    ALARM_CLOSING
} alarm_event;

waiter_alarm alarm_make(vrl_ledger *ledger);
void alarm_free(waiter_alarm *self);

alarm_state alarm_watch_folder(waiter_alarm *self);
alarm_state alarm_follow(waiter_alarm *self, int folder_fd, vrl_lease_id leader_id);

/* `own_bell_fd`, or -1, is how `vramlet cancel` wakes us. */
alarm_event alarm_sleep(waiter_alarm *self, int own_bell_fd, uint64_t ns);

/* Empties an inotify descriptor, and returns the strongest event that is about a claim. */
alarm_event alarm_read_events(int watch_fd);

/* Wakes the watchers after a change that removed no file. */
void alarm_ring(int folder_fd, const claim_name *own);

/* Wakes one waiter of this user's. False if its bell is there but will not ring. */
bool alarm_ring_bell(int folder_fd, vrl_lease_id id);

#endif
