/* With VRAMLET_VRAM=auto a process is in no job until it is about to use a card. It then joins the
 * job of its group, and from there on is like a process under `vramlet run`. */
#ifndef VRL_PRELOAD_AUTO_JOIN_H
#define VRL_PRELOAD_AUTO_JOIN_H

#include "device/cuda/api.h"

#include <stdbool.h>

/* Call once, before the program starts. */
void auto_job_expect(void);

/* Whether it has yet to try. */
bool auto_job_is_pending(void);
bool auto_job_has_joined(void);

/* These do nothing unless it is pending, and the second also if the thread has no context. If the
 * process cannot join, it says why and goes on as it would without the preload. */
void auto_job_join(cu_device ordinal);
void auto_job_join_for_context(void);

/* For the control thread. The supervisor has none of the job's files, so its messages come here.
 * Returns the descriptor to watch for more, or -1. */
int auto_job_pass_on_messages(void);

/* It takes no lock: the process may be ending in a signal handler. */
void auto_job_note_exit(int exit_code);

#endif
