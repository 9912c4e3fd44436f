/* The leases that the environment gives this process: one a card, joined when the card is first
 * charged. Callers hold the accounts' lock. */
#ifndef VRL_PRELOAD_ENV_JOB_H
#define VRL_PRELOAD_ENV_JOB_H

#include "ledger/internal.h"

/* Call once, before the program starts. `enclosing` must last. */
vrl_status env_job_load(const job_chain *enclosing);
bool env_job_is_set(void);
/* VRAMLET_VRAM=auto, which gives no lease here: auto/join.h has that kind of job. */
bool env_job_is_auto(void);
void env_job_forget_parent(void);

typedef struct env_job env_job;

/* It takes no lease. *out is NULL if the environment gives no budget on that card. */
vrl_status env_job_find(const char *uuid, env_job **out);

/* Until it has joined, this may be read and forced, but not kept up. */
member *env_job_member(env_job *self);
/* The one that set its size. */
const char *env_job_variable(const env_job *self);

/* Only a process's first attempt waits for room, since allocators retry. */
vrl_status env_job_join(env_job *self, const wait_hooks *hooks);

/* Lets a process that has not joined see what its siblings use. */
void env_job_look(env_job *self);

#endif
