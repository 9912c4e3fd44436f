/* The state of a ledger's cards: the folder's records, and what the driver shows beside them. */
#ifndef VRL_LEDGER_LEASE_READING_H
#define VRL_LEDGER_LEASE_READING_H

#include "ledger/lease/ledger.h"
#include "ledger/policy/plan.h"
#include "ledger/store/scan.h"

typedef struct ledger_reading {
    vrl_ledger *ledger;
    int folder_fd;
    int former_folder_fd; /* of an earlier reading_take(), if the folder has been replaced since */
    scan scan;
    scan before_driver; /* after a refresh: the scan that the driver's figures go with */
    /* Both have an entry for each card whose driver was asked. */
    outside_use outside[MAX_CARDS];
    uint64_t driver_used_bytes[MAX_CARDS];
    unsigned outside_count;
    lease_plan whole_plan; /* zero until it is asked for */
} ledger_reading;

/* Holds nothing yet. Call reading_free() at the end, also after a failure. */
ledger_reading reading_make(vrl_ledger *ledger);
void reading_free(ledger_reading *self);

/* Replaces what it held. It asks the driver, so the folder must not be locked. With SCAN_NAMES it
 * is only a first look, and leaves the marks to the refresh that must follow. */
vrl_status reading_take(ledger_reading *self, scan_depth depth);

/* Reads the folder again without asking the driver. */
vrl_status reading_refresh(ledger_reading *self, scan_depth depth);

/* For display: it does not show a lease that has ended together with its successor. */
vrl_status reading_take_settled(ledger_reading *view);

/* Valid until the reading changes. */
policy_snapshot reading_snapshot(const ledger_reading *self);

/* Plans for a snapshot of this reading, and reads the waiters that the plan needs. With a request
 * in the snapshot, only its answer is complete. Call plan_free() also on failure. */
vrl_status reading_plan(ledger_reading *self, const policy_snapshot *in, lease_plan *out);

typedef struct holder_plan {
    uint64_t target_bytes[MAX_CARDS];
    uint64_t fill_bytes[MAX_CARDS];
    bool must_swap; /* these five are as in plan_entry */
    bool must_drop;
    bool awaits_caches;
    bool is_blocked;
    bool has_used_turn;
    bool is_wake_chosen;
} holder_plan;

/* What the plan asks of one holder. All zero if the reading lacks it, or on failure. */
vrl_status reading_plan_holder(ledger_reading *self, const lease_rank *holder, holder_plan *out);

/* The plan for this reading with every waiter read, which lasts as long as the reading does. */
vrl_status reading_whole_plan(ledger_reading *self, const lease_plan **out);

/* VRL_E_DRIVER if the card did not answer. That alone fails no reading. */
vrl_status reading_check_answer(const ledger_reading *self, unsigned card);

/* OUTSIDE_UNKNOWN for such a card. */
uint64_t reading_outside_bytes(const ledger_reading *self, uint32_t key);
keep_free reading_keep_free(const ledger_reading *self, uint32_t key);
/* The present priority of the lease that a request is for, or else the request's own. */
int32_t reading_priority_of(const ledger_reading *self, const lease_record *request);
bool reading_has_id(const ledger_reading *self, vrl_lease_id id);
/* A card that did not answer has nothing free or available. */
vrl_usage reading_usage(const ledger_reading *self, unsigned card);

#endif
