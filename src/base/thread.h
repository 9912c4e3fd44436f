#ifndef VRL_BASE_THREAD_H
#define VRL_BASE_THREAD_H

#include <stdbool.h>

/* Starts a detached thread that blocks every signal, so that the program's own threads get them.
 * False, with errno set, if it cannot. */
bool thread_start_detached(const char *name, void *(*run)(void *), void *argument);

#endif
