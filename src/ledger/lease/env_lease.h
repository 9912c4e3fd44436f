/* A lease from the environment: a budget for a job that has no `vramlet run` around it. It
 * stands for one lease a card, which the preload takes when the job first uses that card. */
#ifndef VRL_LEDGER_LEASE_ENV_LEASE_H
#define VRL_LEDGER_LEASE_ENV_LEASE_H

#include "ledger/lease/job.h"

/* The preload sets it. It tells descendants their group, and the library that there is a cap. */
#define STAMP_VARIABLE "VRAMLET_ALLOTMENT"
#define VRAM_VARIABLE "VRAMLET_VRAM"
#define VRAM_AUTO "auto"
#define GROUP_VARIABLE "VRAMLET_GROUP"
#define COMMAND_VARIABLE "VRAMLET_COMMAND"
#define ENV_LEASE_TEXT_BYTES 64

typedef struct env_lease {
    bool is_auto;    /* VRAMLET_VRAM=auto, so `is_set` is false; see auto_job.h */
    bool is_set;     /* else the rest means nothing */
    bool is_stamped; /* the environment has `stamp` already */
    char stamp[ENV_LEASE_TEXT_BYTES];
    uint64_t group;                  /* processes that agree on it share their leases */
    char vram[ENV_LEASE_TEXT_BYTES]; /* a text, since it may be a share; or empty */
    /* 0 where there is none. */
    uint64_t limit_bytes;
    uint64_t card_limit_bytes[MAX_CARDS]; /* in NVML's order */
    uint64_t timeout_ns;
    char task[VRL_MAX_TASK_BYTES + 1]; /* or empty */
} env_lease;

/* NULL also if it is empty: Ray and Kubernetes can override a variable, but not remove it. */
const char *env_lease_text(const char *variable);

/* From the environment. VRL_E_INVALID names the variable at fault, and leaves `is_set` false. */
vrl_status env_lease_read(env_lease *out);

/* The same for the library, which heeds only one that the preload enforces. It sets no error
 * message. */
bool env_lease_read_enforced(env_lease *out);

/* Each process of the group works out the same id, so it is known before the lease is taken. */
vrl_lease_id env_lease_id(const env_lease *self, const char *uuid);

/* How many of the chain's jobs enclose it on that card. The others divide it. */
size_t env_lease_depth(const env_lease *self, const job_chain *chain, const char *uuid);

typedef struct env_lease_size {
    uint64_t bytes; /* 0: there is none on that card, or an enclosing job's is no larger */
    char variable[ENV_LEASE_TEXT_BYTES];
} env_lease_size;

/* `whole` is what the lease would be part of: a card, or an enclosing job's lease. */
env_lease_size env_lease_size_on(const env_lease *self, const lease_card *whole);

#endif
