/* The order among the jobs with no size. It depends on timers alone, never on how far a move has
 * come. */
#include "ledger/policy/turns.h"

#include <stdlib.h>

static bool is_recent(const planner *self, const turn_job *job)
{
    const lease_record *record = job->holder->record;
    return turn_job_is_active(job) ||
           self->in->now_ns < add_or_max(record->idle_since_ns, record->clock.turn_ns);
}

/* During a switch the host holds the job that leaves beside the one that comes back. */
void turns_weigh_host(planner *self)
{
    EACH_TURN_JOB (job, self) {
        EACH_CARD (each, job->holder) {
            plan_budget *sums = each->budgets[BUDGET_OF_CARD];
            sums->turn_claimed_bytes += each->claimed_bytes;
            sums->has_service |= job->holder->record->flags & LEASE_SERVICE;
            if (!is_recent(self, job))
                continue;
            /* A request for the whole card only asks what could be had. */
            const turn_card *own = turn_card_of(each);
            sums->recent_bytes +=
                own->need_bytes < each->card->total_bytes ? own->need_bytes : own->size_bytes;
            sums->host_bytes = max_u64(sums->host_bytes, job->holder->record->host_bytes);
        }
    }
    EACH_TURN_JOB (job, self) {
        EACH_CARD (each, job->holder) {
            plan_budget *sums = each->budgets[BUDGET_OF_CARD];
            uint64_t sized_bytes =
                sums->claimed_bytes - sums->turn_claimed_bytes - sums->droppable_bytes;
            uint64_t bytes = sub_or_zero(sums->recent_bytes + sized_bytes, sums->capacity_bytes);
            sums->has_stopped_turns =
                planner_heeds(self, RULE_HOST_SPACE) &&
                bytes + min_u64(bytes, sums->capacity_bytes) > sums->host_bytes;
        }
    }
}

static bool has_size(const turn_job *job)
{
    return job->cards[0].size_bytes > 0;
}

static bool is_waiting_service(const turn_job *job)
{
    const lease_record *record = job->holder->record;
    return record->flags & LEASE_SERVICE && turn_job_is_active(job);
}

static void count_peers(turn_job *const *first, turn_job *const *end, unsigned sign)
{
    for (; first < end; first++) {
        EACH_CARD (each, (*first)->holder) {
            plan_budget *sums = each->budgets[BUDGET_OF_CARD];
            sums->peer_count += sign * has_size(*first);
            sums->service_count += sign * is_waiting_service(*first);
        }
    }
}

/* What the job's cards have in common with it. */
typedef struct company {
    unsigned peers; /* itself included */
    unsigned services;
    bool has_stopped_turns;
} company;

static company company_of(const turn_job *job)
{
    company found = {0};
    EACH_CARD (each, job->holder) {
        const plan_budget *sums = each->budgets[BUDGET_OF_CARD];
        found.peers = (unsigned)max_u64(found.peers, sums->peer_count);
        found.services = (unsigned)max_u64(found.services, sums->service_count);
        found.has_stopped_turns |= sums->has_stopped_turns;
    }
    return found;
}

/* A request can come a moment before the job's owner has heard of the work. */
static turn_clock clock_of(const planner *self, const turn_job *job)
{
    const lease_record *record = job->holder->record;
    turn_clock clock = record->clock;
    if (!clock.woke_ns || (job->requests && record->idle_since_ns))
        turn_clock_wake(&clock, self->in->now_ns);
    return clock;
}

static void stand(turn_job *job, standing where, uint64_t time_ns)
{
    job->standing = where;
    job->time_ns = time_ns;
}

static bool is_batch(const planner *self, const turn_job *job)
{
    return job->holder->record->flags & LEASE_BATCH && planner_heeds(self, RULE_BATCH);
}

static bool is_staying(const planner *self, const turn_clock *clock)
{
    return clock->running_since_ns &&
           self->in->now_ns < clock->running_since_ns + clock->switch_ns &&
           planner_heeds(self, RULE_STAY);
}

static void find_standing(const planner *self, turn_job *job)
{
    uint64_t now_ns = self->in->now_ns;
    turn_clock clock = clock_of(self, job);
    company around = company_of(job);
    uint64_t turn_ns = clock.turn_ns;
    if (is_waiting_service(job) && around.services > 1 && planner_heeds(self, RULE_SERVICE_TURNS))
        turn_ns = SWITCHES_PER_SERVICE_TURN * clock.switch_ns;
    uint64_t since_ns = clock.running_since_ns;
    uint64_t end_ns = add_or_max(since_ns, sub_or_zero(turn_ns, clock.used_ns));
    bool is_over = job->holder->has_used_turn = since_ns && now_ns >= end_ns;
    uint64_t round_ns = clock.ticket_ns ? mul_or_max(around.peers, clock.turn_ns) : 0;
    uint64_t owed_ns = add_or_max(clock.ticket_ns + clock.used_ns, round_ns);
    bool is_owed = !is_over && has_size(job) && (since_ns ? since_ns : now_ns) >= owed_ns;

    /* Else a later job would cut it short, and give the card back a moment later for the rest. */
    bool is_in_first_turn =
        since_ns && since_ns < clock.woke_ns + turn_ns && clock.ticket_ns == clock.woke_ns;

    bool may_go_ahead = !is_batch(self, job);

    if (around.has_stopped_turns)
        stand(job, STANDING_IN_ROTATION, clock.woke_ns);
    else if (is_owed && planner_heeds(self, RULE_OWED))
        stand(job, STANDING_OWED, clock.ticket_ns);
    else if (may_go_ahead && is_staying(self, &clock))
        stand(job, STANDING_STAYING, clock.ticket_ns);
    else if (may_go_ahead && (now_ns < clock.woke_ns + turn_ns || !has_size(job)))
        stand(job,
              clock.was_idle && planner_heeds(self, RULE_WOKEN) ? STANDING_WOKEN : STANDING_BEGUN,
              clock.woke_ns);
    else if (is_over)
        stand(job, STANDING_OVER, UINT64_MAX - since_ns);
    else if (may_go_ahead && is_in_first_turn && planner_heeds(self, RULE_FIRST_TURN))
        stand(job, STANDING_BEGUN, clock.woke_ns);
    else
        stand(job, STANDING_IN_ROTATION, clock.ticket_ns);
}

static int by_standing(const void *left, const void *right)
{
    const turn_job *a = *(turn_job *const *)left;
    const turn_job *b = *(turn_job *const *)right;
    if (a->standing != b->standing)
        return a->standing < b->standing ? -1 : 1;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return rank_compare(&a->holder->rank, &b->holder->rank);
}

/* It has come to the end of a turn. */
static bool was_served(const turn_job *job)
{
    const turn_clock *clock = &job->holder->record->clock;
    return job->holder->has_used_turn || clock->ticket_ns > clock->woke_ns;
}

/* A turn that one batch job has used is used for all, so the last of those counts. Until there is
 * one the first counts, or each job that starts would send them all to the end of the rotation. */
static bool leads_rather_than(const turn_job *job, const turn_job *leader)
{
    if (!leader || was_served(job) != was_served(leader))
        return !leader || was_served(job);
    return (by_standing(&job, &leader) > 0) == was_served(job);
}

/* With one place, the batch jobs of a card go by rank. */
static void share_batch_place(const planner *self, turn_job **first, turn_job **end)
{
    for (turn_job **each = first; each < end; each++)
        (*each)->holder->cards[0].budgets[BUDGET_OF_CARD]->batch_leader = NULL;
    for (turn_job **each = first; each < end; each++) {
        plan_budget *sums = (*each)->holder->cards[0].budgets[BUDGET_OF_CARD];
        if (is_batch(self, *each) && turn_job_is_active(*each) && !sums->has_stopped_turns &&
            leads_rather_than(*each, sums->batch_leader))
            sums->batch_leader = *each;
    }
    for (turn_job **each = first; each < end; each++) {
        const turn_job *leader = (*each)->holder->cards[0].budgets[BUDGET_OF_CARD]->batch_leader;
        if (leader && is_batch(self, *each))
            stand(*each, leader->standing, leader->time_ns);
    }
    /* A stay is each one's own. If it were shared, one that wakes would bring in an earlier one,
     * which would displace it, and so end the stay. */
    for (turn_job **each = first; each < end; each++) {
        turn_clock clock = clock_of(self, *each);
        if ((*each)->holder->cards[0].budgets[BUDGET_OF_CARD]->batch_leader &&
            is_batch(self, *each) && (*each)->standing != STANDING_OWED && is_staying(self, &clock))
            stand(*each, STANDING_STAYING, clock.ticket_ns);
    }
}

void turns_sort(const planner *self, turn_job **first, turn_job **end)
{
    count_peers(first, end, 1);
    for (turn_job **each = first; each < end; each++)
        find_standing(self, *each);
    count_peers(first, end, -1U);
    share_batch_place(self, first, end);
    qsort(first, (size_t)(end - first), sizeof(turn_job *), by_standing);
}
