/* A claim is one program's demand on one or more cards: a waiter, or the holder of a lease. */
#ifndef VRL_LEDGER_CLAIM_H
#define VRL_LEDGER_CLAIM_H

#include "base/clock.h"
#include "device/device.h"
#include "ledger/figures.h"

#include <vramlet/ledger.h>

#define MAX_CARDS 16

/* A waiter or an elastic holder with no heartbeat for this long is taken to be stopped. It is also
 * how long such a holder has to shrink. */
#define SILENCE_NS (3 * SECOND)
/* A bid that is not settled in this time is void: its bidder was stopped half-way. */
#define BID_NS SECOND

/* These values are stored. */
enum {
    CLAIM_SERVICE = 1U << 0,
    CLAIM_SUPERVISED = 1U << 1,     /* taken by `vramlet run`, which answers a cancel itself */
    CLAIM_TALLIED = 1U << 2,        /* its processes run under the preload, and keep a tally */
    CLAIM_UNCAPPED = 1U << 3,       /* they are counted, but never refused */
    CLAIM_ESCAPED = 1U << 4,        /* one of them uses a card without the preload */
    CLAIM_REPORTS_USE = 1U << 5,    /* reported_bytes has been set */
    CLAIM_WATCHES_DRIVER = 1U << 6, /* it also yields to programs that have no lease */
    CLAIM_ELASTIC = 1U << 7,        /* its budget floats from a floor to a ceiling */
    CLAIM_HAS_NO_DEVICE = 1U << 8,  /* opened by UUID, so keep-free does not bind it */
    CLAIM_RANGED = 1U << 9,         /* its tally may pass its budget, up to a ceiling */
    CLAIM_PARKABLE = 1U << 10,
    CLAIM_PARKED = 1U << 11, /* its budget is promised again only when it wins a bid */
    CLAIM_PARKED_BY_HAND = 1U << 12,
    CLAIM_WAKING = 1U << 13 /* it waits for room on behalf of a parked lease */
};

typedef struct claim_rank {
    int32_t priority;
    uint64_t arrival_ns;
    vrl_lease_id id;
} claim_rank;

typedef struct claim_card {
    char uuid[DEVICE_UUID_BYTES];
    vrl_lease_id parent_id; /* the job whose lease this one divides, or 0 */
    /* As the claimant's own settings have them, so that others can tell what it will do. */
    uint64_t total_bytes;
    uint64_t capacity_bytes;
    uint64_t quota_bytes;
    uint64_t budget_bytes;   /* promised to a holder, or wanted by a waiter */
    uint64_t bid_bytes;      /* a budget that is published but not yet checked, or 0 */
    uint64_t reported_bytes; /* use beyond the tally */
    uint64_t outside_bytes;  /* at a holder's grant, or at a waiter's last look */
    /* Stored only with CLAIM_PARKABLE. */
    uint64_t movable_bytes; /* the part of its use that parking would free */
    uint64_t parked_bytes;

    /* The rest is not stored. */
    uint32_t key;
    uint64_t tally_bytes;
    allocator_figures figures; /* read only for display */
} claim_card;

/* Times are clock_now_ns() unless named unix. Release a claim with free(). */
typedef struct claim {
    claim_rank rank;
    uint64_t flags;
    uint64_t pid;
    uint64_t keeper_pid; /* the process that took the lease */
    uint64_t pid_namespace;
    uint64_t lease_ns;
    uint64_t expiry_ns;
    uint64_t heartbeat_ns;
    uint64_t first_since_ns;   /* when the waiter first had nobody ahead, or 0 */
    uint64_t crowded_since_ns; /* since when outside use alone keeps it from ever fitting, or 0 */
    uint64_t start_unix_ns;
    uint64_t expiry_unix_ns;
    uint64_t need; /* how many of the cards a waiter wants */
    char task[VRL_MAX_TASK_BYTES + 1];

    /* Stored only with CLAIM_ELASTIC or CLAIM_RANGED. */
    uint64_t floor_bytes;
    uint64_t ceiling_bytes;
    uint64_t step_bytes;
    uint64_t asked_since_ns; /* since when it has known that it is above its target, or 0 */

    /* Stored only with CLAIM_PARKABLE. */
    uint64_t idle_since_ns; /* when it had been idle for long enough to park, or 0 */
    uint64_t park_after_ns; /* it does not try again before this */
    uint64_t hindrance;

    /* These two are not stored. */
    int64_t uid;
    bool is_damaged;

    unsigned count;
    claim_card cards[];
} claim;

/* What a record's file name says, without opening it. */
typedef struct claim_name {
    claim_rank rank;
    bool is_waiter;
    uint64_t bytes; /* a holder's largest budget, or the end of its range; a waiter's smallest */
    unsigned count;
    uint32_t keys[MAX_CARDS]; /* those past `count` may be unset */
} claim_name;

/* All three return NULL when memory runs out. `cards` is a bit mask of those to keep. */
claim *claim_new(unsigned count);
claim *claim_subset(const claim *from, uint32_t cards);
/* A stand-in for a record that cannot be read: it never expires, and is charged by its name. */
claim *claim_from_name(const claim_name *name, int64_t uid);

#define ALL_CARDS UINT32_MAX

claim_name claim_name_of(const claim *self, bool is_waiter);

/* Negative if `a` goes first. */
int rank_compare(const claim_rank *a, const claim_rank *b);

/* A job's lease counts as a card of its own for the claims made inside that job. */
uint32_t card_key(const char *uuid, vrl_lease_id parent_id);

/* NULL if it has no such card. */
const claim_card *claim_find_card(const claim *self, uint32_t key);
bool claim_shares_card(const claim *self, const claim_name *other);

bool card_has_quota(const claim_card *card);
/* The most that the leases on a card may add up to, beside that much outside use. */
uint64_t card_room_bytes(const claim_card *card, uint64_t outside_bytes);
uint64_t card_use_bytes(const claim_card *card);
bool claim_use_is_known(const claim *self);
bool claim_is_expired(const claim *self, uint64_t now_ns);
/* False if it is charged for its use alone. */
bool claim_has_promise(const claim *self, uint64_t now_ns);
bool claim_is_silent(const claim *self, uint64_t now_ns);
bool claim_is_bidding(const claim *self, uint64_t now_ns);
/* False while all that it has is its first bid. */
bool claim_is_granted(const claim *self);

/* What a holder has of a card; and that, or its bid if it is more. */
uint64_t claim_held_bytes(const claim *self, const claim_card *card, uint64_t now_ns);
uint64_t claim_charge_bytes(const claim *self, const claim_card *card, uint64_t now_ns);

/* Whether it is elastic, and can be counted on to shrink. */
bool claim_yields(const claim *self, uint64_t now_ns);
/* Its floor if it yields, else its charge. */
uint64_t claim_firm_bytes(const claim *self, const claim_card *card, uint64_t now_ns);

#endif
