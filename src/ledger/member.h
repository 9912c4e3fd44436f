/* One process's part in its job's lease. It takes no lock that a stopped sibling could hold: like
 * a bid, a charge is published first and checked afterwards. Not thread-safe. */
#ifndef VRL_LEDGER_MEMBER_H
#define VRL_LEDGER_MEMBER_H

#include "ledger/job.h"
#include "ledger/ledger.h"

typedef struct member {
    const job_link *job;
    /* While the folder is out of reach it has no seat, and counts this process alone. */
    vrl_ledger *ledger;
    holding lease;
    int former_fd; /* a deleted record, on which siblings may still have their tallies */
    uint64_t charged_bytes[MAX_CARDS];
    device_list devices; /* for a ranged job, which must see outside use */
} member;

/* `job` must outlive it. It takes its seat on first use. */
member member_make(const job_link *job);

/* Starts afresh in a forked child, which has no part in its parent's charges. */
void member_forget_parent(member *self);

/* The index of a card in the job's lease, or -1. */
int member_card(const member *self, const char *uuid);

/* For a lease with no keeper, once the job's claim is that lease's: takes a seat, and marks the
 * folder as a keeper would. */
vrl_status member_join(member *self);

/* Keeps the seat and the lease: it renews if the keeper has not, and takes the lease again if it
 * has ended. Fails only when the lease has lost its promise and its room is taken. */
vrl_status member_keep_up(member *self);

/* What the job's other processes use of a card. It takes no seat, so a program that only looks, as
 * nvidia-smi does, keeps no lease alive. */
uint64_t member_others_bytes(const member *self, unsigned card);

/* Makes this process's charge `bytes`, unless that takes the job above `limit_bytes`. */
bool member_charge(member *self, unsigned card, uint64_t bytes, uint64_t limit_bytes);

/* The next two are for a ranged job. The first is the most that all of it could be charged now,
 * or 0. The second is as member_charge(), within that less `kept_bytes`. */
uint64_t member_reach_bytes(member *self, unsigned card);
bool member_borrow(member *self, unsigned card, uint64_t bytes, uint64_t kept_bytes);

/* For a job whose keeper has gone: one attempt to win its room back, if it is parked. */
bool member_wake_lease(member *self);

/* For after an allocation has succeeded. */
void member_note_peak(const member *self, unsigned card);

#endif
