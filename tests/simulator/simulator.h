/* A simulator of the ledger: made-up jobs that follow the real policy_plan(), in simulated time. */
#ifndef VRL_TESTS_SIMULATOR_H
#define VRL_TESTS_SIMULATOR_H

#include "ledger/policy/plan.h"
#include "ledger/policy/target_delay.h"

#define MOST_JOBS 24
#define MOST_CARDS 3
#define USERS 2
#define TOTAL 1200
#define CAPACITY 1000
#define CONTEXT 8
#define TICK_NS (100 * MILLISECOND)
#define IDLE_NS SECOND
#define SWITCH_NS (2 * SECOND)
#define NEVER UINT64_MAX

/* Rules that the jobs follow by themselves. They are numbered after the plan's. */
typedef enum habit {
    HABIT_BLOCKED = RULE_COUNT, /* a job whose allocation waits is not idle */
    HABIT_TICKET,               /* it keeps its place until it has used a whole turn */
    HABIT_BACK_OFF,
    HABIT_NEW_ARRIVAL, /* a sized job that wakes from idleness ranks as one */
    HABIT_RANGE_FAILS  /* a growth that is not chosen does */
} habit;

typedef enum ending {
    ENDS,      /* when its work is done */
    IS_STREAM, /* and another like it arrives at once */
    NEVER_ENDS
} ending;

/* What a job is asked as, what its program does, and what goes wrong with it. */
typedef struct job_script {
    gives_way gives_way;
    uint64_t min_bytes;
    uint64_t max_bytes;
    uint64_t step_bytes;
    uint64_t size_bytes;   /* what a job with no size grows to */
    unsigned growth_steps; /* it and a range get there in so many; with 0, they vary at random */
    int32_t priority;
    int64_t uid;
    uint32_t cards;
    unsigned need;
    ending ending;
    bool is_batch;

    uint64_t arrival_ns;
    uint64_t work_ns;
    uint64_t burst_ns; /* one that swaps when idle works this long at a time, */
    uint64_t pause_ns; /* and pauses for up to this long */
    bool is_punctual;  /* for just that long */
    unsigned lateness; /* it acts at one tick in so many */

    uint64_t death_ns;
    uint64_t hang_ns;
    uint64_t thaw_ns;
    uint64_t stuck_until_ns; /* it cannot shrink or swap before this */
    bool sticks_when_out;    /* its first swap works, but it cannot give up its remainder */
} job_script;

typedef enum job_phase {
    NOT_ARRIVED,
    QUEUED,
    RUNNING,
    COMING_TO_REST,
    MOVING_OUT,
    SWAPPED_OUT,
    MOVING_IN,
    ENDED
} job_phase;

typedef struct job {
    job_script script;
    job_phase phase;
    lease_record *lease;    /* NULL until its first charge is pending */
    lease_record *request;  /* or NULL */
    lease_record *deferred; /* an allocation that waits at the shut gate, or NULL */
    bool is_pending;        /* its request is published as a charge, and not yet checked */
    uint64_t pending_since_ns;
    uint32_t pending_cards;
    uint64_t allocated_bytes[MOST_CARDS]; /* in truth, in its lease's order */
    uint64_t target_bytes[MOST_CARDS];    /* of its latest move out */
    uint64_t resident_bytes;              /* what it has when all is on the card */

    uint64_t worked_ns;
    uint64_t burst_left_ns;
    uint64_t paused_since_ns;
    uint64_t next_burst_ns;
    uint64_t next_resize_ns; /* of a range, in its working time */
    uint64_t phase_end_ns;
    uint64_t hindered_ns;
    uint64_t last_asked_ns;
    bool rests_as_idle;
    bool must_wake;
    bool was_protected;
    bool was_chosen;
    bool has_woken;
    target_delay delay;

    uint64_t idle_ns;
    /* With no size. */
    bool is_asleep;
    bool is_blocked;
    bool has_used_turn;
    uint64_t slept_since_ns;
    uint64_t hopeless_since_ns;

    unsigned swaps;   /* since the latest event */
    uint64_t wait_ns; /* for how long it has had work, and done none */
    uint64_t longest_wait_ns;
    uint64_t woke_ns;
    unsigned short_stays;
} job;

typedef struct history {
    uint64_t seed;
    uint64_t random;
    bool wakes_by_old_rule;
    bool has_no_sizes;
    bool is_traced;
    uint32_t left_out; /* a bit for each policy_rule and habit */

    unsigned card_count;
    uint64_t quota_bytes;
    uint64_t patience_ns;
    uint64_t turn_ns;
    uint64_t ram_bytes;
    uint64_t disk_bytes;
    outside_use outside[MOST_CARDS];
    keep_free kept;
    job jobs[MOST_JOBS];
    unsigned job_count;

    uint64_t now_ns;
    uint64_t event_ns; /* of the latest thing that the plan did not cause */
    uint64_t change_ns;
    uint64_t progress_ns; /* when a job that ends last worked */
    vrl_lease_id last_id;
    uint64_t swaps;
    uint64_t fills;
    uint64_t refusals;   /* of jobs with no size */
    uint64_t full_disks; /* swaps that found no room on the host */
    uint64_t most_contexts;
    const char *violation;
} history;

/* A plan, with the snapshot that it points into. */
typedef struct sighting {
    lease_record *holders[MOST_JOBS];
    queue_entry waiters[2 * MOST_JOBS];
    policy_snapshot in;
    lease_plan plan;
} sighting;

static inline bool leaves_out(const history *self, habit which)
{
    return self->left_out >> which & 1;
}

static inline bool has_come(const history *self, uint64_t time_ns, uint64_t elapsed_ns)
{
    return time_ns <= self->now_ns && self->now_ns - time_ns < elapsed_ns;
}

/* main.c */
void history_tick(history *self);

/* rules.c */
bool rules_are_all_needed(bool is_traced);

/* random.c */
uint64_t random_below(history *self, uint64_t end);

/* scripts.c */
/* One card that is all there for the leases, and no job yet. */
void history_begin(history *self);
void history_make_up(history *self);

/* ledger.c */
lease_record *request_for(history *self, const job *who, uint64_t want_bytes, uint64_t arrival_ns);
void sighting_take(const history *self, const lease_record *request, bool skips_queue,
                   sighting *out);
/* NULL if the record was not there yet. */
const plan_entry *sighting_find(const sighting *self, const lease_record *record);

/* participant.c */
void job_live(history *self, job *who, uint64_t elapsed_ns);
void job_act(history *self, job *who, const sighting *seen);
void job_clear(job *who);

/* turns.c */
bool job_takes_turns(const job *who);
/* Turns its first request into a lease with nothing. */
void turns_arrive(history *self, job *who);
void turns_keep_time(history *self, job *who, bool has_work, uint64_t elapsed_ns);
uint64_t turns_next_size(history *self, const job *who);
bool turns_is_refused(history *self, job *who);

/* checks.c */
void note_event(history *self, const job *who, const char *what);
void note_change(history *self, const job *who, const char *what);
void note_move(history *self, const job *who, const char *what);
void note_swap(history *self, job *who);
void check_room(history *self);
void check_refusal(history *self, const job *who);
/* Whether a job that must end is still there. */
bool has_work_left(const history *self);

#endif
