/* How the processes of a job learn of its lease: VRAMLET_JOB holds the record of each enclosing
 * job, outermost first. A process therefore knows its budget even if it cannot reach the folder. */
#ifndef VRL_LEDGER_LEASE_JOB_H
#define VRL_LEDGER_LEASE_JOB_H

#include "ledger/policy/lease.h"

#define JOB_VARIABLE "VRAMLET_JOB"

typedef struct job_link {
    char *folder;
    lease_record *record; /* as it was granted */
} job_link;

typedef ARRAY(job_link) job_chain;

/* `text` may be NULL. Call job_chain_free() after either, also on failure. */
vrl_status job_chain_parse(const char *text, job_chain *out);
/* From the environment, less the jobs that have ended: a shell or tmux can outlive its job. With
 * VRAMLET_VRAM=auto the process first joins its job, if `to_use` is a card. It may be NULL. */
vrl_status job_chain_load_live(const vrl_device *to_use, job_chain *out);
void job_chain_free(job_chain *chain);

/* The variable's value for a new job inside `chain`. The caller frees it. */
vrl_status job_chain_extend(const job_chain *chain, const char *folder, const lease_record *own,
                            char **out);

/* The job's record as it stands now. *out is NULL if the job has ended. */
vrl_status job_read_record(const job_link *job, lease_record **out);

bool job_is_in_folder(const job_link *job, int folder_fd);

#endif
