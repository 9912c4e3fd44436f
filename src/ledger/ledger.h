/* The ledger's handle. The public calls give it one card; the command may give it several. */
#ifndef VRL_LEDGER_LEDGER_H
#define VRL_LEDGER_LEDGER_H

#include "ledger/holding.h"
#include "ledger/job.h"
#include "ledger/profile.h"
#include "ledger/settings.h"

#include <pthread.h>

struct vrl_ledger {
    char *folder;
    settings settings;
    uint64_t lease_ns;
    unsigned count;
    claim_card cards[MAX_CARDS];    /* what each claim on them starts from */
    vrl_device *drivers[MAX_CARDS]; /* NULL where nothing but leases is known of a card */
    vrl_device *owned_device;
    bool has_no_device; /* it was opened by UUID */
    profile profile;

    /* Take it with ledger_lock(). It guards the rest, and is never held while waiting for room. */
    pthread_mutex_t mutex;
    _Atomic unsigned fork_generation;
    ARRAY(holding) leases;
    int marks_fd;
    int spare_watch_fd; /* kept between waits, because closing inotify takes milliseconds */
};

/* `devices` must outlive the ledger. */
vrl_status ledger_open_devices(vrl_device *const *devices, size_t count,
                               const vrl_ledger_options *options, vrl_ledger **out);

/* For cards known from a record: it loads no driver and reads no settings. */
vrl_status ledger_open_cards(const char *folder, const claim_card *cards, unsigned count,
                             vrl_ledger **out);

/* Another handle, for the cards that a lease of `whole` has, in that lease's order. */
vrl_status ledger_open_part(const vrl_ledger *whole, const claim *own, vrl_ledger **out);

/* If the job holds that one of the cards, its lease takes the card's place. */
void ledger_enter_job(vrl_ledger *self, unsigned index, const job_link *job);

void ledger_lock(vrl_ledger *self);
void ledger_unlock(vrl_ledger *self);

/* With the ledger locked: makes the folder's marks say what `own` is promised. */
void ledger_mark(vrl_ledger *self, int folder_fd, const claim *own);
void ledger_unmark(vrl_ledger *self, const claim *own);

#endif
