/* How long an unused block is worth keeping, by how often it has been used. It is learnt from the
 * ages at which blocks come back, evicted ones included. Time is counted in blocks that became
 * unused, so the rate of requests plays no part. */
#ifndef VRL_KV_TENURE_H
#define VRL_KV_TENURE_H

#include <stdbool.h>
#include <stdint.h>

#define TENURE_RANKS 4
#define TENURE_MOST_USES 15
#define TENURE_BINS 144

typedef struct tenure {
    uint64_t now;
    /* It never falls with the rank. A parent has its child's rank or more, and became unused later,
     * so the block whose time is up first is always a leaf. */
    uint64_t keep[TENURE_RANKS];
    uint64_t learnt_at;
    double departures[TENURE_RANKS];
    double returns[TENURE_RANKS][TENURE_BINS]; /* by age */
    uint64_t *ghosts;                          /* NULL for plain LRU */
    uint64_t ghost_lines;
} tenure;

/* For a zeroed one. False if memory ran out. */
bool tenure_open(tenure *self, uint64_t blocks, uint64_t block_tokens);
void tenure_close(tenure *self);
uint64_t tenure_bytes(const tenure *self);

static inline unsigned tenure_rank(unsigned uses)
{
    return 31 - (unsigned)__builtin_clz(uses);
}

/* A block has become unused. Returns the time. */
static inline uint64_t tenure_note_departure(tenure *self, unsigned uses)
{
    self->departures[tenure_rank(uses)]++;
    return ++self->now;
}

void tenure_note_return(tenure *self, unsigned uses, uint64_t since);

/* Evicted blocks are known by their hash alone: a mistake changes only what is kept. */
void tenure_remember(tenure *self, uint64_t hash, unsigned uses, uint64_t since);
/* The uses that a new block had in an earlier life, or 0. */
unsigned tenure_recall(tenure *self, uint64_t hash);

static inline uint64_t *tenure_line(const tenure *self, uint64_t hash)
{
    return self->ghosts + 8 * ((hash & UINT32_MAX) * self->ghost_lines >> 32);
}

/* Works the times out anew, if that is due. `room` is how many unused blocks fit. */
void tenure_learn(tenure *self, uint64_t room);

#endif
