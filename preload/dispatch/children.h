/* What this process passes on to the programs that it starts, so that they stay in its job. */
#ifndef VRL_PRELOAD_CHILDREN_H
#define VRL_PRELOAD_CHILDREN_H

#include "ledger/internal.h"

/* Call once, in a process that is or may come to be in a job, before the program can change its
 * environment. */
void children_load(void);

/* Absolute, once it is loaded. */
const char *children_preload_path(void);

/* For a program that is about to get `given`. False if that is to be left as it is. It is safe
 * between vfork and exec. */
bool children_plan(char *const *given, job_environment *out);

#endif
