/* Arithmetic on sizes and times. */
#ifndef VRL_BASE_ARITH_H
#define VRL_BASE_ARITH_H

#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* Shares are millionths, so that 24,000 MiB at 0.85 is exactly 20,400 MiB. */
#define WHOLE_PPM UINT64_C(1000000)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t sub_or_zero(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t add_or_max(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t mul_or_max(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static inline uint64_t round_up(uint64_t value, uint64_t step)
{
    return add_or_max(value, step - 1) / step * step;
}

static inline uint64_t share_of(uint64_t value, uint64_t ppm)
{
    return value / WHOLE_PPM * ppm + value % WHOLE_PPM * ppm / WHOLE_PPM;
}

#endif
