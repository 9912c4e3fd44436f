/* The part of step 2 that is for the jobs with no size: which of them run. */
#include "ledger/policy/turns.h"

#include <stdlib.h>

/* The contexts of the jobs that load control counts may take this part of the capacity. */
#define LOAD_DIVISOR 10
#define HEADROOM_DIVISOR 32
#define MOST_HEADROOM_BYTES (256 * MIB)

bool turns_add_jobs(planner *self)
{
    size_t card_count = 0;
    for (const plan_entry *each = self->out.holders; each < self->out.waiters; each++) {
        self->turn_count += lease_takes_turns(each->record);
        card_count += lease_takes_turns(each->record) ? each->count : 0;
    }
    if (!self->turn_count || !card_count)
        return true;
    turn_job *job = self->turn_jobs = calloc(self->turn_count, sizeof *job);
    turn_card *card = self->turn_cards = calloc(card_count, sizeof *card);
    self->turn_order = calloc(self->turn_count, sizeof(turn_job *));
    if (!job || !card || !self->turn_order)
        return false;
    /* The holders are in rank order, so these are by priority. */
    for (plan_entry *holder = self->out.holders; holder < self->out.waiters; holder++) {
        const lease_record *record = holder->record;
        if (!lease_takes_turns(record))
            continue;
        bool is_heard =
            record->state == LEASE_RESIDENT || !lease_is_silent(record, self->in->now_ns);
        *job = (turn_job){
            .holder = holder, .cards = card, .has_work = !record->idle_since_ns && is_heard};
        EACH_CARD (each, holder) {
            card->size_bytes = card->need_bytes = record->state == LEASE_RESIDENT
                                                      ? each->claimed_bytes
                                                      : lease_whole_bytes(record, each->card);
            card++;
        }
        self->turn_order[job - self->turn_jobs] = job;
        holder->turns = job++;
    }
    return true;
}

void turns_free(planner *self)
{
    free(self->turn_jobs);
    free(self->turn_cards);
    free(self->turn_order);
}

void turns_add_request(plan_entry *request)
{
    turn_job *job = request->holder->turns;
    EACH_CARD (each, request)
        if (!each->held)
            return; /* any user can write a request for any card */
    plan_entry **link = &job->requests;
    while (*link && rank_compare(&(*link)->rank, &request->rank) < 0)
        link = &(*link)->next_request;
    request->next_request = *link;
    *link = request;
    job->holder->has_request = true;
    job->is_growing |= turn_request_allocates(request);
}

static void set_needs(turn_job *job, bool with_allocations)
{
    EACH_CARD (each, job->holder)
        turn_card_of(each)->need_bytes = turn_card_of(each)->size_bytes;
    EACH_REQUEST (request, job) {
        if (planner_is_implied(request) || (turn_request_allocates(request) && !with_allocations))
            continue;
        EACH_CARD (each, request) {
            turn_card *own = turn_card_of(each->held);
            own->need_bytes = max_u64(own->need_bytes, each->target_bytes);
        }
    }
}

/* As after a wake, which takes the room for the allocation too. */
static bool has_its_need(const turn_job *job)
{
    bool has_all = job->holder->record->state == LEASE_RESIDENT;
    EACH_CARD (each, job->holder)
        has_all &= turn_card_of(each)->need_bytes <= each->claimed_bytes;
    return has_all;
}

void turns_prepare(planner *self)
{
    EACH_TURN_JOB (job, self)
        set_needs(job, true);
    turns_weigh_host(self);
    EACH_TURN_JOB (job, self)
        job->is_hopeless = job->is_growing && turns_is_hopeless(self, job);
    /* Such a job must be able to wake, if only to be refused. */
    EACH_TURN_JOB (job, self)
        if (job->is_hopeless)
            set_needs(job, false);
    EACH_TURN_JOB (job, self)
        job->is_waiting =
            job->is_growing && (job->is_hopeless || !has_its_need(job)) &&
            !(turns_fit_beside_sized(self, job) && turns_fit_beside_services(self, job));
}

static bool is_busy(const turn_job *job)
{
    return job->holder->is_reclaimable && turn_job_is_active(job);
}

/* One that waits may be waiting for the very lease that asks for its room. */
static bool is_firm(const turn_job *job)
{
    return is_busy(job) && !job->is_waiting;
}

static void count_firm(const turn_job *job, unsigned sign)
{
    EACH_CARD (each, job->holder) {
        EACH_BUDGET (kind)
            each->budgets[kind]->turn_bytes += (uint64_t)(int)sign * planner_movable_bytes(each);
        each->budgets[BUDGET_OF_CARD]->turn_count += sign;
    }
}

static turn_job **end_of_priority(const planner *self, int32_t priority)
{
    turn_job **end = self->turn_order + self->decided_turns;
    while (end < self->turn_order + self->turn_count && (*end)->holder->rank.priority == priority)
        end++;
    return end;
}

bool turns_next_priority(const planner *self, int32_t *out)
{
    if (self->decided_turns < self->turn_count)
        *out = self->turn_order[self->decided_turns]->holder->rank.priority;
    return self->decided_turns < self->turn_count;
}

void turns_begin_priority(planner *self, int32_t priority)
{
    if (!self->turn_count)
        return;
    turn_job **end = end_of_priority(self, priority);
    for (turn_job **each = self->turn_order + self->decided_turns; each < end; each++)
        if (is_firm(*each))
            count_firm(*each, 1);
}

uint64_t turns_firm_bytes(const planner *self, const plan_card *card, unsigned kind,
                          bool is_protected)
{
    uint64_t bytes = card->budgets[kind]->turn_bytes;
    if (!is_protected || !bytes || !planner_heeds(self, RULE_PATIENCE))
        return bytes;
    EACH_TURN_JOB (job, self)
        EACH_CARD (each, job->holder)
            if (each->budgets[kind] == card->budgets[kind] && is_firm(job) &&
                turns_yield_to(job->holder, card->entry))
                bytes -= planner_movable_bytes(each);
    return bytes;
}

bool turns_is_first_context(const plan_entry *request)
{
    const plan_entry *holder = request->holder;
    return holder && holder->turns && holder->record->state != LEASE_RESIDENT &&
           holder->turns->cards[0].size_bytes == 0;
}

static void add_load(const turn_job *job)
{
    EACH_CARD (each, job->holder)
        each->budgets[BUDGET_OF_CARD]->load_bytes +=
            max_u64(each->card->min_bytes, each->card->fixed_bytes);
}

/* Once chosen, a first context is past load control. Else the job that pauses for it would count
 * against it, wake, and be paused again. */
static bool is_admitted(const turn_job *job)
{
    return job->cards[0].size_bytes || (job->requests && job->requests->record->first_since_ns);
}

static bool is_load(const planner *self, const turn_job *job)
{
    return turn_job_is_active(job) && is_admitted(job) &&
           !turn_clock_is_settled(&job->holder->record->clock, self->in->now_ns) &&
           turns_fit_beside_lasting(self, job);
}

static bool hold_back_for_load(const planner *self, plan_entry *request)
{
    if (is_admitted(request->holder->turns) || !planner_heeds(self, RULE_LOAD_CONTROL))
        return false;
    EACH_CARD (each, request) {
        const plan_budget *sums = each->budgets[BUDGET_OF_CARD];
        if (!sums->load_bytes || (sums->load_bytes < each->card->capacity_bytes / LOAD_DIVISOR &&
                                  !sums->has_stopped_turns))
            continue;
        request->answer.card = (unsigned)(each - request->cards);
        request->answer.figures = (vrl_shortfall){.budget_bytes = each->target_bytes,
                                                  .reserved_bytes = sums->claimed_bytes,
                                                  .capacity_bytes = each->card->capacity_bytes,
                                                  .obstacle = VRL_OBSTACLE_LOAD};
        return true;
    }
    return false;
}

/* The usual reasons go by the capacity alone. */
static void explain(const planner *self, const turn_job *job, plan_entry *request)
{
    decision *answer = &request->answer;
    vrl_obstacle *obstacle = &answer->figures.obstacle;
    const plan_budget *sums = request->cards[answer->card].budgets[BUDGET_OF_CARD];
    bool is_by_leases = *obstacle == VRL_OBSTACLE_LEASES || *obstacle == VRL_OBSTACLE_SERVICES;
    bool is_for_peer = is_by_leases || *obstacle == VRL_OBSTACLE_QUOTA ||
                       (*obstacle == VRL_OBSTACLE_QUEUE && !turns_is_first_context(request));
    if (*obstacle != VRL_OBSTACLE_QUEUE)
        answer->kept_for = NULL;
    if (!answer->chosen && !job->is_hopeless && sums->last_in_turn && is_for_peer &&
        turns_fit_beside_sized(self, job)) {
        *obstacle = sums->has_stopped_turns ? VRL_OBSTACLE_HOST_RAM : VRL_OBSTACLE_TURN;
        answer->kept_for = sums->last_in_turn;
    } else if (is_by_leases) {
        *obstacle = job->is_hopeless || !(answer->chosen || turns_fit_beside_lasting(self, job))
                        ? VRL_OBSTACLE_SERVICES
                        : VRL_OBSTACLE_LEASES;
    }
}

static void answer(planner *self, const turn_job *job, plan_entry *request)
{
    decision *result = &request->answer;
    bool allocates = turn_request_allocates(request);
    if (request->record->state != LEASE_RESIDENT) {
        /* Or it would wake, find no room for its allocation, and be swapped out again. */
        EACH_CARD (each, request)
            if (planner_heeds(self, RULE_WAKE_WITH_GROWTH))
                each->target_bytes = turn_card_of(each->held)->need_bytes;
    }
    if (allocates && job->holder->record->state != LEASE_RESIDENT)
        planner_answer_later(self, request);
    else if (!hold_back_for_load(self, request))
        planner_answer_in_order(self, request);
    result->figures.can_never_fit =
        allocates && !result->chosen && turns_is_impossible(self, request);
    result->may_wait = !result->figures.can_never_fit;
    result->is_hopeless = allocates && !result->chosen && job->is_hopeless;
    if (!result->is_ready)
        explain(self, job, request);
    if (result->chosen && turns_is_first_context(request) &&
        job->holder->chosen_request == request) {
        result->is_first = true;
        if (!is_admitted(job))
            add_load(job);
        EACH_CARD (each, request)
            EACH_BUDGET (kind)
                each->budgets[kind]->admitted_bytes += each->target_bytes;
    }
}

/* A context is larger than was charged for it, and kernels load with no call that could wait. That
 * lies in the margin. Where outside use has taken the margin, those that come later leave it. */
static void keep_headroom(const planner *self, const plan_card *card)
{
    plan_budget *sums = card->budgets[BUDGET_OF_CARD];
    const lease_card *sizes = card->card;
    uint64_t outside_bytes = snapshot_outside_bytes(self->in, card->entry->record, sizes);
    if (sums->last_in_turn || sizes->parent_id || outside_bytes == OUTSIDE_UNKNOWN)
        return;
    uint64_t bytes = min_u64(sizes->total_bytes / HEADROOM_DIVISOR, MOST_HEADROOM_BYTES);
    uint64_t room_bytes = planner_room_bytes(self, card);
    bytes = sub_or_zero(bytes, sub_or_zero(sizes->total_bytes, outside_bytes + room_bytes));
    sums->kept_bytes += min_u64(bytes, sub_or_zero(room_bytes, sums->kept_bytes));
}

/* A job runs with all that it needs, or not at all. So one whose allocation must wait keeps only
 * what the others leave, like an idle one. */
static void decide(planner *self, const turn_job *job)
{
    plan_entry *holder = job->holder;
    if (is_busy(job))
        planner_decide_busy(self, holder);
    bool is_chosen = false;
    bool allocates = false;
    EACH_REQUEST (request, job) {
        answer(self, job, request);
        if (!request->answer.is_ready && !planner_is_implied(request) &&
            (!holder->awaited_request || request->record->state != LEASE_RESIDENT))
            holder->awaited_request = request;
        is_chosen |= request->answer.chosen && !planner_is_implied(request);
        allocates |= turn_request_allocates(request) && !request->answer.figures.can_never_fit;
    }
    holder->is_blocked = allocates && !is_chosen && !job->is_hopeless;
    if (holder->is_blocked && is_busy(job) && !holder->must_swap)
        planner_put_off(self, holder);
    if (!is_chosen && (!is_busy(job) || holder->must_swap || holder->is_blocked))
        return;
    EACH_CARD (each, holder) {
        keep_headroom(self, each);
        each->budgets[BUDGET_OF_CARD]->last_in_turn = holder->record;
    }
}

void turns_decide_priority(planner *self, int32_t priority)
{
    if (!self->turn_count)
        return;
    turn_job **first = self->turn_order + self->decided_turns;
    turn_job **end = end_of_priority(self, priority);
    turns_sort(self, first, end);
    for (turn_job **each = first; each < end; each++) {
        if (is_firm(*each))
            count_firm(*each, -1U);
        if (is_load(self, *each))
            add_load(*each);
    }
    for (turn_job **each = first; each < end; each++) {
        (*each)->holder->place = ++self->decided_turns;
        if (turn_job_is_active(*each))
            decide(self, *each);
    }
}
