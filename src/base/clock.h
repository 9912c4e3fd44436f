/* Time, and the randomness that spreads retries over it. */
#ifndef VRL_BASE_CLOCK_H
#define VRL_BASE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define MAX_DURATION_NS (36500 * DAY)

/* Never jumps, and reads the same in every process and container of the machine. */
uint64_t clock_now_ns(void);

/* Cheaper and a few milliseconds coarse. Compare it only with itself. */
uint64_t clock_coarse_ns(void);

uint64_t clock_thread_cpu_ns(void);
/* 0 if there is no such process. */
uint64_t clock_process_cpu_ns(pid_t pid);

/* For display only. */
int64_t clock_unix_ns(void);

struct timespec clock_timespec(uint64_t ns);

/* Keeps *since_ns at the time since which a condition has held, or at 0 while it does not. */
static inline void clock_track_since(uint64_t *since_ns, bool holds, uint64_t now_ns)
{
    if (!holds || !*since_ns)
        *since_ns = holds ? now_ns : 0;
}

/* A signal may cut either short. */
void clock_sleep(uint64_t ns);
void clock_sleep_up_to(uint64_t ns);

uint64_t random_u64(void);

#endif
