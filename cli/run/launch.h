/* Starting the job's first process. */
#ifndef VRL_CLI_RUN_LAUNCH_H
#define VRL_CLI_RUN_LAUNCH_H

#include "ledger/internal.h"

#include <limits.h>
#include <signal.h>

/* Unless it is false, JAX takes three quarters of the card in one segment, which can only move
 * whole. */
#define JAX_VARIABLE "XLA_PYTHON_CLIENT_PREALLOCATE"

typedef struct launch {
    char **command;
    bool is_in_parkable_job;
    bool is_gated;
    bool is_capped;         /* it is not on the host device */
    char preload[PATH_MAX]; /* may be empty if it is not capped */
    job_chain enclosing;
    sigset_t signal_mask; /* the one that we were started with */
} launch;

/* These two find all that can fail, before the wait. Call launch_free() also after a failure. */
vrl_status launch_find_enclosing(launch *self);
vrl_status launch_prepare(launch *self, bool is_capped, bool is_gated);
void launch_free(launch *self);

/* 0 if the command could be run now. Else it says why not, and returns a shell's exit code. */
int launch_check_command(const launch *self);

/* The value of VRAMLET_JOB, which the caller frees. */
vrl_status launch_describe_job(const launch *self, const vrl_ledger *ledger,
                               const lease_record *own, char **out);

/* Every signal is blocked in the caller from here on. */
vrl_status launch_start(const launch *self, const vrl_ledger *ledger, lease_file *lease,
                        pid_t *out_pid);

#endif
