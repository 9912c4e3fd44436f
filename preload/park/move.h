/* Taking the movable memory to the host and back, while the gate is shut and the cards are at rest.
 * Wherever either fails, every byte is still in one of the two places, and either can be run next.
 */
#ifndef VRL_PARK_MOVE_H
#define VRL_PARK_MOVE_H

#include <vramlet/base.h>

/* VRL_E_HOST_OOM: host RAM or the cgroup has no room. */
vrl_status move_out(void);
vrl_status move_in(void);

/* Frees the host's copies of what is back on the card. It is slow, so it comes after the gate. */
void move_forget(void);

#endif
