/* Threads that touch new host copies ahead of the swapping thread, since one alone faults in pages
 * at a tenth of the link's rate. */
#ifndef VRL_SWAP_PREFAULT_H
#define VRL_SWAP_PREFAULT_H

#include "swap/piece.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_PREFAULT_THREADS 8

typedef enum prefault_state {
    PREFAULT_PENDING,
    PREFAULT_DONE,
    PREFAULT_REFUSED /* another program has taken the room since it was claimed */
} prefault_state;

typedef struct prefault_task {
    piece *piece;
    _Atomic prefault_state state;
} prefault_task;

/* Zero it. */
typedef struct prefault {
    ARRAY(prefault_task) tasks;
    atomic_size_t started_count;
    size_t awaited_count;
    pthread_t threads[MAX_PREFAULT_THREADS];
    unsigned thread_count;
} prefault;

/* Maps RAM for the piece. All are added before the start: mapping waits for every fault that is
 * under way, and would put the threads in single file. */
vrl_status prefault_add(prefault *self, piece *added, int node);
void prefault_start(prefault *self);

/* Call it for the pieces in the order in which they were added; it ignores others. Afterwards the
 * piece's RAM is touched, or it has none. */
void prefault_wait(prefault *self, piece *awaited);

/* Frees the RAM of those that were not waited for. */
void prefault_end(prefault *self);

#endif
