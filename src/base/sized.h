/* Structs that start with their size, from callers built against another release. */
#ifndef VRL_BASE_SIZED_H
#define VRL_BASE_SIZED_H

#include <vramlet/base.h>

/* Copies the caller's struct, or NULL, into `ours`, with zero for the fields that it lacks. A
 * field from a later release must be zero: ignoring it would not do what the caller asked. */
vrl_status sized_read(const void *theirs, void *ours, size_t our_bytes, const char *type_name);

/* Fills as much of the caller's struct as it has, and zeroes what we lack. */
vrl_status sized_write(void *theirs, const void *ours, size_t our_bytes, const char *type_name);

#endif
