/* An allotment is a budget that the environment gives a job, with no `vramlet run` around it. It
 * stands for one lease a card, which the preload takes when the job first uses that card. */
#ifndef VRL_LEDGER_ALLOTMENT_H
#define VRL_LEDGER_ALLOTMENT_H

#include "ledger/job.h"

/* The preload sets it. It tells descendants their group, and the library that there is a cap. */
#define STAMP_VARIABLE "VRAMLET_ALLOTMENT"
#define ALLOTMENT_TEXT_BYTES 64

typedef struct allotment {
    bool is_set;     /* else the rest means nothing */
    bool is_stamped; /* the environment has `stamp` already */
    char stamp[ALLOTMENT_TEXT_BYTES];
    uint64_t group;                  /* processes that agree on it share their leases */
    char vram[ALLOTMENT_TEXT_BYTES]; /* a text, since it may be a share; or empty */
    /* 0 where there is none. */
    uint64_t limit_bytes;
    uint64_t card_limit_bytes[MAX_CARDS]; /* in NVML's order */
    uint64_t timeout_ns;
    char task[VRL_MAX_TASK_BYTES + 1]; /* or empty */
} allotment;

/* From the environment. VRL_E_INVALID names the variable at fault, and leaves `is_set` false. */
vrl_status allotment_read(allotment *out);

/* The same for the library, which heeds only one that the preload enforces. It sets no error
 * message. */
bool allotment_read_enforced(allotment *out);

/* Each process of the group works out the same id, so it is known before the lease is taken. */
vrl_lease_id allotment_lease_id(const allotment *self, const char *uuid);

/* How many of the chain's jobs enclose it on that card. The others divide it. */
size_t allotment_depth(const allotment *self, const job_chain *chain, const char *uuid);

typedef struct allotted_budget {
    uint64_t bytes; /* 0: there is none on that card, or an enclosing job's is no larger */
    char variable[ALLOTMENT_TEXT_BYTES];
} allotted_budget;

/* `whole` is what the lease would be part of: a card, or an enclosing job's lease. */
allotted_budget allotment_budget(const allotment *self, const claim_card *whole);

#endif
