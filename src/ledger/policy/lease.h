/* The lease record, and the ledger's terms.
 *
 * lease      A promise of room on one or more cards. A holder is a lease that has been granted.
 * owner      The process that took the lease and writes its record: `vramlet run`, or the library.
 * member     One of the processes of a job, under the preload.
 * capacity   The most that the promises on a card may add up to. The margin is the rest of it.
 * room       The capacity, or less where outside use or keep-free takes part of the card.
 * charge     The room that is reserved for a lease. A pending charge is published but not checked.
 * use        What it has on the card: what its members count, and what its owner reports.
 * request    A record that wants a charge: a first one, or a larger one for the lease with its id.
 *            A waiter is a request that is in the queue.
 * rank       The order of records: priority, then arrival.
 * fixed      The part of a lease that stays on the card when it gives way.
 * remainder  What a swapped lease has on the card beyond that. It gives it up for anyone.
 * overdue    A holder that should give way, and has not. All of it then counts as fixed.
 *
 * Every kind of lease is a setting of the same fields:
 *
 *                        min        max         gives way
 *   --vram 10G           10G        10G         never
 *   --vram 1G..20G       1G         20G         never
 *   --vram all           capacity   NO_LIMIT    never
 *   elastic              floor      ceiling     by shrinking
 *   --parkable           any of the first three by swapping
 *   --park-when-idle     any of the first three by swapping, also when idle
 *   no size              a context  the card    as that, and in turns with others of its kind */
#ifndef VRL_LEDGER_POLICY_LEASE_H
#define VRL_LEDGER_POLICY_LEASE_H

#include "base/clock.h"
#include "device/device.h"
#include "ledger/policy/figures.h"
#include "ledger/policy/turn_clock.h"

#include <vramlet/ledger.h>

#define MAX_CARDS 16
#define MAX_JOB_DEPTH 8
#define NO_LIMIT UINT64_MAX
/* A job that chooses its own cards has all of them in its lease, since a record cannot gain one.
 * This stands for nothing, where 0 would mean that there is no such charge or want. */
#define ON_DEMAND_MIN_BYTES 1

/* A record with no heartbeat for this long is taken to be stopped. It is also how long a holder has
 * to shrink. */
#define SILENCE_NS (3 * SECOND)
/* One that did not shrink in time stays overdue for this long after it was last asked, or each
 * new attempt at an allocation would make others swap in vain. */
#define STAYS_OVERDUE_NS (30 * SECOND)
/* A pending charge lapses after this time, in case its process was stopped half-way. */
#define PENDING_NS SECOND

typedef enum gives_way {
    GIVES_WAY_NEVER,
    GIVES_WAY_BY_SHRINKING, /* down to its min, for anyone */
    GIVES_WAY_BY_SWAPPING,  /* for a higher priority */
    GIVES_WAY_WHEN_IDLE,    /* that, and once it is idle, for anyone */
    GIVES_WAY_IN_TURNS      /* that, and to others of its kind. It begins swapped, with nothing */
} gives_way;

typedef enum lease_state {
    LEASE_RESIDENT,
    LEASE_SWAPPED, /* it has no promise until it is charged again */
    LEASE_SWAPPED_BY_HAND
} lease_state;

/* Facts about a lease of any kind. These values are stored. */
enum {
    LEASE_SERVICE = 1U << 0,        /* it is not expected to end */
    LEASE_SUPERVISED = 1U << 1,     /* its owner is `vramlet run` */
    LEASE_COUNTED = 1U << 2,        /* it has members, which count what they use */
    LEASE_ESCAPED = 1U << 4,        /* one of its processes uses a card without the preload */
    LEASE_REPORTS_USE = 1U << 5,    /* reported_bytes has been set */
    LEASE_WATCHES_DRIVER = 1U << 6, /* it sees outside use */
    LEASE_HAS_NO_DEVICE = 1U << 8,  /* opened by UUID, so keep-free does not bind it */
    LEASE_IS_HELD = 1U << 13,       /* on a request: the lease with its id exists already */
    LEASE_RESTORED = 1U << 14,      /* members may still count their use on a deleted record */
    LEASE_MOVING = 1U << 16,        /* it is swapped, and its use is changing as memory moves */
    LEASE_HAS_CACHE = 1U << 18,     /* asking it to drop that may free memory */
    LEASE_BATCH = 1U << 19,         /* it was submitted with no size */
    LEASE_ON_DEMAND = 1U << 20      /* beyond its first card, its min is ON_DEMAND_MIN_BYTES */
};

typedef struct lease_rank {
    int32_t priority;
    uint64_t arrival_ns;
    vrl_lease_id id;
} lease_rank;

typedef struct lease_card {
    char uuid[DEVICE_UUID_BYTES];
    vrl_lease_id parent_id; /* the job whose lease this one divides, or 0 */
    /* As the owner's settings have them, so that others can tell what it will do. */
    uint64_t total_bytes;
    uint64_t capacity_bytes;
    uint64_t quota_bytes;

    uint64_t min_bytes; /* what it needs to run at all */
    uint64_t max_bytes; /* its limit, for the preload and for every allocator */
    uint64_t charge_bytes;
    uint64_t pending_bytes;  /* or 0 */
    uint64_t want_bytes;     /* a request's: the whole charge, not the increase */
    uint64_t reported_bytes; /* use beyond what its members count */
    uint64_t
        outside_bytes; /* at a holder's grant, or a waiter's last look; in a range, direct use */
    /* Only if it swaps. A request's fixed part is an estimate. */
    uint64_t fixed_bytes;
    uint64_t movable_bytes;
    uint64_t swapped_bytes;
    uint64_t ram_bytes; /* these three are for display */
    uint64_t disk_bytes;
    uint64_t staying_bytes;

    /* The rest is not in the record's bytes. */
    uint32_t key;
    uint64_t counted_bytes;    /* its members' use */
    uint64_t implied_bytes;    /* a promise that follows from other records */
    uint64_t direct_bytes;     /* a range's use that is under none of the leases inside it */
    allocator_figures figures; /* read only for display */
} lease_card;

/* Times are clock_now_ns() unless named unix. Release a record with free().
 *
 * Invariants of a record that we write, which lease_is_valid() checks:
 * - It has 1 to MAX_CARDS cards, and needs at least one of them.
 * - On each card min <= max, and neither a charge nor a want is above max.
 * - A request has no charge, and a holder no want.
 * - Only a lease that swaps is ever swapped or idle. */
typedef struct lease_record {
    lease_rank rank;
    int32_t priority_change; /* a holder's, since it got its file's name, which cannot change */
    uint64_t flags;
    gives_way gives_way;
    lease_state state;
    uint64_t pid;
    uint64_t owner_pid;
    uint64_t pid_namespace;
    uint64_t lease_ns;
    uint64_t expiry_ns;
    uint64_t heartbeat_ns;
    uint64_t start_unix_ns;
    uint64_t expiry_unix_ns;
    uint64_t need; /* how many of the cards a request wants */
    char task[VRL_MAX_TASK_BYTES + 1];
    uint64_t estimate_bytes; /* with no size: its peak on each card when it last ran, or 0 */

    /* A waiter's. */
    uint64_t first_since_ns;   /* when it first had nobody ahead, or 0 */
    uint64_t crowded_since_ns; /* since when outside use alone keeps it from ever fitting, or 0 */

    /* When it last got its room through the queue, and that request's arrival. */
    uint64_t granted_ns;
    uint64_t queued_ns;

    /* Only if it shrinks. */
    uint64_t step_bytes;
    uint64_t asked_since_ns; /* since when it has known that it is above its target, or 0 */

    /* Only if it swaps. */
    uint64_t idle_since_ns; /* when it had been idle for long enough, or 0 */
    uint64_t hindrance;     /* why its latest swap failed */
    uint64_t retry_ns;      /* it does not try again before this */
    uint64_t stays;         /* VRL_STAYS_*: why some of its memory cannot move */

    /* Only if it takes turns. */
    turn_clock clock;
    uint64_t host_bytes;   /* the RAM that all jobs' host copies could have */
    uint64_t paused_ns;    /* how long it has been held up in all; these three are for display */
    uint64_t switching_ns; /* the part of that in which room was being made for it */
    uint64_t switch_count;

    /* These two are not stored. */
    int64_t uid;
    bool is_damaged;

    unsigned count;
    lease_card cards[];
} lease_record;

/* What a record's file name says, without opening it. */
typedef struct lease_name {
    lease_rank rank;
    bool is_waiter;
    uint64_t bytes; /* a holder's largest charge, or the end of its range; a waiter's least want */
    unsigned count;
    uint32_t keys[MAX_CARDS]; /* those past `count` may be unset */
} lease_name;

/* All three return NULL when memory runs out. `cards` is a bit mask of those to keep. */
lease_record *lease_new(unsigned count);
lease_record *lease_copy(const lease_record *from, uint32_t cards);
/* A stand-in for a record that cannot be read: it never expires, and is charged by its name. */
lease_record *lease_from_name(const lease_name *name, int64_t uid);

#define ALL_CARDS UINT32_MAX

bool lease_is_valid(const lease_record *self);
lease_name lease_name_of(const lease_record *self, bool is_waiter);

/* Negative if `a` goes first. */
int rank_compare(const lease_rank *a, const lease_rank *b);
/* Whether they are of one record, whose priority may have changed in between. */
bool rank_is_same(const lease_rank *a, const lease_rank *b);
/* As its file's name has it. */
lease_rank lease_named_rank(const lease_record *self);
/* For a holder. */
void lease_set_priority(lease_record *self, int32_t priority);

/* A job's lease counts as a card of its own for the leases that are taken inside that job. */
uint32_t card_key(const char *uuid, vrl_lease_id parent_id);

/* NULL if it has no such card. */
const lease_card *lease_find_card(const lease_record *self, uint32_t key);
bool lease_shares_card(const lease_record *self, const lease_name *other);

static inline bool card_has_limit(const lease_card *self)
{
    return self->max_bytes != NO_LIMIT;
}

bool card_has_quota(const lease_card *card);
/* The room beside that much outside use. */
uint64_t card_room_bytes(const lease_card *card, uint64_t outside_bytes);
uint64_t card_use_bytes(const lease_card *card);
/* How large the lease is to those inside it: its limit, or with none its charge. */
uint64_t card_size_bytes(const lease_card *card);

bool lease_shrinks(const lease_record *self);
bool lease_swaps(const lease_record *self);
bool lease_yields_when_idle(const lease_record *self);
bool lease_takes_turns(const lease_record *self);
/* Whether it is charged as its members allocate, from its min up to its max. */
bool lease_is_range(const lease_record *self);

/* Whether it is a card that a job with LEASE_ON_DEMAND has nothing of. */
bool lease_leaves_card_alone(const lease_record *self, const lease_card *card);

bool lease_use_is_known(const lease_record *self);
bool lease_is_expired(const lease_record *self, uint64_t now_ns);
/* False if it is charged for its use alone. */
bool lease_has_promise(const lease_record *self, uint64_t now_ns);
bool lease_is_silent(const lease_record *self, uint64_t now_ns);
bool lease_has_pending_charge(const lease_record *self, uint64_t now_ns);
/* False while all that it has is its first pending charge. */
bool lease_is_granted(const lease_record *self);
bool lease_has_remainder(const lease_record *self);
bool lease_is_overdue(const lease_record *self, uint64_t now_ns);

/* What a holder is promised of a card; that, or its use if it is more; and that, or its pending
 * charge if it is more. */
uint64_t lease_promised_bytes(const lease_record *self, const lease_card *card, uint64_t now_ns);
uint64_t lease_held_bytes(const lease_record *self, const lease_card *card, uint64_t now_ns);
uint64_t lease_claimed_bytes(const lease_record *self, const lease_card *card, uint64_t now_ns);

/* What a swapped lease would use with all of it on the card. */
uint64_t lease_whole_bytes(const lease_record *self, const lease_card *card);
/* What a swapped lease must be charged in order to run again. A range's charge may be above its min
 * for the caches that it has dropped. */
uint64_t lease_resident_bytes(const lease_record *self, const lease_card *card);

/* Sets the charge. A lease of one size takes that size. */
void lease_set_charge(lease_record *self, unsigned card, uint64_t bytes);
/* Once a range has swapped in, its use covers what it was charged beyond its min to do so. */
void lease_drop_wake_charge(lease_record *self);

/* Sets what the records imply of each other. A range is promised the leases inside it, beside its
 * direct use when they began. A lease with no limit is promised all that the others leave. */
void leases_set_implied(lease_record *const *holders, size_t count, uint64_t now_ns);

#endif
