/* What this process holds of each card.
 *
 * Allocations are charged before the driver is asked. Contexts, modules and rounding come with no
 * size, and are found by comparing our own sum with NVML's figure for the process. */
#ifndef VRL_PRELOAD_ACCOUNT_H
#define VRL_PRELOAD_ACCOUNT_H

#include "jobs.h"
#include "observe.h"

#include "vmm/process.h"

/* Until it is measured, and where NVML cannot tell. A context takes 518 MiB on an H100, and less
 * on smaller cards. */
#define ASSUMED_CONTEXT_BYTES (512 * MIB)

typedef enum charge_kind {
    CHARGE_LISTED,  /* NVML's figure for the process includes it */
    CHARGE_UNLISTED /* it does not: managed memory, and memory kept only by a descriptor */
} charge_kind;

typedef struct account {
    char uuid[DEVICE_UUID_BYTES];
    cu_device ordinal;
    observer observer;
    uint64_t tracked_bytes[2]; /* by charge_kind */
    uint64_t segment_bytes[2]; /* the part of those that is from cuMemCreate */
    uint64_t overhead_bytes;
    uint64_t awaited_bytes; /* overhead that threads are waiting to charge */
    uint64_t context_bytes; /* the overhead when it was first measured */
    unsigned contexts;      /* other than the primary one */
    /* Calls that are charged but under way, so that NVML's figure may be behind ours. */
    unsigned in_flight;
    uint64_t next_reconcile_ns;
} account;

/* Whether this process is in a job. If not, every hook only passes its call on. */
bool accounts_are_kept(void);
/* Begins to keep them, in a process that has not used a card yet. See jobs_join(). */
vrl_status accounts_join(const char *job);

/* Both need the accounts unlocked. NULL when none are kept, or there is no such device or current
 * context: the real call then gives the right error. */
account *account_of(cu_device ordinal);
account *account_of_context(void);

/* One lock guards the accounts, the jobs and the hooks' tables. It is never held across a driver
 * call that waits for kernels, since a kernel may be waiting for another thread's allocation. Nor
 * is it held while an allocation waits for room. */
void accounts_lock(void);
void accounts_unlock(void);

/* For a request that the budget allowed and the driver refused, once its charge is taken back. It
 * is shortage_wait(), outside the gate. It needs the accounts unlocked. */
__attribute__((cold)) bool account_wait_for_card(const account *self, uint64_t bytes,
                                                 uint64_t *began_ns);

/* Everything below needs the lock. */

/* NULL if this process has not used that card. */
account *account_find(const char *uuid);

void accounts_each(void (*visit)(account *each, void *context), void *context);

/* Sets the jobs' charges to what it holds now, and returns that. */
uint64_t account_publish(const account *self);
/* Has the driver release what it caches unused. */
void account_trim(const account *self);

/* Each charges `bytes` more if there is room. The first never waits. The second lets the jobs wait
 * for room, and the lock is released meanwhile. The third tries the first, has the driver trim its
 * caches, tries the second, and notes a refusal. */
bool account_try_take(account *self, charge_kind kind, uint64_t bytes);
bool account_take_or_wait(account *self, charge_kind kind, uint64_t bytes);
bool account_take(account *self, charge_kind kind, uint64_t bytes);
/* account_take() for cuMemAlloc and cuMemCreate. Before it waits, the program's caches go. */
bool account_take_after_caches(account *self, uint64_t bytes, bool is_segment);

/* jobs_charge(), and what it calls, puts the last two around every wait for room. In between, this
 * thread holds no lock and is outside the gate: other threads free, launch, query and fork, and the
 * job can be parked, though it does not count as idle. They also use the jobs' state, so the wait
 * must not.
 *
 * Waiting is not allowed outside jobs_charge(), nor in the attempts that come before the caller has
 * freed what it can. account_end_wait() returns once the job is awake and the lock is held again.
 * It gives this process's current charge on the card, which replaces jobs_charge()'s `old_bytes`.
 */
bool account_may_wait(void);
void account_begin_wait(void);
uint64_t account_end_wait(void);

/* Replaces a charge by another, whether or not it fits: the memory is already taken, or back. */
void account_correct(account *self, charge_kind kind, uint64_t old_bytes, uint64_t bytes);

/* Measures the overhead. account_reconcile() charges whatever it finds, except what another thread
 * is waiting to charge. account_take_overhead() charges it only if it fits, and may wait as
 * account_take() does; else it notes a refusal, and the caller undoes what caused it. */
void account_reconcile(account *self);
bool account_take_overhead(account *self);

headroom account_headroom(const account *self);

/* Brings charges up to date that can change with no call to us. If `to_trim` is not NULL, that card
 * is about to refuse a request, and what can be given back at once should be. */
typedef void (*refresher)(const account *to_trim);
void accounts_add_refresher(refresher refresh);

/* These two need the accounts unlocked. The first runs the refreshers. The second, for calls that a
 * steady program keeps making, now and then reconciles and renews. */
void accounts_refresh(void);
void accounts_upkeep(void);

#endif
