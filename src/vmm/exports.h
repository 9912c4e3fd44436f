/* Segments that have left the process's table, but that an exported descriptor still keeps alive.
 * They have a lock of their own. */
#ifndef VRL_VMM_EXPORTS_H
#define VRL_VMM_EXPORTS_H

#include "vmm/table.h"

/* For each descriptor that the driver has given for the segment. */
void exports_tag(segment *exported, int fd);

/* Takes over a segment that is in no table, if one of its descriptors is still open anywhere. */
bool exports_adopt(segment *unused);

/* Frees those whose last descriptor has been closed. */
void exports_sweep(void);

/* As of the latest sweep. */
uint64_t exports_bytes(cu_device card);

void exports_reset_in_child(void);

#endif
