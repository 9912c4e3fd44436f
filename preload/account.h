/* What this process holds of each card.
 *
 * Allocations are charged before the driver is asked. Contexts, modules and rounding come with no
 * size, and are found by comparing our own sum with NVML's figure for the process. */
#ifndef VRL_PRELOAD_ACCOUNT_H
#define VRL_PRELOAD_ACCOUNT_H

#include "jobs.h"
#include "observe.h"

#include "device/device.h"

#define MAX_ORDINALS 64

typedef enum charge_kind {
    CHARGE_LISTED,  /* NVML's figure for the process includes it */
    CHARGE_UNLISTED /* it does not: managed memory, and memory kept only by a descriptor */
} charge_kind;

typedef struct account {
    char uuid[DEVICE_UUID_BYTES];
    cu_device ordinal;
    observer observer;
    uint64_t tracked_bytes[2]; /* by charge_kind */
    uint64_t overhead_bytes;
    uint64_t context_bytes; /* the overhead when it was first measured */
    unsigned contexts;      /* other than the primary one */
    /* Calls that are charged but under way, so that NVML's figure may be behind ours. */
    unsigned in_flight;
    uint64_t next_reconcile_ns;
} account;

/* Whether this process is in a job. If not, every hook only passes its call on. */
bool accounts_are_kept(void);

/* Both need the accounts unlocked. NULL when none are kept, or there is no such device or current
 * context: the real call then gives the right error. */
account *account_of(cu_device ordinal);
account *account_of_context(void);

/* One lock guards the accounts and every table of the preload. It is never held across a driver
 * call that waits for kernels, since a kernel may be waiting for another thread's allocation. */
void accounts_lock(void);
void accounts_unlock(void);

/* Everything below needs the lock. */

/* NULL if this process has not used that card. */
account *account_find(const char *uuid);

void accounts_each(void (*visit)(account *each, void *context), void *context);

/* Tells the jobs what it holds now, and returns that. */
uint64_t account_restate(const account *self);
/* Has the driver release what it caches unused. */
void account_trim(const account *self);

/* Charges `bytes` more if there is room. account_take() also tells the user if there is none. */
bool account_try_take(account *self, charge_kind kind, uint64_t bytes);
bool account_take(account *self, charge_kind kind, uint64_t bytes);

/* Replaces a charge by another, whether or not it fits: the memory is already taken, or back. */
void account_correct(account *self, charge_kind kind, uint64_t old_bytes, uint64_t bytes);

/* Measures the overhead. account_reconcile() charges whatever it finds. account_absorb() charges it
 * only if it fits; else it tells the user, and the caller undoes what caused it. */
void account_reconcile(account *self);
bool account_absorb(account *self);

headroom account_headroom(const account *self);

/* Brings charges up to date that can change with no call to us. If `needy` is not NULL, that card
 * is about to refuse a request, and what can be given back at once should be. */
typedef void (*refresher)(const account *needy);
void accounts_add_refresher(refresher refresh);

/* These two need the accounts unlocked. The first runs the refreshers. The second, for calls that a
 * steady program keeps making, now and then reconciles and renews. */
void accounts_refresh(void);
void accounts_upkeep(void);

#endif
