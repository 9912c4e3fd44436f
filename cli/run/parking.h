/* The warden's state, and the steps of parking and waking. warden.c decides when to take them. */
#ifndef VRL_CLI_RUN_PARKING_H
#define VRL_CLI_RUN_PARKING_H

#include "run/meter.h"
#include "run/ticket.h"
#include "run/warden.h"
#include "run/wards.h"

struct warden {
    vrl_ledger *ledger; /* its lock guards the lease */
    holding *lease;
    vrl_lease_id id;
    uint64_t idle_ns;
    bool is_unified;
    meter meter;

    vrl_ledger *own_ledger; /* for looks and tickets, which take no lock */
    wards wards;
    ticket ticket;
    gauge gauge;
    bool has_thread;
    pthread_t thread;

    bool is_parked; /* its promise is given up */
    bool is_by_hand;
    bool must_wake;           /* even if no call waits */
    uint64_t place_ns;        /* the arrival that its ticket gets, or 0 */
    uint64_t moving_since_ns; /* the start of the latest park, or of the copying back */
    uint64_t retry_ns;        /* of a wake that failed */
    bool has_told_failed_wake;
    uint64_t crowded_since_ns; /* since when only outside use has made its room needed, or 0 */
    vrl_hindrance hindrance;
    uint64_t hindered_ns;
};

/* Moves the memory out and gives up the promise. With `must_be_idle`, new work calls it off. After
 * a hindrance, whose cause is in the error message, the job is whole and is to be opened again. */
vrl_hindrance parking_park(warden *self, bool must_be_idle);

vrl_status parking_queue(warden *self);
/* With a ticket that has been granted: turns it into the job's own promise. */
vrl_status parking_redeem(warden *self);

/* Puts the warden's state and the processes' figures in the record. */
void parking_publish(warden *self, bool has_shrunk);

uint64_t parking_idle_since_ns(const warden *self);

/* Such as "12 GiB is in host RAM; 2 GiB of managed memory stays on the card". */
void parking_describe(const warden *self, char out[PARLEY_TEXT_BYTES]);

#endif
