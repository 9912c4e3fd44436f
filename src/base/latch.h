/* A lock for sections that are nearly always a few dozen nanoseconds long. A mutex would spend
 * more than that on its second atomic instruction and on waking others. */
#ifndef VRL_BASE_LATCH_H
#define VRL_BASE_LATCH_H

#include <stdatomic.h>
#include <stdbool.h>

/* Zero it to start. */
typedef struct latch {
    atomic_bool is_taken;
} latch;

void latch_wait(latch *self);

static inline bool latch_try(latch *self)
{
    return !atomic_exchange_explicit(&self->is_taken, true, memory_order_acquire);
}

static inline void latch_take(latch *self)
{
    if (__builtin_expect(!latch_try(self), 0))
        latch_wait(self);
}

static inline void latch_give(latch *self)
{
    atomic_store_explicit(&self->is_taken, false, memory_order_release);
}

#endif
