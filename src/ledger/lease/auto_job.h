/* A job with no size that comes from VRAMLET_VRAM=auto. It begins while the program runs, when the
 * environment can no longer be changed safely, so the library asks the preload for it. */
#ifndef VRL_LEDGER_LEASE_AUTO_JOB_H
#define VRL_LEDGER_LEASE_AUTO_JOB_H

#include <vramlet/base.h>

/* The preload defines both. Without it they are NULL. */

/* This process's job as VRAMLET_JOB would have it, or NULL. Given a card, it joins first. */
VRL_API __attribute__((weak)) const char *vramlet_auto_job(const char *uuid);

/* For the command, which is never such a job. */
VRL_API __attribute__((weak)) void vramlet_auto_job_decline(void);

#endif
