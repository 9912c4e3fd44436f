/* What the heap does when no hole fits: the policy that keeps it close to its live bytes. */
#ifndef VRL_HEAP_SUPPLY_H
#define VRL_HEAP_SUPPLY_H

#include "heap/heap.h"

/* On success self->found is set. VRL_E_DEVICE_OOM leaves the cause as the message. */
vrl_status supply(quest *self);

/* Only exactly at `address`, and from the lane's own holes. */
vrl_status supply_at(quest *self, device_address address);

#endif
