/* For each rule of the plan, a history that goes well with it and badly without. */
#include "simulator.h"

#include <stdio.h>

#define LARGE 700
#define LENGTH_NS (10 * MINUTE)
#define TURN_NS (20 * SECOND)

static job_script *add(history *self, gives_way how, uint64_t bytes, uint64_t arrival_seconds)
{
    job_script *out = &self->jobs[self->job_count++].script;
    bool has_no_size = how == GIVES_WAY_IN_TURNS;
    *out = (job_script){.gives_way = how,
                        .min_bytes = has_no_size ? CONTEXT : bytes,
                        .max_bytes = has_no_size ? TOTAL : bytes,
                        .size_bytes = bytes,
                        .growth_steps = 1,
                        .cards = 1,
                        .need = 1,
                        .arrival_ns = HOUR + arrival_seconds * SECOND,
                        .work_ns = NEVER,
                        .lateness = 1,
                        .death_ns = NEVER,
                        .hang_ns = NEVER,
                        .thaw_ns = NEVER};
    return out;
}

static job_script *add_training(history *self, uint64_t bytes, uint64_t arrival_seconds)
{
    return add(self, GIVES_WAY_IN_TURNS, bytes, arrival_seconds);
}

static job_script *serving(job_script *out, uint64_t burst_ns, uint64_t pause_ns)
{
    out->ending = NEVER_ENDS;
    out->burst_ns = burst_ns;
    out->pause_ns = pause_ns;
    out->is_punctual = true;
    return out;
}

static job_script *lasting(job_script *out, uint64_t seconds, ending how)
{
    out->work_ns = seconds * SECOND;
    out->ending = how;
    return out;
}

/* The first job is the one to watch. */

static void beside_a_stream_of_short_jobs(history *self)
{
    add_training(self, LARGE, 0);
    lasting(add_training(self, LARGE, 1), 10, IS_STREAM);
    lasting(add_training(self, LARGE, 2), 10, IS_STREAM);
}

static void beside_a_server_that_wakes_often(history *self)
{
    add_training(self, LARGE, 0);
    serving(add_training(self, LARGE, 1), 2 * TICK_NS, 4 * SECOND);
}

static void a_request_while_a_training_is_new(history *self)
{
    serving(add_training(self, LARGE, 0), SECOND, 100 * SECOND);
    add_training(self, LARGE, 99);
}

static void a_first_turn_is_interrupted(history *self)
{
    lasting(add_training(self, LARGE, 0), 30, ENDS);
    lasting(add(self, GIVES_WAY_NEVER, LARGE, 4), 5, ENDS)->priority = 1;
    lasting(add_training(self, LARGE, 13), 30, ENDS);
}

static void two_busy_servers(history *self)
{
    add_training(self, LARGE, 0)->ending = NEVER_ENDS;
    add_training(self, LARGE, 0)->ending = NEVER_ENDS;
}

static void a_waiter_behind_later_jobs(history *self)
{
    lasting(add(self, GIVES_WAY_NEVER, 900, 5), 30, ENDS);
    lasting(add(self, GIVES_WAY_NEVER, 300, 0), 60, ENDS);
    add_training(self, 300, 10);
}

static void a_sized_job_comes_between_turns(history *self)
{
    add_training(self, 900, 0);
    add(self, GIVES_WAY_NEVER, 400, 10);
    lasting(add_training(self, 300, 30), 30, ENDS);
}

static void three_that_ram_cannot_hold(history *self)
{
    self->ram_bytes = 200;
    for (uint64_t i = 0; i < 3; i++)
        lasting(add_training(self, 800, i), 100, ENDS);
}

static void a_crowd_at_once(history *self)
{
    while (self->job_count < MOST_JOBS)
        lasting(add_training(self, 400, 0), 10, ENDS)->growth_steps = 4;
}

static void a_growth_waits_while_a_later_job_runs(history *self)
{
    add_training(self, 800, 1)->growth_steps = 2;
    add(self, GIVES_WAY_NEVER, 400, 0);
    add_training(self, 400, 10);
}

static void two_need_the_whole_card(history *self)
{
    for (int i = 0; i < 2; i++)
        lasting(add_training(self, TOTAL - CONTEXT / 2, 0), 10, ENDS);
}

static void a_growth_waits_for_long(history *self)
{
    job_script *grower = lasting(add_training(self, 800, 1), 30, ENDS);
    grower->growth_steps = 2;
    lasting(add(self, GIVES_WAY_NEVER, 400, 0), 60, ENDS);
    add(self, GIVES_WAY_NEVER, 300, 30);
}

static void a_training_is_interrupted_often(history *self)
{
    add_training(self, LARGE, 0);
    add_training(self, 400, 1);
    serving(add_training(self, 500, 0), 2 * TICK_NS, 8 * SECOND)->priority = 1;
}

static void a_server_with_tiny_requests(history *self)
{
    serving(add_training(self, LARGE, 0), TICK_NS, 2 * SECOND)->priority = 1;
    add_training(self, LARGE, 1);
}

static void a_waiter_and_two_older_servers(history *self)
{
    lasting(add(self, GIVES_WAY_NEVER, 900, 20), 30, ENDS);
    serving(add(self, GIVES_WAY_WHEN_IDLE, 450, 0), 5 * SECOND, 3 * SECOND);
    serving(add(self, GIVES_WAY_WHEN_IDLE, 450, 4), 5 * SECOND, 3 * SECOND);
}

static void beside_a_sweep(history *self)
{
    add_training(self, LARGE, 0);
    for (uint64_t i = 1; i <= 6; i++)
        lasting(add_training(self, LARGE, i), 100, ENDS)->is_batch = true;
}

static void two_ranges_grow(history *self)
{
    for (int i = 0; i < 2; i++) {
        job_script *range = lasting(add(self, GIVES_WAY_NEVER, 450, 0), 30, ENDS);
        range->max_bytes = range->size_bytes = LARGE;
    }
}

static bool has_ended(const history *self)
{
    return self->jobs[0].phase == ENDED;
}

static bool all_have_ended(const history *self)
{
    bool have_all = true;
    for (unsigned i = 0; i < self->job_count; i++)
        have_all &= self->jobs[i].phase == ENDED;
    return have_all;
}

static bool waits_at_most_five_turns(const history *self)
{
    return self->jobs[0].longest_wait_ns <= 5 * TURN_NS;
}

static bool waits_at_most_ten_seconds(const history *self)
{
    return self->jobs[0].longest_wait_ns <= 10 * SECOND;
}

static bool always_stays_for_a_switch(const history *self)
{
    return self->jobs[0].short_stays == 0;
}

static bool seldom_swaps(const history *self)
{
    return self->swaps <= 10;
}

/* Once for the interruption, and once after each job's first turn. */
static bool swaps_three_times(const history *self)
{
    return all_have_ended(self) && self->swaps == 3;
}

static bool has_few_contexts(const history *self)
{
    return all_have_ended(self) && self->most_contexts * CONTEXT < CAPACITY / 7;
}

static bool works_a_quarter_of_the_time(const history *self)
{
    return self->jobs[0].worked_ns >= LENGTH_NS / 4;
}

/* A switch's time is lost at each end of a turn. */
static bool works_nearly_half_of_the_time(const history *self)
{
    return self->jobs[0].worked_ns >= LENGTH_NS * 2 / 5 && self->jobs[2].phase == ENDED;
}

static const struct {
    const char *name;
    unsigned rule; /* a policy_rule, or RULE_COUNT and a habit */
    void (*set_up)(history *self);
    bool (*goes_well)(const history *self);
} cases[] = {
    {"owed", RULE_OWED, beside_a_stream_of_short_jobs, waits_at_most_five_turns},
    {"stay", RULE_STAY, beside_a_server_that_wakes_often, always_stays_for_a_switch},
    {"woken", RULE_WOKEN, a_request_while_a_training_is_new, waits_at_most_ten_seconds},
    {"first turn", RULE_FIRST_TURN, a_first_turn_is_interrupted, swaps_three_times},
    {"service turns", RULE_SERVICE_TURNS, two_busy_servers, waits_at_most_ten_seconds},
    {"patience", RULE_PATIENCE, a_waiter_behind_later_jobs, has_ended},
    {"room kept", RULE_ROOM_KEPT, a_sized_job_comes_between_turns, waits_at_most_five_turns},
    {"host space", RULE_HOST_SPACE, three_that_ram_cannot_hold, all_have_ended},
    {"load control", RULE_LOAD_CONTROL, a_crowd_at_once, has_few_contexts},
    {"wake with growth", RULE_WAKE_WITH_GROWTH, a_growth_waits_while_a_later_job_runs,
     seldom_swaps},
    {"deadlock", RULE_DEADLOCK, two_need_the_whole_card, all_have_ended},
    {"batch", RULE_BATCH, beside_a_sweep, works_nearly_half_of_the_time},
    {"blocked is not idle", HABIT_BLOCKED, a_growth_waits_for_long, has_ended},
    {"ticket", HABIT_TICKET, a_training_is_interrupted_often, works_a_quarter_of_the_time},
    {"back-off", HABIT_BACK_OFF, a_server_with_tiny_requests, seldom_swaps},
    {"new arrival", HABIT_NEW_ARRIVAL, a_waiter_and_two_older_servers, has_ended},
    {"a range never waits", HABIT_RANGE_FAILS, two_ranges_grow, all_have_ended},
};

static bool goes_well(size_t index, uint32_t left_out, bool is_traced)
{
    static history self;
    self = (history){.is_traced = is_traced, .left_out = left_out};
    history_begin(&self);
    self.turn_ns = TURN_NS;
    self.patience_ns = 30 * SECOND;
    cases[index].set_up(&self);
    while (self.now_ns < HOUR + LENGTH_NS && (!self.violation || left_out))
        history_tick(&self);
    bool is_well = cases[index].goes_well(&self) && (!self.violation || left_out);
    if (self.violation && !left_out)
        printf("%s\n", self.violation);
    for (unsigned i = 0; i < self.job_count; i++)
        job_clear(&self.jobs[i]);
    return is_well;
}

bool rules_are_all_needed(bool is_traced)
{
    bool are_all = true;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bool with = goes_well(i, 0, is_traced);
        bool without = goes_well(i, 1U << cases[i].rule, is_traced);
        printf("%s: %s with it, %s without\n", cases[i].name, with ? "well" : "badly",
               without ? "well" : "badly");
        are_all &= with && !without;
    }
    return are_all;
}
