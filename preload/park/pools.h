/* Pools whose memory can move: charging them, and the calls that only they need to see. What the
 * hooks call is in movable_pools.h. */
#ifndef VRL_PARK_POOLS_H
#define VRL_PARK_POOLS_H

#include "account.h"
#include "dispatch/gate/entries.h"

/* Handlers for the gate. */
cu_result pools_get_attribute(driver_call *call);
cu_result pools_set_attribute(driver_call *call);
cu_result pools_set_access(driver_call *call);

void pools_refresh(const account *to_trim);
void pools_reset_in_child(void);

/* In deferred_frees.c. The first returns false for other memory, and during a capture. The second
 * makes those that are done. It needs the accounts locked, and may not run during a swap. */
bool deferred_frees_add(cu_address address, cu_stream stream);
void deferred_frees_sweep(void);
bool deferred_frees_exist(void);
void deferred_frees_reset_in_child(void);

#endif
