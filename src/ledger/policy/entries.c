/* Step 1 of the plan: an entry for each record, with each holder's fixed part set aside. */
#include "ledger/policy/planner.h"

#include <stdlib.h>

static void push(planner *self, entry_list *list, plan_entry *entry)
{
    self->is_out_of_memory |= !ARRAY_PUSH(list, entry);
}

static bool asks_for_card(const lease_record *request, const lease_record *job,
                          const lease_card *card)
{
    if (!request)
        return false;
    const lease_card *own =
        request->rank.id == job->rank.id ? lease_find_card(request, card->key) : NULL;
    return own ? own->want_bytes > ON_DEMAND_MIN_BYTES
               : request->cards[0].parent_id == job->rank.id &&
                     lease_find_card(request, card_key(card->uuid, job->rank.id));
}

static bool is_left_alone(const policy_snapshot *in, const lease_record *job,
                          const lease_card *card)
{
    bool is_alone = lease_leaves_card_alone(job, card) && !asks_for_card(in->request, job, card);
    for (size_t i = 0; is_alone && i < in->waiter_count; i++)
        is_alone = !asks_for_card(in->waiters[i].record, job, card);
    return is_alone;
}

/* A card that a job leaves alone must not hold it up, nor the job anyone there. So the plan has an
 * empty card of the job's own in its place. */
static const lease_card *stand_in_for(planner *self, const plan_card *place, const lease_card *card)
{
    lease_card *own = &self->out.stand_ins[place - self->out.cards];
    *own = *card;
    own->key = card_key(card->uuid, ~place->entry->record->rank.id);
    own->outside_bytes = 0;
    return own;
}

static void add_cards(planner *self, plan_entry *entry, const lease_card *cards, unsigned count)
{
    /* A job's process may have changed its user, but the quota is that of the lease. */
    int64_t uid = entry->holder && !entry->holder->record->is_damaged ? entry->holder->record->uid
                                                                      : entry->record->uid;
    entry->cards = self->out.cards + self->card_count;
    entry->count = count;
    self->card_count += count;
    for (unsigned i = 0; i < count; i++) {
        const lease_card *card = &cards[i];
        plan_card *own = &entry->cards[i];
        *own = (plan_card){.target_bytes = card->want_bytes, .entry = entry};
        const lease_card *held =
            entry->holder ? lease_find_card(entry->holder->record, card->key) : NULL;
        if (held)
            own->held = &entry->holder->cards[held - entry->holder->record->cards];
        if (held ? own->held->card != held
                 : !entry->is_request && is_left_alone(self->in, entry->record, card))
            card = stand_in_for(self, own, card);
        own->card = card;
        plan_budget *whole = own->budgets[BUDGET_OF_CARD] =
            planner_budget(self, card->key, ALL_USERS);
        whole->capacity_bytes = max_u64(whole->capacity_bytes, card->capacity_bytes);
        own->budgets[BUDGET_OF_USER] = planner_budget(self, card->key, uid);
    }
}

/* For a swapped lease. */
static uint64_t context_bytes_of(const plan_card *card)
{
    uint64_t bytes = card_use_bytes(card->card);
    return lease_has_remainder(card->entry->record) ? min_u64(bytes, card->card->fixed_bytes)
                                                    : bytes;
}

/* A swapped lease's pending charge is left to its request, which has the same place in the order.
 */
static uint64_t fixed_bytes_of(const plan_card *card)
{
    const lease_record *record = card->entry->record;
    if (record->state != LEASE_RESIDENT)
        return card->entry->gives_remainder ? context_bytes_of(card) : card_use_bytes(card->card);
    if (!card->entry->is_reclaimable)
        return card->claimed_bytes;
    return lease_shrinks(record) ? card->card->min_bytes
                                 : min_u64(card->claimed_bytes, card->card->fixed_bytes);
}

static void set_aside(planner *self, plan_card *card)
{
    const lease_record *record = card->entry->record;
    const lease_record *own = self->in->request;
    bool is_swapped = record->state != LEASE_RESIDENT;
    /* The reader's own pending charge is what its request asks about. */
    card->claimed_bytes = (own && own->rank.id == record->rank.id
                               ? lease_held_bytes
                               : lease_claimed_bytes)(record, card->card, self->in->now_ns);
    card->fixed_bytes = fixed_bytes_of(card);
    if (is_swapped)
        card->context_bytes = context_bytes_of(card);
    else if (card->entry->is_reclaimable && lease_swaps(record))
        card->context_bytes = card->fixed_bytes;
    planner_keep(card, card->fixed_bytes);
    if (is_swapped || record->flags & LEASE_SERVICE || lease_shrinks(record))
        planner_make_lasting(card, card->fixed_bytes);
    /* A context keeps counting once its job has woken. Else a waiter that it decides about would be
     * protected only while that job is resident, and the job would swap for ever. */
    else if (record->queued_ns > record->rank.arrival_ns)
        planner_make_lasting(card, card->context_bytes);
    EACH_BUDGET (kind) {
        plan_budget *sums = card->budgets[kind];
        sums->claimed_bytes += card->claimed_bytes;
        sums->context_bytes += card->context_bytes;
        if (lease_shrinks(record))
            sums->droppable_bytes += sub_or_zero(card->claimed_bytes, card->fixed_bytes);
    }
    plan_budget *whole = card->budgets[BUDGET_OF_CARD];
    /* A job with no size that has only its context has nothing to swap, and no promise either. */
    bool is_bare = lease_takes_turns(record) && card->claimed_bytes <= card->context_bytes;
    if (is_bare || (is_swapped && !lease_has_pending_charge(record, self->in->now_ns)))
        card->swapped_context_bytes = card->context_bytes;
    whole->swapped_context_bytes += card->swapped_context_bytes;
    whole->transient_context_bytes += sub_or_zero(card->context_bytes, card->lasting_bytes);
    planner_set_context_only(card,
                             is_swapped || is_bare || card->claimed_bytes > card->fixed_bytes);
    if (card->card->parent_id && !record->is_damaged)
        whole->promised_direct_bytes =
            max_u64(whole->promised_direct_bytes, card->card->outside_bytes);
    if (lease_is_range(record))
        planner_budget(self, card_key(card->card->uuid, record->rank.id), ALL_USERS)->range = card;
}

static void add_holder(planner *self, plan_entry *entry, const lease_record *record)
{
    bool is_overdue = lease_is_overdue(record, self->in->now_ns);
    bool is_trusted = !is_overdue || self->is_optimistic;
    self->has_overdue |= is_overdue;
    *entry = (plan_entry){.record = record,
                          .rank = record->rank,
                          .is_reclaimable = record->gives_way != GIVES_WAY_NEVER &&
                                            record->state == LEASE_RESIDENT &&
                                            lease_is_granted(record) && is_trusted,
                          .gives_remainder = lease_has_remainder(record) && is_trusted};
    /* A pause for a turn does not change a job's rank. */
    entry->rank.arrival_ns =
        max_u64(record->rank.arrival_ns,
                lease_takes_turns(record) ? record->clock.woke_ns : record->queued_ns);
    add_cards(self, entry, record->cards, record->count);
    EACH_CARD (each, entry)
        set_aside(self, each);
}

static int by_id(const void *a, const void *b)
{
    vrl_lease_id first = (*(plan_entry *const *)a)->rank.id;
    vrl_lease_id second = (*(plan_entry *const *)b)->rank.id;
    return (first > second) - (first < second);
}

/* Only jobs wait for a lease that they hold already. */
static entry_list index_jobs(planner *self)
{
    entry_list jobs = {0};
    for (size_t i = 0; self->in->waiter_count && i < self->in->holder_count; i++)
        if (self->in->holders[i]->flags & (LEASE_SUPERVISED | LEASE_COUNTED))
            push(self, &jobs, &self->out.holders[i]);
    if (jobs.count > 1)
        qsort(jobs.items, jobs.count, sizeof(plan_entry *), by_id);
    return jobs;
}

static plan_entry *find_job(const entry_list *jobs, const plan_entry *waiter)
{
    plan_entry **found =
        jobs->count ? bsearch(&waiter, jobs->items, jobs->count, sizeof(plan_entry *), by_id)
                    : NULL;
    return found ? *found : NULL;
}

/* A thread that waits at a shut gate has no heartbeat. Its job's owner shows that it is at work. */
static bool is_heard(const planner *self, const plan_entry *request)
{
    const lease_record *job = request->holder->record;
    return request == self->out.request || !lease_is_silent(request->record, self->in->now_ns) ||
           (lease_takes_turns(job) && !lease_is_silent(job, self->in->now_ns) &&
            !job->idle_since_ns);
}

static void add_request(planner *self, plan_entry *entry, const lease_record *record)
{
    entry->record = record;
    add_cards(self, entry, record->cards, record->count);
    plan_entry *holder = entry->holder;
    if (holder && holder->turns)
        entry->answer.figures.obstacle = VRL_OBSTACLE_STOPPED; /* unless it is answered */
    if (!holder || !is_heard(self, entry))
        return;
    if (holder->turns) {
        if (entry != self->out.request || !self->in->request_skips_queue)
            turns_add_request(entry);
        return;
    }
    holder->has_request = true;
    if (holder->record->state != LEASE_RESIDENT)
        holder->awaited_request = entry;
    /* Whether a holder stays is decided before whether it grows. */
    if (holder->is_reclaimable)
        holder->rank.arrival_ns =
            min_u64(holder->rank.arrival_ns, sub_or_zero(entry->rank.arrival_ns, 1));
}

/* What the other leases on a request's card would swap out for it. */
static uint64_t swapping_bytes(const planner *self, const plan_card *wanted)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->in->holder_count; i++) {
        const plan_entry *holder = &self->out.holders[i];
        if (!lease_swaps(holder->record) || holder == wanted->entry->holder ||
            !(holder->record->idle_since_ns || holder->gives_remainder ||
              holder->rank.priority < wanted->entry->rank.priority))
            continue;
        EACH_CARD (each, holder)
            if (each->card->key == wanted->card->key)
                bytes += sub_or_zero(each->claimed_bytes, each->fixed_bytes);
    }
    return bytes;
}

/* What the leases inside a range will hold once the request has its room. Those that swap stay if
 * the range is large enough. */
static uint64_t inner_bytes_with(const planner *self, plan_card *wanted)
{
    const plan_budget *inner = wanted->budgets[BUDGET_OF_CARD];
    planner_settle_size(self, wanted);
    uint64_t bytes =
        sub_or_zero(OF_OTHERS(wanted, BUDGET_OF_CARD, claimed_bytes), inner->droppable_bytes) +
        wanted->target_bytes;
    return bytes > inner->range->card->max_bytes && inner->context_bytes
               ? sub_or_zero(bytes, swapping_bytes(self, wanted))
               : bytes;
}

static plan_entry *add_growth(planner *self, const plan_card *range, uint64_t arrival_ns)
{
    plan_entry *entry = &self->out.holders[self->entry_count++];
    *entry = (plan_entry){.record = range->entry->record,
                          .rank = range->entry->rank,
                          .holder = range->entry,
                          .is_request = true};
    entry->rank.arrival_ns = max_u64(arrival_ns, entry->rank.arrival_ns + 1);
    add_cards(self, entry, range->card, 1);
    return entry;
}

/* A request inside ranges asks each of them to grow, as an allocation there would. The optimistic
 * plan must have the same entries, so a growth that is of no use gets one too. */
static void grow_ranges_for(planner *self, plan_card *wanted)
{
    bool is_possible = true;
    for (unsigned depth = 0; depth < MAX_JOB_DEPTH && !self->is_out_of_memory; depth++) {
        const plan_card *range = wanted->budgets[BUDGET_OF_CARD]->range;
        if (!wanted->card->parent_id || !range ||
            !lease_has_promise(range->entry->record, self->in->now_ns))
            return;
        uint64_t bytes = inner_bytes_with(self, wanted);
        plan_entry *growth = add_growth(self, range, wanted->entry->rank.arrival_ns);
        growth->cards[0].target_bytes =
            min_u64(bytes + planner_direct_bytes(self, wanted), range->card->max_bytes);
        is_possible &= bytes <= range->card->max_bytes;
        if (is_possible && growth->holder->turns) {
            turns_add_request(growth);
        } else if (is_possible) {
            growth->holder->has_request = true;
            push(self, &self->ordered, growth);
        } else {
            growth->answer.figures.obstacle = VRL_OBSTACLE_CAPACITY;
        }
        wanted = &growth->cards[0];
    }
}

static void add_growths_for(planner *self, plan_entry *request)
{
    for (unsigned i = 0; i < min_u64(request->count, request->record->need); i++)
        grow_ranges_for(self, &request->cards[i]);
}

static void add_waiters(planner *self)
{
    const policy_snapshot *in = self->in;
    entry_list jobs = index_jobs(self);
    for (size_t i = 0; i < in->waiter_count; i++) {
        const queue_entry *waiter = &in->waiters[i];
        plan_entry *entry = &self->out.waiters[i];
        *entry = (plan_entry){.rank = waiter->name.rank, .is_request = true};
        if (in->request && rank_compare(&in->request->rank, &entry->rank) == 0)
            continue;
        plan_entry *job = find_job(&jobs, entry);
        entry->must_be_read = job && !waiter->is_read;
        if (!waiter->record)
            continue;
        /* Any user can write a request with any id. */
        if (job && waiter->record->flags & LEASE_IS_HELD && job->record->uid == waiter->record->uid)
            entry->holder = job;
        /* An allocation that was waiting when its job swapped out goes on after the wake. */
        if (entry->holder && !entry->holder->turns &&
            entry->holder->record->state != LEASE_RESIDENT &&
            waiter->record->state == LEASE_RESIDENT)
            continue;
        add_request(self, entry, waiter->record);
        if (!lease_is_silent(waiter->record, in->now_ns))
            add_growths_for(self, entry);
    }
    free(jobs.items);
}

static void add_own_request(planner *self)
{
    const lease_record *record = self->in->request;
    plan_entry *entry = self->out.request = &self->out.holders[self->entry_count++];
    *entry = (plan_entry){.rank = record->rank, .is_request = true};
    for (size_t i = 0; i < self->in->holder_count; i++) {
        const lease_record *holder = self->in->holders[i];
        if (holder->rank.id == record->rank.id && lease_find_card(holder, record->cards[0].key))
            entry->holder = &self->out.holders[i];
    }
    add_request(self, entry, record);
    if (self->in->request_skips_queue)
        return;
    if (!entry->holder || !entry->holder->turns)
        push(self, &self->ordered, entry);
    add_growths_for(self, entry);
}

static void sort_out_holder(planner *self, plan_entry *entry)
{
    if (!entry->is_reclaimable)
        return;
    bool is_idle = entry->record->idle_since_ns && !entry->has_request;
    if (entry->turns && !is_idle)
        return;
    push(self,
         lease_shrinks(entry->record) ? &self->shrinking
         : is_idle                    ? &self->idle
                                      : &self->ordered,
         entry);
}

static size_t most_growths(const lease_record *request)
{
    size_t count = 0;
    for (unsigned i = 0; request && i < request->count; i++)
        count += request->cards[i].parent_id ? MAX_JOB_DEPTH : 0;
    return count;
}

static bool allocate(planner *self)
{
    const policy_snapshot *in = self->in;
    size_t growths = most_growths(in->request);
    size_t cards = in->request ? in->request->count : 1;
    bool needs_stand_ins = false;
    for (size_t i = 0; i < in->holder_count; i++) {
        cards += in->holders[i]->count;
        needs_stand_ins |= in->holders[i]->flags & LEASE_ON_DEMAND;
    }
    for (size_t i = 0; i < in->waiter_count; i++) {
        cards += in->waiters[i].record ? in->waiters[i].name.count : 0;
        growths += most_growths(in->waiters[i].record);
    }
    size_t entries = in->holder_count + in->waiter_count + 1 + growths;
    self->out.holders = reallocarray(NULL, entries, sizeof(plan_entry));
    self->out.cards = reallocarray(NULL, cards + growths, sizeof(plan_card));
    self->entry_count = in->holder_count + in->waiter_count;
    if (needs_stand_ins)
        self->out.stand_ins = reallocarray(NULL, cards + growths, sizeof(lease_card));
    return self->out.holders && self->out.cards && (self->out.stand_ins || !needs_stand_ins);
}

bool planner_add_entries(planner *self)
{
    const policy_snapshot *in = self->in;
    if (!allocate(self))
        return false;
    self->out.waiters = self->out.holders + in->holder_count;
    for (size_t i = 0; i < in->holder_count; i++)
        add_holder(self, &self->out.holders[i], in->holders[i]);
    if (!turns_add_jobs(self))
        return false;
    add_waiters(self);
    if (in->request)
        add_own_request(self);
    for (size_t i = 0; i < in->holder_count; i++)
        sort_out_holder(self, &self->out.holders[i]);
    turns_prepare(self);
    return !self->is_out_of_memory;
}
