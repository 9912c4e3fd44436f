#include "base/latch.h"

#include "base/clock.h"

#define FIRST_PAUSES 8
#define MOST_PAUSES 512
#define NAP_NS (20 * MICROSECOND)

static void pause_core(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

/* Looking seldom lets the holder keep its cache lines. Napping lets it run if it shares our core,
 * and spares the core while it is in the driver. */
void latch_wait(latch *self)
{
    for (unsigned pauses = FIRST_PAUSES;;) {
        if (pauses > MOST_PAUSES) {
            clock_sleep(NAP_NS);
        } else {
            for (unsigned i = 0; i < pauses; i++)
                pause_core();
            pauses *= 4;
        }
        if (!atomic_load_explicit(&self->is_taken, memory_order_relaxed) && latch_try(self))
            return;
    }
}
