/* Memory that the driver caches for the program: a pool, or a card's memory for graphs. It is
 * charged by what it has reserved, which grows and shrinks at the driver's will. Everything here
 * needs the accounts locked. */
#ifndef VRL_PRELOAD_RESERVOIR_H
#define VRL_PRELOAD_RESERVOIR_H

#include "account.h"

typedef struct reservoir {
    account *account;
    cu_pool pool; /* NULL: the memory for graphs */
    charge_kind kind;
    uint64_t reserved_bytes; /* at the latest refresh */
    uint64_t charged_bytes;
    /* The most that has been found to fit the budget. It may be read without the lock. */
    _Atomic uint64_t checked_bytes;
    /* While calls that may grow it are under way, it is charged at least the sum of these. */
    uint64_t base_bytes;
    uint64_t promised_bytes;
    struct reservoir *next;
} reservoir;

/* For a pool, `owner` is not compared. NULL if it is not known. */
reservoir *reservoir_find(const account *owner, cu_pool pool);
/* Finds or adds it. NULL when memory ran out. */
reservoir *reservoir_open(account *owner, cu_pool pool, charge_kind kind);
void reservoir_close(reservoir *self);

void reservoir_refresh(reservoir *self);

/* Charges growth ahead of the call that causes it. Follow a success with reservoir_end_growth(). */
bool reservoir_begin_growth(reservoir *self, uint64_t bytes);
void reservoir_end_growth(reservoir *self, uint64_t bytes);

/* After a refresh: whether what it has grown by is within the budget. */
bool reservoir_check(reservoir *self);

/* Refreshes all, after the driver has released what those of `needy` hold unused. */
void reservoirs_refresh(const account *needy);

#endif
