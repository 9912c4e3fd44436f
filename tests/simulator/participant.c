/* What a job's program does, and how its owner follows the plan: as `vramlet run`, the preload and
 * an elastic holder do. All that act in one tick act on the same plan, so their charges race. */
#include "simulator.h"

#include <stdio.h>
#include <stdlib.h>

#define BACK_OFF_NS (5 * SECOND)
#define HINDRANCE_SHOWN_NS MINUTE
#define MOVED_BYTES_PER_TICK UINT64_C(40)
#define DISK_BYTES_PER_TICK UINT64_C(2)

static void drop_request(job *who)
{
    free(who->request);
    who->request = NULL;
    who->is_pending = false;
}

void job_clear(job *who)
{
    drop_request(who);
    free(who->lease);
    free(who->deferred);
    *who = (job){.script = who->script, .phase = ENDED, .longest_wait_ns = who->longest_wait_ns};
}

static void set_use(job *who, uint64_t bytes)
{
    for (unsigned i = 0; i < who->lease->count; i++)
        who->lease->cards[i].counted_bytes = bytes;
}

static void allocate(job *who, uint64_t bytes)
{
    for (unsigned i = 0; i < who->lease->count; i++)
        who->allocated_bytes[i] = bytes;
    set_use(who, bytes);
}

static void restore_use(job *who)
{
    for (unsigned i = 0; i < who->lease->count; i++)
        who->lease->cards[i].counted_bytes = who->allocated_bytes[i];
}

/* As the supervisor does before and after a move. */
static void publish_swapped(job *who, bool is_moving)
{
    lease_record *lease = who->lease;
    lease->flags = (lease->flags & ~(uint64_t)LEASE_MOVING) | (is_moving ? LEASE_MOVING : 0);
    for (unsigned i = 0; i < lease->count; i++) {
        lease->cards[i].movable_bytes = sub_or_zero(who->allocated_bytes[i], CONTEXT);
        lease->cards[i].swapped_bytes = who->resident_bytes - who->allocated_bytes[i];
    }
}

static bool is_hung(const history *self, const job *who)
{
    return self->now_ns >= who->script.hang_ns && self->now_ns < who->script.thaw_ns;
}

static bool has_bursts(const job *who)
{
    return who->script.gives_way >= GIVES_WAY_WHEN_IDLE && who->script.burst_ns;
}

static bool is_busy(const job *who)
{
    return !has_bursts(who) || who->burst_left_ns > 0 || who->deferred;
}

static bool is_growing(const job *who)
{
    return who->request && who->request->flags & LEASE_IS_HELD && lease_is_range(who->lease) &&
           who->lease->state == LEASE_RESIDENT;
}

static void resize_range(history *self, job *who)
{
    const job_script *script = &who->script;
    uint64_t bytes = script->size_bytes ? turns_next_size(self, who)
                                        : CONTEXT + random_below(self, script->max_bytes - CONTEXT);
    who->next_resize_ns =
        who->worked_ns +
        (script->growth_steps ? TICK_NS : SECOND + random_below(self, 100) * TICK_NS);
    if (script->size_bytes && bytes == who->resident_bytes)
        return;
    if (who->resident_bytes < bytes)
        who->lease->clock.grew_ns = self->now_ns;
    note_event(self, who, "allocates or frees");
    if (bytes <= max_u64(who->resident_bytes, script->min_bytes))
        allocate(who, who->resident_bytes = bytes);
    else
        who->request = request_for(self, who, bytes, self->now_ns);
}

static void work(history *self, job *who, uint64_t elapsed_ns)
{
    who->worked_ns += elapsed_ns;
    if (who->script.ending == ENDS)
        self->progress_ns = self->now_ns;
    who->wait_ns = 0;
    who->paused_since_ns = self->now_ns;
    if (has_bursts(who)) {
        who->burst_left_ns = sub_or_zero(who->burst_left_ns, elapsed_ns);
        who->next_burst_ns =
            self->now_ns + (who->script.is_punctual ? who->script.pause_ns
                                                    : random_below(self, who->script.pause_ns));
    }
    if (who->worked_ns >= who->script.work_ns) {
        note_event(self, who, "ends");
        job_clear(who);
        who->phase = who->script.ending == IS_STREAM ? NOT_ARRIVED : ENDED;
    } else if (lease_is_range(who->lease) && who->worked_ns >= who->next_resize_ns) {
        resize_range(self, who);
    }
}

static void follow_idleness(history *self, job *who)
{
    lease_record *lease = who->lease;
    if (!is_busy(who) && self->now_ns >= who->next_burst_ns) {
        who->burst_left_ns = who->script.burst_ns;
        note_event(self, who, "gets a request");
    }
    if (who->phase != RUNNING)
        return;
    bool is_calling =
        is_growing(who) && job_takes_turns(who) ? !leaves_out(self, HABIT_BLOCKED) : is_busy(who);
    bool is_idle = !is_calling && self->now_ns >= who->paused_since_ns + who->idle_ns;
    if (is_idle == (lease->idle_since_ns != 0))
        return;
    lease->idle_since_ns = is_idle ? self->now_ns : 0;
    lease->queued_ns =
        is_idle || leaves_out(self, HABIT_NEW_ARRIVAL) ? lease->queued_ns : self->now_ns;
    note_event(self, who, is_idle ? "is idle" : "is busy");
}

void job_live(history *self, job *who, uint64_t elapsed_ns)
{
    const job_script *script = &who->script;
    if (who->phase != ENDED && self->now_ns >= script->death_ns) {
        note_event(self, who, "is killed");
        job_clear(who);
    }
    if (has_come(self, script->hang_ns, elapsed_ns) ||
        has_come(self, script->thaw_ns, elapsed_ns) ||
        has_come(self, script->stuck_until_ns, elapsed_ns))
        note_event(self, who, "hangs or recovers");
    if (who->phase == ENDED || is_hung(self, who) || self->now_ns < script->arrival_ns)
        return;
    if (who->phase == NOT_ARRIVED) {
        who->phase = QUEUED;
        who->request = request_for(self, who, script->min_bytes, self->now_ns);
        who->burst_left_ns = script->burst_ns;
        who->idle_ns = IDLE_NS;
        note_event(self, who, "arrives");
        if (job_takes_turns(who))
            turns_arrive(self, who);
    }
    who->wait_ns += is_busy(who) ? elapsed_ns : 0;
    who->longest_wait_ns = max_u64(who->longest_wait_ns, who->wait_ns);
    if (who->request)
        who->request->heartbeat_ns = self->now_ns;
    if (who->phase == QUEUED)
        return;
    if (!who->is_pending)
        who->lease->heartbeat_ns = self->now_ns;
    if (self->now_ns - who->hindered_ns > HINDRANCE_SHOWN_NS)
        who->lease->hindrance = 0;
    follow_idleness(self, who);
    if (job_takes_turns(who))
        turns_keep_time(self, who,
                        who->phase == RUNNING ? !who->lease->idle_since_ns : is_busy(who),
                        elapsed_ns);
    if (who->phase == RUNNING && is_busy(who) && !is_growing(who))
        work(self, who, elapsed_ns);
}

static void publish_charge(history *self, job *who, const plan_entry *ready)
{
    who->is_pending = true;
    who->pending_since_ns = self->now_ns;
    who->pending_cards = ready->answer.chosen;
    note_change(self, who, "publishes a charge");
    if (is_growing(who)) {
        set_use(who, who->request->cards[0].want_bytes);
        return;
    }
    if (!who->lease && !(who->lease = lease_copy(who->request, who->pending_cards)))
        abort();
    who->lease->need = who->lease->count;
    who->lease->heartbeat_ns = self->now_ns;
    for (unsigned i = 0, count = 0; i < ready->count; i++) {
        if (who->pending_cards >> i & 1) {
            who->lease->cards[count].want_bytes = 0;
            who->lease->cards[count++].pending_bytes = ready->cards[i].target_bytes;
        }
    }
}

static bool passes_check(const history *self, const job *who)
{
    lease_record *narrowed = lease_copy(who->request, who->pending_cards);
    if (!narrowed)
        abort();
    narrowed->need = narrowed->count;
    sighting again;
    sighting_take(self, narrowed, who->phase == RUNNING && lease_shrinks(who->lease), &again);
    bool passes = again.plan.request->answer.is_ready;
    for (unsigned i = 0; !is_growing(who) && i < narrowed->count; i++)
        passes &= again.plan.request->cards[i].target_bytes == who->lease->cards[i].pending_bytes &&
                  self->now_ns - who->pending_since_ns <= PENDING_NS;
    plan_free(&again.plan);
    free(narrowed);
    return passes;
}

static void confirm_charge(history *self, job *who)
{
    lease_record *lease = who->lease;
    uint64_t least_bytes = NEVER;
    for (unsigned i = 0; i < lease->count; i++) {
        lease_set_charge(lease, i, lease->cards[i].pending_bytes);
        least_bytes = min_u64(least_bytes, lease->cards[i].charge_bytes);
    }
    if (who->phase == RUNNING) {
        allocate(who, least_bytes);
        note_move(self, who, "borrows");
        return;
    }
    lease->state = LEASE_RESIDENT;
    lease->flags &= ~(uint64_t)LEASE_MOVING;
    lease->idle_since_ns = 0;
    lease->granted_ns = self->now_ns;
    lease->queued_ns = who->request->rank.arrival_ns;
    who->resident_bytes =
        who->phase == QUEUED ? least_bytes : min_u64(who->resident_bytes, least_bytes);
    if (who->phase == QUEUED) {
        who->phase = RUNNING;
        allocate(who, least_bytes);
        note_event(self, who, "starts");
    } else {
        who->phase = MOVING_IN;
        who->has_woken = true;
        who->is_blocked = false;
        note_move(self, who, "wakes");
    }
}

static void settle_charge(history *self, job *who)
{
    bool passes = passes_check(self, who);
    bool is_queued = who->phase == QUEUED || who->phase == SWAPPED_OUT;
    if (passes && is_growing(who)) {
        allocate(who, who->resident_bytes = who->request->cards[0].want_bytes);
        lease_drop_wake_charge(who->lease);
        note_event(self, who, "grows");
    } else if (passes) {
        confirm_charge(self, who);
    }
    note_change(self, who, passes ? "confirms" : "withdraws");
    restore_use(who);
    for (unsigned i = 0; i < who->lease->count; i++)
        who->lease->cards[i].pending_bytes = 0;
    who->is_pending = false;
    if (passes || (!is_queued && lease_shrinks(who->lease)))
        drop_request(who);
    if (who->phase == QUEUED) {
        free(who->lease);
        who->lease = NULL;
    }
}

/* The rule that once kept two jobs parking and waking for ever: a job that wakes judges the waiters
 * by what the others hold now, and not by what they will give up. */
static void wake_by_old_rule(history *self, job *who)
{
    for (job *each = self->jobs; each < self->jobs + self->job_count; each++)
        if (each->lease && lease_swaps(each->lease) && each->lease->state == LEASE_RESIDENT)
            each->lease->gives_way = GIVES_WAY_NEVER;
    sighting own;
    sighting_take(self, who->request, false, &own);
    if (own.plan.request->answer.is_ready) {
        publish_charge(self, who, own.plan.request);
        settle_charge(self, who);
    }
    plan_free(&own.plan);
    for (job *each = self->jobs; each < self->jobs + self->job_count; each++)
        if (each->lease)
            each->lease->gives_way = each->script.gives_way;
}

static void wait_in_queue(history *self, job *who, const plan_entry *entry)
{
    lease_record *request = who->request;
    const decision *answer = &entry->answer;
    if (answer->is_ready) {
        publish_charge(self, who, entry);
    } else if (job_takes_turns(who)) {
        if (answer->is_first && !request->first_since_ns)
            request->first_since_ns = self->now_ns;
        if (!answer->is_hopeless)
            who->hopeless_since_ns = 0;
        if (is_growing(who) && (answer->is_hopeless || !answer->may_wait) &&
            turns_is_refused(self, who)) {
            check_refusal(self, who);
            note_event(self, who, "runs out of memory");
            job_clear(who);
        }
    } else if (is_growing(who) && !answer->chosen && !leaves_out(self, HABIT_RANGE_FAILS)) {
        drop_request(who);
        note_event(self, who, "is refused");
    } else if (!is_growing(who)) {
        if (answer->is_crowded_out != (request->crowded_since_ns != 0))
            request->crowded_since_ns = answer->is_crowded_out ? self->now_ns : 0;
        if (answer->is_first && !request->first_since_ns)
            request->first_since_ns = self->now_ns;
        bool is_protected =
            request->first_since_ns && self->now_ns >= request->first_since_ns + self->patience_ns;
        if (is_protected && !who->was_protected)
            note_event(self, who, "runs out of patience");
        who->was_protected = is_protected;
    }
}

static void follow_target(history *self, job *who, const plan_entry *entry)
{
    lease_card *card = &who->lease->cards[0];
    uint64_t target = entry->cards[0].target_bytes;
    uint64_t delayed = target_delay_apply(&who->delay, target, card->charge_bytes, self->now_ns);
    if (target < card->charge_bytes && self->now_ns >= who->script.stuck_until_ns) {
        card->charge_bytes =
            max_u64(target, sub_or_zero(card->charge_bytes, 10 * MOVED_BYTES_PER_TICK));
        allocate(who, card->charge_bytes);
        note_move(self, who, "shrinks");
        if (card->charge_bytes == target)
            who->lease->asked_since_ns = 0;
    }
    if (target < card->charge_bytes)
        who->last_asked_ns = self->now_ns;
    bool is_distrusted = who->lease->asked_since_ns &&
                         who->last_asked_ns - who->lease->asked_since_ns > SILENCE_NS &&
                         self->now_ns - who->last_asked_ns < STAYS_OVERDUE_NS;
    if (target >= card->charge_bytes && !is_distrusted)
        who->lease->asked_since_ns = 0;
    else if (!who->lease->asked_since_ns)
        who->lease->asked_since_ns = self->now_ns;
    if (delayed <= card->charge_bytes)
        return;
    who->request = request_for(self, who, delayed, self->now_ns);
    sighting own;
    sighting_take(self, who->request, true, &own);
    if (own.plan.request->answer.is_ready)
        publish_charge(self, who, own.plan.request);
    else
        drop_request(who);
    plan_free(&own.plan);
}

/* What the jobs have on the host, once they have reached their targets. `mover` may be NULL. */
static uint64_t host_bytes(const history *self, const job *mover)
{
    uint64_t bytes = 0;
    for (const job *each = self->jobs; each < self->jobs + self->job_count; each++) {
        for (unsigned i = 0; each->lease && lease_swaps(each->lease) && i < each->lease->count;
             i++) {
            bool moves = each == mover || each->phase == MOVING_OUT;
            bytes +=
                sub_or_zero(each->resident_bytes, min_u64(each->allocated_bytes[i],
                                                          moves ? each->target_bytes[i] : NEVER));
        }
    }
    return bytes;
}

/* False if it is stuck. */
static bool can_move(history *self, job *who)
{
    bool is_full = host_bytes(self, who) > self->ram_bytes + self->disk_bytes;
    if (!is_full && (self->now_ns >= who->script.stuck_until_ns ||
                     (who->script.sticks_when_out && who->phase == RUNNING)))
        return true;
    self->full_disks += is_full;
    if (is_full) /* the room may come with any move */
        note_event(self, who, "finds no room on the host");
    who->lease->hindrance = is_full ? VRL_HINDRANCE_HOST_RAM : VRL_HINDRANCE_BUSY;
    who->lease->retry_ns = self->now_ns + BACK_OFF_NS;
    who->hindered_ns = self->now_ns;
    who->swaps = 0; /* it tries again after the back-off */
    note_change(self, who, "cannot swap");
    return false;
}

static void begin_moving_out(job *who)
{
    who->phase = MOVING_OUT;
    who->lease->state = LEASE_SWAPPED;
    who->lease->hindrance = 0;
    publish_swapped(who, true);
}

static void come_to_rest(history *self, job *who)
{
    who->phase = RUNNING;
    if (!can_move(self, who) || (who->rests_as_idle && is_busy(who)))
        return;
    if (job_takes_turns(who)) {
        who->deferred = who->request;
        who->request = NULL;
        who->slept_since_ns = who->rests_as_idle ? self->now_ns : 0;
        who->short_stays += !who->rests_as_idle && self->now_ns < who->woke_ns + SWITCH_NS;
    }
    drop_request(who); /* a range's growth is asked for again after the wake */
    who->must_wake = !who->rests_as_idle;
    begin_moving_out(who);
    note_swap(self, who);
}

static void note_targets(job *who, const plan_entry *held)
{
    for (unsigned i = 0; i < held->count; i++)
        who->target_bytes[i] = held->cards[i].target_bytes;
}

/* One step toward the targets, from either side. True if it was there already. */
static bool move(history *self, job *who)
{
    bool is_there = true;
    bool is_by_disk = host_bytes(self, NULL) > self->ram_bytes;
    uint64_t step_bytes = is_by_disk ? DISK_BYTES_PER_TICK : MOVED_BYTES_PER_TICK;
    if (is_by_disk) /* such a move takes longer than any settling */
        self->event_ns = self->now_ns;
    for (unsigned i = 0; i < who->lease->count; i++) {
        uint64_t *bytes = &who->allocated_bytes[i];
        uint64_t before = *bytes;
        if (who->phase == MOVING_IN)
            *bytes = min_u64(before + step_bytes, who->resident_bytes);
        else
            *bytes -= min_u64(sub_or_zero(before, who->target_bytes[i]), step_bytes);
        is_there &= *bytes == before;
    }
    restore_use(who);
    note_change(self, who, NULL);
    return is_there;
}

static void move_out(history *self, job *who)
{
    if (!move(self, who))
        return;
    lease_record *lease = who->lease;
    who->phase = SWAPPED_OUT;
    publish_swapped(who, false);
    note_change(self, who, "is out");
    if (who->must_wake)
        who->request = request_for(self, who, lease_resident_bytes(lease, lease->cards),
                                   job_takes_turns(who) ? self->now_ns : lease->queued_ns + 1);
    if (who->slept_since_ns)
        who->slept_since_ns = self->now_ns;
    who->must_wake = false;
}

static void move_in(history *self, job *who)
{
    if (!move(self, who))
        return;
    who->phase = RUNNING;
    who->paused_since_ns = who->woke_ns = self->now_ns;
    if (job_takes_turns(who)) {
        who->lease->clock.running_since_ns = self->now_ns;
        if (!who->resident_bytes)
            who->lease->clock.grew_ns = self->now_ns;
        allocate(who, who->resident_bytes = max_u64(who->resident_bytes, CONTEXT));
        who->request = who->deferred;
        who->deferred = NULL;
    }
    if (!who->request)
        lease_drop_wake_charge(who->lease);
}

/* A chosen wake raises its use by what the plan showed, and keeps that if a second plan agrees. */
static void fill(history *self, job *who, const plan_entry *held)
{
    publish_swapped(who, true);
    for (unsigned i = 0; i < held->count; i++) {
        uint64_t *bytes = &who->allocated_bytes[i];
        uint64_t raised = min_u64(min_u64(held->cards[i].fill_bytes, who->resident_bytes),
                                  *bytes + MOVED_BYTES_PER_TICK);
        if (raised <= *bytes)
            continue;
        who->lease->cards[i].counted_bytes = raised;
        sighting again;
        sighting_take(self, NULL, false, &again);
        if (sighting_find(&again, who->lease)->cards[i].fill_bytes >= raised) {
            *bytes = raised;
            self->fills++;
            note_move(self, who, "fills");
        }
        plan_free(&again.plan);
        restore_use(who);
    }
    publish_swapped(who, false);
}

static void follow_plan(history *self, job *who, const sighting *seen)
{
    const plan_entry *held = sighting_find(seen, who->lease);
    const plan_entry *asked = sighting_find(seen, who->request);
    if (asked && (asked->answer.chosen != 0) != who->was_chosen && self->is_traced)
        printf("%8s    job %td is %schosen\n", "", who - self->jobs,
               who->was_chosen ? "no longer " : "");
    who->was_chosen = asked && asked->answer.chosen;
    if (held && job_takes_turns(who)) {
        who->is_blocked = held->is_blocked;
        who->has_used_turn = held->has_used_turn;
    }
    if (who->is_pending) {
        settle_charge(self, who);
    } else if (who->phase == RUNNING && held && held->must_swap) {
        who->phase = COMING_TO_REST;
        note_targets(who, held);
        who->rests_as_idle = who->lease->idle_since_ns != 0;
        who->phase_end_ns = self->now_ns + random_below(self, 10) * TICK_NS;
        note_change(self, who, "comes to rest");
    } else if (who->phase == SWAPPED_OUT && held && held->must_swap) {
        note_targets(who, held);
        if (can_move(self, who)) {
            begin_moving_out(who);
            note_move(self, who, "gives up more");
        }
    } else if (who->phase == SWAPPED_OUT && !who->request && is_busy(who)) {
        who->request = request_for(self, who, lease_resident_bytes(who->lease, who->lease->cards),
                                   self->now_ns);
        note_event(self, who, "asks to wake");
    } else if (who->phase == SWAPPED_OUT && who->request && self->wakes_by_old_rule) {
        wake_by_old_rule(self, who);
    } else if (who->request && asked) {
        if (who->phase == SWAPPED_OUT && held && held->chosen_request && !asked->answer.is_ready)
            fill(self, who, held);
        wait_in_queue(self, who, asked);
    } else if (who->phase == RUNNING && held && lease_shrinks(who->lease)) {
        follow_target(self, who, held);
    }
}

void job_act(history *self, job *who, const sighting *seen)
{
    if (who->phase == NOT_ARRIVED || who->phase == ENDED || is_hung(self, who))
        return;
    if (who->phase == MOVING_OUT)
        move_out(self, who);
    else if (who->phase == MOVING_IN)
        move_in(self, who);
    else if (who->phase == COMING_TO_REST && self->now_ns >= who->phase_end_ns)
        come_to_rest(self, who);
    else if (who->phase != COMING_TO_REST && (self->now_ns - self->change_ns > SECOND ||
                                              random_below(self, who->script.lateness) == 0))
        follow_plan(self, who, seen);
}
