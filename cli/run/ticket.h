/* A parked job's place in the queue: a second lease, for the room that the job gave up. A thread
 * waits for it, so that the warden can go on answering. */
#ifndef VRL_CLI_RUN_TICKET_H
#define VRL_CLI_RUN_TICKET_H

#include "base/error.h"
#include "ledger/explain.h"
#include "ledger/reserve.h"

#include <stdatomic.h>

/* Set the first two, and zero the rest. */
typedef struct ticket {
    vrl_ledger *ledger;
    int done_fd; /* an eventfd, written when there is news */
    bool is_out;
    pthread_t thread;
    demand asked;
    char task[VRL_MAX_TASK_BYTES + 1];
    atomic_bool is_unwanted;
    _Atomic vrl_lease_id waiter_id; /* once it has to wait; `first_reason` is set by then */
    char first_reason[EXPLANATION_BYTES];
    atomic_bool is_done; /* the rest is set by then */
    vrl_status status;
    vrl_lease_id lease;
    char cause[ERROR_MESSAGE_BYTES];
} ticket;

/* `arrival_ns` is its place among equals, or 0 for the last. */
vrl_status ticket_draw(ticket *self, const claim *parked, uint64_t arrival_ns);

/* Leaves the queue, or gives up the room that it has won. It does nothing unless it is out. */
void ticket_return(ticket *self);

#endif
