/* One process's part in its job's lease. It takes no lock that a stopped sibling could hold: like
 * any charge, its use is published first and checked afterwards. Not thread-safe. */
#ifndef VRL_LEDGER_LEASE_MEMBER_H
#define VRL_LEDGER_LEASE_MEMBER_H

#include "ledger/lease/promise_request.h"

typedef struct member {
    const job_link *job;
    /* While the folder is out of reach it has not joined, and counts this process alone. */
    vrl_ledger *ledger;
    lease_file lease;
    bool is_restored;  /* siblings may still count their use on a deleted record */
    bool is_queuing;   /* one of its threads has the write lock, and sleeps with it */
    unsigned use_slot; /* in the marks */
    uint64_t charged_bytes[MAX_CARDS];
    /* What the whole job used when the charge was last checked, or UINT64_MAX; and the most that
     * this process has noted. They spare most allocations a look at the peak. */
    uint64_t checked_total_bytes[MAX_CARDS];
    uint64_t noted_peak_bytes[MAX_CARDS];
    uint64_t refused_ns; /* when an allocation last proved hopeless, or 0 */
    uint32_t listed_pid; /* as the driver lists it, or 0 */
    device_list devices; /* a range, and a lease that is taken again, must see outside use */
} member;

/* `job` must outlive it. It joins the record on first use. */
member member_make(const job_link *job);

/* Starts afresh in a forked child, which has no part in its parent's charges. */
void member_forget_parent(member *self);

/* The index of a card in the job's lease, or -1. */
int member_card(const member *self, const char *uuid);

/* For a lease with no owner, once the job's record is that lease's. */
vrl_status member_join(member *self);

/* Stays joined and keeps the lease: it renews if the owner has not, and takes the lease again if it
 * has ended. Fails only when the lease has lost its promise and its room is taken. */
vrl_status member_keep_up(member *self);

/* What the job's other processes use of a card. It does not join, so a program that only looks, as
 * nvidia-smi does, keeps no lease alive. */
uint64_t member_others_bytes(const member *self, unsigned card);

/* Makes this process's charge `bytes`, unless that takes the job above `limit_bytes`. */
bool member_charge(member *self, unsigned card, uint64_t bytes, uint64_t limit_bytes);

/* These are for when the job's promise does not cover a charge. */

typedef struct range_reach {
    uint64_t bytes;            /* the most that the whole job could be charged */
    uint64_t giving_way_bytes; /* the part of that which others would have to give up first */
} range_reach;

range_reach member_reach(member *self, unsigned card);

/* For a range: adds to this process's charge, if `kept_bytes` more would fit too. With `hooks` it
 * waits while others give way, and in a job with no size for as long as it could ever fit. */
bool member_grow(member *self, unsigned card, uint64_t more_bytes, uint64_t kept_bytes,
                 const wait_hooks *hooks);

/* For a swapped job whose wake is chosen: adds up to `most_bytes` to this process's charge, as far
 * as others have left the room. False, with nothing added, once it is not chosen or is awake. */
bool member_fill(member *self, unsigned card, uint64_t most_bytes, uint64_t *out_added_bytes);

/* As member_keep_up(), but it waits while others give way, as a growth does. */
vrl_status member_keep_up_or_wait(member *self, const wait_hooks *hooks);

/* As member_keep_up(), but it queues until the lease has its promise again. Only for a process that
 * holds no memory: two that did could wait for each other. */
vrl_status member_keep_up_or_queue(member *self, const wait_hooks *hooks);

/* For a job whose owner has gone: one look for its room, if it is swapped out. Call it again within
 * a second until it gives true, or else end the request. */
bool member_wake_lease(member *self, promise_request *wake);
/* For when this process's memory is then back. False: a sibling is writing, so try again later. */
bool member_note_swapped_in(member *self, const uint64_t bytes[MAX_CARDS]);

/* For member_charges.c. */
bool member_open_ledger(member *self);
void member_stay_joined(member *self);
void member_read_again(member *self);

/* For after an allocation has succeeded. */
void member_note_peak(member *self, unsigned card);

/* Lets others tell that the process which the driver lists as `pid` is part of the job. */
void member_show_pid(member *self, uint32_t pid);

#endif
