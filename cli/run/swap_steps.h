/* The swap controller's state, and the steps of parking and waking. swap_controller.c decides when
 * to take them. */
#ifndef VRL_CLI_RUN_SWAP_STEPS_H
#define VRL_CLI_RUN_SWAP_STEPS_H

#include "run/cache_drops.h"
#include "run/clients.h"
#include "run/hold_up.h"
#include "run/meter.h"
#include "run/swap_controller.h"
#include "run/turn_keeper.h"

/* A card's outside use, as far as it has lasted. */
typedef struct lasting_use {
    uint64_t bytes;
    uint64_t differs_ns;   /* since when the readings have been otherwise, or 0 */
    uint64_t lowest_bytes; /* of those readings */
} lasting_use;

struct swap_controller {
    vrl_ledger *ledger; /* its lock guards the lease */
    lease_file *lease;
    lease_rank rank;
    uint64_t idle_ns;
    meter meter;
    client_list clients;
    folder_watch watch;
    pthread_t thread;
    bool has_thread;
    bool is_unified;
    bool takes_turns;
    turn_keeper turns;
    hold_up hold_up;
    cache_drops drops;
    holder_plan planned; /* of the latest look */

    lease_state state;
    bool is_waking;           /* it has its charge again, and the memory is on its way back */
    bool has_woken;           /* that has just ended, and the record does not say so yet */
    bool was_out;             /* some of it was on the host when the latest wake was chosen */
    bool is_moving;           /* it has no promise, and its memory is on its way out or back */
    uint64_t moving_since_ns; /* the start of the latest park, or of the copying back */

    bool must_wake; /* even if no call waits */
    bool has_told_failed_wake;
    promise_request wake;
    uint64_t place_ns; /* the arrival that its request gets, or 0 for the end of the queue */
    uint64_t retry_ns; /* of a wake that failed */
    uint64_t failing_since_ns; /* since when the memory has failed to come back, or 0 */

    lasting_use outside[MAX_CARDS];
    bool must_look; /* at the plan, though the folder may not have changed */
    uint64_t fill_retry_ns;
    vrl_hindrance hindrance;
    uint64_t hindered_ns;
    uint64_t settled_ns; /* when it was last open, or parked */

    /* The latest measurement of each card's fixed part, and since when it has been the same. */
    uint64_t fixed_bytes[MAX_CARDS];
    uint64_t fixed_since_ns[MAX_CARDS];
};

/* Pauses the job, gives up the promise, and moves memory out until its use of each card is within
 * the target; with NULL, all of it. With `must_be_idle`, new work calls it off. After a hindrance,
 * whose cause is in the error message, a job that is still resident is to be opened again. */
vrl_hindrance parking_park(swap_controller *self, const uint64_t *target_bytes, bool must_be_idle);

/* For a chosen wake: has the processes take the room as it comes free. It does not wait. */
void parking_fill(swap_controller *self);
/* Ends a move once all processes have answered. */
void parking_note_answers(swap_controller *self);

bool parking_has_remainder(const swap_controller *self);
bool parking_wants_to_wake(const swap_controller *self);

/* One look for the room to wake in. On VRL_OK the job is resident, or in the queue. */
vrl_status parking_ask_to_wake(swap_controller *self);

/* Puts the controller's state and the processes' figures in the record. */
void parking_publish(swap_controller *self, bool has_shrunk);

uint64_t parking_idle_since_ns(const swap_controller *self);

/* Such as "12 GiB is in host RAM; 2 GiB cannot move, since it is managed". */
void parking_describe(const swap_controller *self, char out[CONTROL_TEXT_BYTES]);

#endif
