/* What is particular to a job with no size: its timers, and allocations that wait. */
#include "simulator.h"

#include "ledger/policy/placement.h"

#include <stdlib.h>

bool job_takes_turns(const job *who)
{
    return who->script.gives_way == GIVES_WAY_IN_TURNS;
}

void turns_arrive(history *self, job *who)
{
    sighting seen;
    sighting_take(self, NULL, false, &seen);
    lease_record *own = lease_copy(who->request, policy_place(&seen.in, who->request, ALL_CARDS));
    plan_free(&seen.plan);
    if (!own)
        abort();
    free(who->request);
    who->request = NULL;
    who->lease = own;
    who->phase = SWAPPED_OUT;
    who->is_asleep = true;
    own->state = LEASE_SWAPPED;
    own->idle_since_ns = self->now_ns;
    own->clock = (turn_clock){.switch_ns = SWITCH_NS, .turn_ns = self->turn_ns};
    own->host_bytes = self->ram_bytes;
    for (lease_card *card = own->cards; card < own->cards + own->count; card++) {
        card->charge_bytes = card->min_bytes;
        card->want_bytes = 0;
        card->outside_bytes = self->outside[card->key].bytes;
    }
}

/* Each of these may change the order, so the moves that follow have a cause. */
static void note_timers(history *self, const job *who, uint64_t elapsed_ns)
{
    const turn_clock *clock = &who->lease->clock;
    uint64_t since_ns = clock->running_since_ns;
    bool has_one = !since_ns &&
                   (self->now_ns - clock->ticket_ns - clock->used_ns) % clock->turn_ns < elapsed_ns;
    has_one |= has_come(self, since_ns + SWITCH_NS, elapsed_ns);
    const uint64_t turns_ns[] = {clock->turn_ns, SWITCHES_PER_SERVICE_TURN * SWITCH_NS};
    for (size_t i = 0; i < (who->script.ending == NEVER_ENDS ? 2U : 1U); i++)
        has_one |= has_come(self, since_ns + turns_ns[i] - clock->used_ns, elapsed_ns) ||
                   has_come(self, clock->woke_ns + turns_ns[i], elapsed_ns);
    if (has_one && !who->is_asleep)
        note_event(self, who, NULL);
}

void turns_keep_time(history *self, job *who, bool has_work, uint64_t elapsed_ns)
{
    lease_record *own = who->lease;
    if (who->is_asleep && has_work) {
        if (who->slept_since_ns && !leaves_out(self, HABIT_BACK_OFF))
            who->idle_ns = turn_clock_back_off(&own->clock, who->idle_ns, IDLE_NS,
                                               self->now_ns - who->slept_since_ns);
        turn_clock_wake(&own->clock, self->now_ns);
        who->is_asleep = false;
        who->slept_since_ns = own->idle_since_ns = 0;
        note_event(self, who, "has work");
    }
    who->is_asleep |= own->idle_since_ns != 0;
    if (own->state == LEASE_RESIDENT && !who->is_blocked)
        turn_clock_run(&own->clock, self->now_ns);
    else
        turn_clock_stop(&own->clock, who->has_used_turn || leaves_out(self, HABIT_TICKET),
                        self->now_ns);
    note_timers(self, who, elapsed_ns);
}

uint64_t turns_next_size(history *self, const job *who)
{
    uint64_t size_bytes = who->script.size_bytes;
    if (who->script.growth_steps)
        return min_u64(size_bytes, who->resident_bytes + size_bytes / who->script.growth_steps + 1);
    return random_below(self, 6) ? size_bytes : CONTEXT + random_below(self, size_bytes - CONTEXT);
}

/* By a plan of its own, since others may have acted on the tick's. */
bool turns_is_refused(history *self, job *who)
{
    sighting own;
    sighting_take(self, who->request, false, &own);
    decision answer = own.plan.request->answer;
    plan_free(&own.plan);
    clock_track_since(&who->hopeless_since_ns, answer.is_hopeless, self->now_ns);
    return !answer.may_wait ||
           (who->hopeless_since_ns && self->now_ns - who->hopeless_since_ns >= CROWDED_GRACE_NS);
}
