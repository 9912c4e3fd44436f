/* Bringing a process's work on the cards to rest. */
#ifndef VRL_PARK_QUIESCE_H
#define VRL_PARK_QUIESCE_H

#include <vramlet/base.h>

/* Shuts the gate, and waits for the calls inside and for the cards. If it fails, the gate is as it
 * was. */
vrl_status quiesce_process(uint64_t timeout_ns);

#endif
