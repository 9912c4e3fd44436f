/* The one way to get memory. A first grant, a resize, a renewal, borrowing, a range's growth and
 * waking are each a lease_charge().
 *
 * Once the plan has a request ready, the charge is published as pending, checked against a second
 * reading, and confirmed or withdrawn. Of two racing charges at least one sees the other, so that
 * order alone prevents an overcommit. The folder's lock only spares them from both withdrawing. */
#ifndef VRL_LEDGER_LEASE_CHARGE_H
#define VRL_LEDGER_LEASE_CHARGE_H

#include "ledger/lease/reading.h"

typedef enum charge_mode {
    CHARGE_AT_ONCE,      /* for a holder, which could deadlock in the queue: it skips that */
    CHARGE_IF_READY,     /* in its turn, without waiting */
    CHARGE_WHILE_CHOSEN, /* it waits only while others are giving way to it, or for a turn */
    CHARGE_IN_QUEUE
} charge_mode;

/* What a caller does while it waits. Any of the functions may be NULL. */
typedef struct wait_hooks {
    vrl_wait_callback on_wait;
    /* Called around each sleep, so that the caller can release its lock. */
    void (*before_sleep)(void *context);
    void (*after_sleep)(void *context);
    void *context;
} wait_hooks;

/* Sleeps for a random part of `ns`. */
void wait_hooks_sleep(const wait_hooks *self, uint64_t ns);

typedef struct charge_op charge_op;

/* Where a pending charge is published: in the record, or for a range as a member's use. */
typedef struct charge_method {
    void (*update_want)(charge_op *self); /* before each plan; may be NULL */
    vrl_status (*publish)(charge_op *self);
    vrl_status (*confirm)(charge_op *self);
    void (*withdraw)(charge_op *self); /* after a failure of either of those too */
} charge_method;

struct charge_op {
    ledger_reading view;
    lease_file *lease;  /* before a first grant, its record is NULL */
    lease_file request; /* published only while it waits */
    charge_mode mode;
    wait_hooks hooks;
    const charge_method *method;
    void *context;              /* the method's */
    uint64_t hopeless_grace_ns; /* how long it goes on waiting for a turn that would not help */

    /* Of the latest look. `answer.kept_for` lasts until the next. */
    decision answer;
    uint64_t target_bytes[MAX_CARDS]; /* for each of the request's cards */
    bool is_granted;

    uint64_t chosen_ns;         /* of the latest look that had it chosen, or 0 */
    uint64_t hopeless_since_ns; /* or 0 */
    lease_record *before;       /* the lease, while its charge is pending */
    bool was_removed;           /* the record or the folder, while that was written */
    unsigned removals;          /* looks in a row whose request was deleted as it was written */
};

/* Takes over `request`. With no id yet, it gets one. Call charge_end() in any case.
 *
 * For a first grant the ledger must be unlocked. Else the caller holds the ledger's lock or is its
 * only user, and a caller that waits is the latter. */
charge_op charge_make(vrl_ledger *ledger, lease_file *lease, lease_record *request,
                      charge_mode mode);

/* A request for a lease that exists, on those of its cards, with no want yet. NULL when memory
 * runs out. */
lease_record *charge_request_for(const lease_record *lease, uint32_t cards, uint64_t arrival_ns);

/* Returns VRL_OK once the lease has its charge. A refusal has its figures in vrl_error_shortfall().
 * `timeout_ns` counts from the request's arrival. */
vrl_status lease_charge(charge_op *self, uint64_t timeout_ns);

/* One step of lease_charge(), for a caller with its own event loop: it must come back within a
 * second. On VRL_OK the charge is granted, or it is in the queue. */
vrl_status charge_poll(charge_op *self);

/* Leaves the queue. */
void charge_end(charge_op *self);

/* Inside this folder. One look, with no change to the queue: a refusal is VRL_OK. */
vrl_status charge_attempt(charge_op *self);
extern const charge_method charge_in_record;
/* Gives a first request an id that no record in the reading has. */
void charge_choose_id(charge_op *self);
/* Undoes a first grant. */
void charge_revoke(charge_op *self);

#endif
