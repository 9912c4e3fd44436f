/* The process's contexts, and bringing their work to rest. */
#ifndef VRL_PARK_REST_H
#define VRL_PARK_REST_H

#include "device/cuda/api.h"

#include <vramlet/base.h>

/* As the driver's calls. */
cu_result rest_create_context_v2(cu_context *context, unsigned flags, cu_device device);
cu_result rest_create_context_v3(cu_context *context, void *affinity, int count, unsigned flags,
                                 cu_device device);
cu_result rest_create_context_v4(cu_context *context, void *options, unsigned flags,
                                 cu_device device);
void rest_drop_context(cu_context context);

/* One that the program made for that card, or NULL. */
cu_context rest_context_on(cu_device device);

/* Shuts the gate between two captures, and waits for the calls inside and for the cards. If it
 * fails, the gate is as it was. VRL_E_TIMEOUT, VRL_E_DRIVER, VRL_E_SYSTEM, VRL_E_HOST_OOM. */
vrl_status rest_come(uint64_t timeout_ns);

void rest_reset_in_child(void);

#endif
