/* The jobs that this process is part of: one, or several where `vramlet run` is nested or the
 * environment gives a budget too. A charge on a card goes to each job that holds that card.
 * Callers hold the accounts' lock. */
#ifndef VRL_PRELOAD_JOBS_H
#define VRL_PRELOAD_JOBS_H

#include "ledger/internal.h"

/* Call once, before the rest. False if this process is in no job, and nothing is to be held. */
bool jobs_load(void);
/* For a process that was in none, or only in its parent's. `text` is as in VRAMLET_JOB. */
vrl_status jobs_join(const char *text);
void jobs_forget_parent(void);

/* The one that can be parked, or NULL. Finding it needs no lock. */
member *jobs_parkable(void);
bool jobs_have_no_size(void);

/* What a charge must leave free of each budget. Kernels that load on first use take memory in calls
 * that cannot be refused, so some is kept back for them, less what they have already taken. */
typedef struct headroom {
    bool is_kept;
    uint64_t spent_bytes;
} headroom;

/* Makes this process's charge on a card `bytes`; jobs_charge() only if every job has room. */
bool jobs_charge(const char *uuid, uint64_t old_bytes, uint64_t bytes, headroom keep);
void jobs_force(const char *uuid, uint64_t bytes);

/* Renews the leases on a card where their owners have not. */
void jobs_keep_up(const char *uuid);
void jobs_note_peak(const char *uuid);
/* Lets others tell that this process, which NVML lists as `pid`, is part of its jobs. */
void jobs_show_pid(const char *uuid, uint32_t pid);

/* The card as the program should see it: the tightest budget. */
typedef struct budget_view {
    uint64_t total_bytes;
    bool is_whole_card; /* no size limits it */
    uint64_t free_bytes;
    uint64_t giving_way_bytes; /* the part of that which is still others', until it is asked for */
    bool is_exceeded;
    bool is_parked; /* so what is free on the card says nothing about what it will get */
    bool is_short;  /* for the caller to set: the card has less free than the budget */
    /* Of the job that has the least free. */
    uint64_t budget_bytes;
    bool is_crowded; /* the budget is less than the end of its range */
    uint64_t used_bytes;
    const job_link *job;
    uint32_t key;       /* the card's, in that job's lease */
    const char *origin; /* the option or variable that set the budget */
} budget_view;

/* False if no job caps that card. */
bool jobs_view(const char *uuid, headroom keep, budget_view *out);

/* A budget that ran out is told only if the job then fails. A job that can get nothing at all is
 * told at once, the first time. */
void jobs_note_refusal(const char *uuid, uint64_t asked_bytes);

#endif
