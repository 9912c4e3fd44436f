/* Who may start. This is arithmetic on claims: it makes no system call and reads no clock, and
 * every claimant that runs it on the same books gets the same answer. */
#ifndef VRL_LEDGER_POLICY_H
#define VRL_LEDGER_POLICY_H

#include "ledger/scan.h"

/* A dead job's memory counts as outside use until the driver has freed it. A waiter that it crowds
 * out keeps its protection for this long, or each job that ends would let small ones slip past. */
#define CROWDED_GRACE_NS (5 * SECOND)

typedef struct outside_use {
    uint32_t key;
    uint64_t bytes;
} outside_use;

/* Both lists are in rank order. */
typedef struct books {
    claim *const *holders;
    size_t holder_count;
    const queue_entry *waiters; /* only their names are read */
    size_t waiter_count;
    /* Called only for the waiters that matter. NULL if that one has gone. */
    const claim *(*open_waiter)(void *context, size_t index);
    void *context;
    const outside_use *outside; /* for the cards whose driver was just asked */
    size_t outside_count;
    const keep_free *keeps;
    size_t keep_count;
    uint64_t now_ns;
    uint64_t patience_ns;
} books;

size_t books_count_ahead(const books *in, const claim *self);
/* NULL also if the waiter is silent. */
const claim *books_open_if_awake(const books *in, size_t index);

/* The most that the leases on one of the claim's cards may add up to, as it sees that card. */
uint64_t books_room_bytes(const books *in, const claim *self, const claim_card *card);

typedef struct verdict {
    vrl_shortfall figures; /* with no obstacle, the claim may start */
    unsigned card;         /* the one that the figures are about */
    uint32_t chosen;       /* a bit for each card to take */
    bool is_first;
    bool is_crowded_out;
    size_t place;
    const claim *kept_for; /* with VRL_OBSTACLE_QUEUE; it belongs to the books */
} verdict;

/* `self` wants `need` of its cards, each at its budget. What it already holds is left out. */
vrl_status policy_decide(const books *in, const claim *self, verdict *out);

typedef struct placement {
    const claim *owner;
    uint32_t key;
    uint64_t bytes;
} placement;

typedef ARRAY(placement) placements;

/* The waiters that would start if `self` and the holders that yield went down to their floors. The
 * caller frees the items, also on failure. */
vrl_status policy_place_on_floors(const books *in, const claim *self, placements *out);

/* What an elastic holder should hold: its floor, and a fair share of what is spare. */
vrl_status policy_target(const books *in, const claim *self, uint64_t *out_bytes);

/* As policy_decide(), for an elastic holder that wants a larger budget. */
vrl_status policy_borrow(const books *in, const claim *self, verdict *out);

/* The most that a ranged holder, which has `held_bytes` of the card, could be charged now. */
vrl_status policy_reach(const books *in, const claim *self, const claim_card *card,
                        uint64_t held_bytes, uint64_t *out_bytes);

/* Whether one of the books' holders should park, for a waiter or for keep-free. */
vrl_status policy_must_park(const books *in, const claim *holder, bool *out);

/* How a waiter learns that its turn may have come. */
typedef struct lookout {
    const queue_entry *leader; /* the waiter to sleep behind, or NULL to watch the folder */
    bool must_poll;            /* it might be able to start before its leader does */
} lookout;

lookout policy_lookout(const books *in, const claim *self);

/* What the driver shows in use on a card, beyond what the leases account for. */
uint64_t policy_outside_bytes(claim *const *holders, size_t count, uint32_t key,
                              uint64_t driver_used_bytes);

#endif
