/* Swapping with no preload, and so with nothing to charge. */
#ifndef VRL_TESTS_SWAPPING_H
#define VRL_TESTS_SWAPPING_H

#include "swap/swap.h"

static inline void ignore_release(cu_device ordinal)
{
    (void)ordinal;
}

static inline bool has_room(cu_device ordinal, uint64_t bytes)
{
    (void)ordinal;
    (void)bytes;
    return true;
}

/* Of the first card. */
static inline vrl_status move_out(uint64_t bytes)
{
    vrl_status status = swap_prepare((uint64_t[MAX_ORDINALS]){bytes}, true);
    return status == VRL_OK ? swap_out(ignore_release) : status;
}

#endif
