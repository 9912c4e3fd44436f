/* The graph captures that are under way. Waiting for a context would break them. */
#ifndef VRL_SWAP_CAPTURES_H
#define VRL_SWAP_CAPTURES_H

#include "device/cuda/api.h"

#include <stdbool.h>

/* Before the capture begins. False when memory ran out. */
bool captures_add(cu_stream stream);
/* It ignores a stream that was not added. */
void captures_drop(cu_stream stream);

bool captures_are_under_way(void);

/* False if any is under way. Otherwise none begins until captures_unblock(). */
bool captures_block(void);
void captures_unblock(void);

void captures_reset_in_child(void);

#endif
