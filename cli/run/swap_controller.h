/* The thread of `vramlet run` that parks and wakes its job. Whoever else uses the lease meanwhile
 * must hold the ledger's lock. */
#ifndef VRL_CLI_RUN_SWAP_CONTROLLER_H
#define VRL_CLI_RUN_SWAP_CONTROLLER_H

#include "ledger/internal.h"

typedef struct swap_controller swap_controller;

typedef struct swap_options {
    uint64_t idle_ns;    /* 0 if idleness never parks it */
    uint64_t timeout_ns; /* for each wait of a job with no size for memory */
} swap_options;

/* Why a job that is held up must be ended. */
typedef enum swap_verdict {
    VERDICT_NONE,
    VERDICT_TIMED_OUT,
    VERDICT_INTERRUPTED
} swap_verdict;

/* Before the job starts. Close it also after a failure. */
vrl_status swap_controller_open(vrl_ledger *ledger, lease_file *lease, const device_list *devices,
                                swap_options options, swap_controller **out);

/* Every signal must be blocked. */
vrl_status swap_controller_start(swap_controller *self);

/* The rest ignore NULL. */

/* The job has been asked to end. Its program may need the card to act on that. */
void swap_controller_note_signal(swap_controller *self, bool is_interrupt);
swap_verdict swap_controller_verdict(const swap_controller *self);

/* Returns how long the job was held up in all. Processes that are left parked then wake themselves
 * when they need to. */
uint64_t swap_controller_close(swap_controller *self);

#endif
