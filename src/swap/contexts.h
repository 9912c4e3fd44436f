/* The process's contexts, and waiting for their work before a swap. */
#ifndef VRL_SWAP_CONTEXTS_H
#define VRL_SWAP_CONTEXTS_H

#include "device/cuda/api.h"

#include <stdbool.h>
#include <vramlet/base.h>

/* As the driver's calls. */
cu_result contexts_create_v2(cu_context *context, unsigned flags, cu_device device);
cu_result contexts_create_v3(cu_context *context, void *affinity, int count, unsigned flags,
                             cu_device device);
cu_result contexts_create_v4(cu_context *context, void *options, unsigned flags, cu_device device);

/* A green context is a part of its card's primary one. False when memory ran out. */
bool contexts_add_green(cu_context green, cu_context primary);

/* The one that owns what is allocated in `context`: itself, unless it is green. */
cu_context contexts_owner(cu_context context);

/* For one of either kind that has been destroyed. */
void contexts_remove(cu_context context);

/* One that the program made for that card, or NULL. */
cu_context contexts_find_on(cu_device device);

/* Waits for the work of all, the primary ones and their green contexts included. One thread at a
 * time. VRL_E_TIMEOUT, also during a capture; VRL_E_DRIVER, VRL_E_SYSTEM. */
vrl_status contexts_wait(uint64_t deadline_ns);
/* Goes on with one that has timed out, if no work has been added since. */
vrl_status contexts_resume_wait(uint64_t deadline_ns);
/* For before a context is destroyed. It returns once no such wait is left in the driver. */
void contexts_await_waiter(void);

/* Whether a wait has found all of that card's contexts dead, as after an illegal address. Such a
 * wait succeeds: no work is in flight, and none can read the memory again. Thread-safe. */
bool contexts_is_dead(cu_device card);

void contexts_reset_in_child(void);

#endif
