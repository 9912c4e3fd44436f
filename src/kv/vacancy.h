/* Free ids, handed out lowest first. That keeps neighbours together, and the top empty. */
#ifndef VRL_KV_VACANCY_H
#define VRL_KV_VACANCY_H

#include <stdint.h>

typedef struct vacancy {
    uint64_t *words;
    uint32_t first_word; /* none before it has a free id */
    uint32_t count;
} vacancy;

static inline uint64_t vacancy_bytes(uint64_t ids)
{
    return (ids / 64 + 1) * sizeof(uint64_t);
}

static inline void vacancy_add(vacancy *self, uint32_t id)
{
    self->words[id / 64] |= UINT64_C(1) << id % 64;
    if (!self->count++ || id / 64 < self->first_word)
        self->first_word = id / 64;
}

/* It must be free. */
static inline void vacancy_remove(vacancy *self, uint32_t id)
{
    self->words[id / 64] &= ~(UINT64_C(1) << id % 64);
    self->count--;
}

/* There must be one. */
static inline uint32_t vacancy_take(vacancy *self)
{
    while (!self->words[self->first_word])
        self->first_word++;
    uint32_t id = 64 * self->first_word + (uint32_t)__builtin_ctzll(self->words[self->first_word]);
    vacancy_remove(self, id);
    return id;
}

#endif
