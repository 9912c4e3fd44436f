/* What the hooks need of parking. libvramlet-park.so is the preload with dispatch/gate and park
 * added: a gate above the hooks, and movable memory below them. The plain preload has neither. */
#ifndef VRL_PRELOAD_PARKING_H
#define VRL_PRELOAD_PARKING_H

#include "swap/linear.h"

#include <stdbool.h>

#ifdef PARKABLE

/* Whether a name may be the driver's. */
bool parking_may_gate(const char *name);
/* What the program gets for a function of that name. `version` and `flags` are the resolver's, and
 * 0 for an exported name. */
void *parking_gate(const char *name, void *function, int version, uint64_t flags);
/* The gate that we export under that name, or NULL. */
void *parking_export(const char *name);

/* Around a wait for room, with no lock held. The thread leaves the gate, so that the job can be
 * parked meanwhile. The second returns once the job is awake, and says whether it had to wait. */
void parking_begin_wait(void);
bool parking_end_wait(void);

/* Whether the job's `vramlet run` is still there. */
bool parking_has_supervisor(void);

/* Around a wait for the card. One that lasts shows that the job is not idle. */
void parking_begin_sync(void);
void parking_end_sync(void);

/* Before others are asked to give way to an allocation. Call the first once for each allocation,
 * and the second as a wait for room. That is true if the caller will empty its own cache and ask
 * again, once it has been refused. */
bool parking_may_drop_caches(void);
bool parking_drop_caches(uint64_t bytes, bool is_segment);

/* Replaces the calls that take and return memory. */
void parking_interpose(cuda_api *api);
void parking_drop_context(cu_context context);

/* What the process has allocated on a card, but is not charged for, since it is swapped. */
uint64_t parking_swapped_bytes(cu_device ordinal);
/* Whether that is changing, so that NVML's figure cannot be compared with ours. */
bool parking_is_moving(void);

/* For legacy IPC. The last sleeps outside the gate. */
#define parking_has_gate() true
#define parking_find_linear(address, out) linear_find(address, out)
uint64_t parking_ask_to_wake(void);
void parking_sleep(uint64_t ns);

#else

#define parking_has_gate() false
#define parking_find_linear(address, out) (*(out) = (allocation_info){0}, false)
#define parking_ask_to_wake NULL
#define parking_sleep NULL
#define parking_may_gate(name) false
#define parking_gate(name, function, version, flags) ((void)(version), (void)(flags), (function))
#define parking_export(name) NULL
#define parking_begin_wait() ((void)0)
#define parking_end_wait() false
#define parking_has_supervisor() false
#define parking_begin_sync() ((void)0)
#define parking_end_sync() ((void)0)
#define parking_may_drop_caches() false
#define parking_drop_caches(bytes, is_segment) ((void)(bytes), (void)(is_segment), false)
#define parking_interpose(api) ((void)0)
#define parking_drop_context(context) ((void)0)
#define parking_swapped_bytes(ordinal) 0
#define parking_is_moving() false

#endif
#endif
