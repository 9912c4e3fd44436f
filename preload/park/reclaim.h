/* Giving host copies back: those that nothing needs, and others when the host runs short. Only the
 * control thread calls these. */
#ifndef VRL_PARK_RECLAIM_H
#define VRL_PARK_RECLAIM_H

#include <stdbool.h>
#include <stdint.h>

/* All spare copies are to go, at the next step. */
void reclaim_all_spare(void);

/* One step, with the gate shut for it. `worked_ns` is the program's latest work. True if it gave
 * something back. */
bool reclaim_host_space(uint64_t worked_ns);

#endif
