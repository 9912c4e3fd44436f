/* Inside a copier. */
#ifndef VRL_TRANSFER_COPIER_H
#define VRL_TRANSFER_COPIER_H

#include "transfer/ferry.h"

#include <pthread.h>
#include <stdatomic.h>

#define MOST_FERRIES 4

typedef struct started_batch {
    vrl_ticket ticket;
    fence *done;
    ferry *ferry; /* or NULL */
} started_batch;

struct vrl_copier {
    unsigned fork_generation;
    vrl_device *device;
    crew *workers; /* or NULL */
    atomic_bool cannot_stage;
    _Atomic uint64_t direct_bytes;
    _Atomic uint64_t staged_bytes;
    _Atomic uint64_t plain_bytes;

    pthread_mutex_t choosing; /* guards all of this but the workers' reading */
    ferry *_Atomic ferries[MOST_FERRIES];
    struct {
        vrl_stream stream; /* of the latest batch */
        unsigned senders;
    } berths[MOST_FERRIES];
    unsigned turn;

    pthread_mutex_t booking;
    vrl_ticket latest_ticket;
    ARRAY(started_batch) started; /* by ticket; those that are missing are done */
    size_t sweep_at_count;
};

/* VRL_E_UNSUPPORTED in a forked child. */
vrl_status copier_check(const vrl_copier *self);

/* As ferry_send(), on the ferry that is least in the way of other streams.
 * VRL_E_UNSUPPORTED: nothing was copied, since it cannot stage. */
vrl_status copier_stage(vrl_copier *self, vrl_direction direction, const vrl_copy *copies,
                        size_t count, vrl_stream stream, started_batch *out);

/* Gives the batch its ticket, and takes a hold on its fence. */
vrl_status copier_book(vrl_copier *self, started_batch *batch);

/* It helps the workers meanwhile. */
vrl_status copier_wait(vrl_copier *self, const started_batch *batch, uint64_t timeout_ns);

#endif
