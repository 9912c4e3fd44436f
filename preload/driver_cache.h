/* Memory that the driver caches for the program: a pool, or a card's memory for graphs. It is
 * charged by what it has reserved, which the driver changes without being asked. Everything here
 * needs the accounts locked. */
#ifndef VRL_PRELOAD_DRIVER_CACHE_H
#define VRL_PRELOAD_DRIVER_CACHE_H

#include "account.h"

typedef struct driver_cache {
    account *account;
    cu_pool pool; /* NULL: the memory for graphs */
    charge_kind kind;
    struct mempool *movable; /* if set, it serves the pool, and the driver reserves nothing */
    uint64_t reserved_bytes; /* at the latest refresh */
    uint64_t charged_bytes;
    /* The most that has been found to fit the budget. It may be read without the lock. */
    _Atomic uint64_t checked_bytes;
    /* While calls that may grow it are under way, it is charged at least the sum of these. */
    uint64_t base_bytes;
    uint64_t promised_bytes;
    struct driver_cache *next;
} driver_cache;

/* For a pool, `owner` is not compared. NULL if it is not known. */
driver_cache *driver_cache_find(const account *owner, cu_pool pool);
/* Finds or adds it. NULL when memory ran out. */
driver_cache *driver_cache_open(account *owner, cu_pool pool, charge_kind kind);
void driver_cache_close(driver_cache *self);

void driver_cache_refresh(driver_cache *self);

/* Charges growth ahead of the call that causes it. Follow a success with driver_cache_end_growth().
 * With `may_wait` it is as account_take_or_wait(). */
bool driver_cache_begin_growth(driver_cache *self, uint64_t bytes, bool may_wait);
void driver_cache_end_growth(driver_cache *self, uint64_t bytes);

/* After a refresh: whether what it has grown by is within the budget. It may wait as
 * account_take_or_wait() does. */
bool driver_cache_check(driver_cache *self);

/* Refreshes all, after the driver has released what those of `to_trim` hold unused. */
void driver_caches_refresh(const account *to_trim);

#endif
