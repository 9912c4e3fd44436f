/* The state of one `vramlet run`, for its steps. */
#ifndef VRL_CLI_RUN_STATE_H
#define VRL_CLI_RUN_STATE_H

#include "run/history_entry.h"
#include "run/launch.h"
#include "run/options.h"
#include "run/supervise.h"
#include "submit/submission.h"

#include "device/host/system.h"

typedef struct run {
    run_options options;
    submission *submitted; /* or NULL */
    /* For a job that is there already: its first process, and the card that this will use. */
    pid_t attached_pid;
    const char *attached_uuid;
    launch launch;
    device_list devices;
    vrl_ledger *ledger;
    history_entry entry;
    job_progress *progress;
    bool is_on_terminal;
    bool has_no_size;
    bool takes_turns;

    int command_fault;   /* an exit code */
    uint64_t told_place; /* 0 if it did not have to wait */
    uint64_t told_ns;
    char told_summary[EXPLANATION_BYTES];

    int fatal_signal;
} run;

/* request.c */
/* Finds the cards and the preload, and opens the ledger. */
vrl_status run_prepare(run *self);
vrl_status run_check_request(run *self);
vrl_status run_take_lease(run *self, vrl_lease_id *out_id);
/* For a failure of one of those three. It completes the error's message, and returns the exit code.
 */
int run_explain_refusal(const run *self, vrl_status status);

/* summary.c. A cause of failure goes to `out_reason` too. */
void say_refused_memory(const lease_file *lease, const job_outcome *outcome,
                        char out_reason[ERROR_MESSAGE_BYTES]);
void say_host_kills(const job_outcome *outcome, oom_kills before,
                    char out_reason[ERROR_MESSAGE_BYTES]);
void say_peak(const run *self, const job_outcome *outcome, uint64_t budget_bytes);

#endif
