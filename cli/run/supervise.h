/* Keeping the lease while the job runs. */
#ifndef VRL_CLI_RUN_SUPERVISE_H
#define VRL_CLI_RUN_SUPERVISE_H

#include "run/swap_controller.h"

#include <sys/types.h>

typedef struct job_outcome {
    int wait_status;
    bool is_end_unknown; /* then that is made up */
    bool was_cancelled;
    bool has_overrun;     /* it was ended for taking a neighbour's room */
    swap_verdict verdict; /* or for being held up */
    uint64_t paused_ns;
    uint32_t used_cards;          /* a bit for each */
    uint64_t peak_bytes;          /* on the card where it was highest */
    uint64_t peak_resident_bytes; /* of its largest process */
} job_outcome;

typedef struct supervision {
    vrl_ledger *ledger;
    lease_file *lease;
    const device_list *devices;
    pid_t job;                   /* our child, or 0 for the processes of attach/members.h */
    swap_controller *controller; /* it is taken over, and may be NULL */
    bool is_nested;
    void (*on_first_tick)(void *context); /* which a very short job does not reach */
    void (*before_stop)(void *context);   /* when job control is about to stop us */
    void *context;
} supervision;

/* Returns when that child has ended, or all of those. Every signal must be blocked. */
job_outcome supervise(const supervision *given);

#endif
