/* Finding the call with which a process begins to use a card. */
#ifndef VRL_PARK_FIRST_USE_H
#define VRL_PARK_FIRST_USE_H

#include "entries.h"

/* For a process that has yet to join its job: it joins if this call concerns a card. False if it is
 * still pending, and the call can then pass as it is. */
bool first_use_join(const driver_call *call);

#endif
