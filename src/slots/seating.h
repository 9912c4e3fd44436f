/* Which of a cache's entries sits in which slot. It is arithmetic: it copies and maps nothing. */
#ifndef VRL_SLOTS_SEATING_H
#define VRL_SLOTS_SEATING_H

#include <vramlet/slots.h>

#define NOBODY UINT32_MAX

typedef struct entry {
    const void *source;
    uint64_t bytes;
    uint64_t heat; /* its uses, with old ones fading, and then its latest use */
    uint32_t slot; /* or NOBODY */
    uint32_t users : 31;
    uint32_t was_dropped : 1; /* so it is put back when there is room again */
} entry;

/* A candidate for a slot, or a slot that it might get. */
typedef struct contender {
    uint64_t heat;
    uint64_t bytes;
    uint32_t index;
} contender;

typedef struct seating {
    const vrl_slots *slots;
    entry *entries;
    uint32_t entry_count;
    uint32_t *sitters; /* by slot */
    uint32_t usable;   /* the first so many slots take entries; one in use may linger above */
    uint32_t seated;
    uint64_t seated_bytes;
    uint32_t first_free; /* none below is */
    uint64_t uses;
    /* Made at the start, so that giving memory back needs none. */
    contender *movers;
    contender *places;
} seating;

vrl_status seating_open(seating *self, const vrl_slots *slots, uint32_t entry_count);
void seating_close(seating *self);

uint64_t seating_slot_bytes(const seating *self, uint32_t slot);
void seating_count_use(seating *self, entry *used);

void seating_seat(seating *self, entry *who, uint32_t slot);
void seating_unseat(seating *self, entry *who);

/* A free slot that fits, else that of the coldest entry that is not in use, else NOBODY. */
uint32_t seating_choose(seating *self, const entry *who, bool only_over_colder);

/* One more than the highest slot below `end` whose entry is in use, or 0. */
uint32_t seating_busy_end(const seating *self, uint32_t end);

/* Calls `visit` with each entry that should have a usable slot, hottest first, and that slot. */
typedef void (*seating_visitor)(void *context, entry *who, uint32_t slot);
/* For the entries above the usable slots. Each may take a colder entry's. */
void seating_match_stranded(seating *self, seating_visitor visit, void *context);
/* For those that were dropped. They take only free slots. */
void seating_match_dropped(seating *self, seating_visitor visit, void *context);

#endif
