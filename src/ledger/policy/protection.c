/* Against starvation: once the first waiter's patience is over, a later request runs only if that
 * waiter will still fit beside it when the earlier jobs have ended. */
#include "ledger/policy/planner.h"

static bool gives_way_to(const lease_record *lease, const lease_record *waiter)
{
    return lease_yields_when_idle(lease) ||
           (lease_swaps(lease) && lease->rank.priority < waiter->rank.priority);
}

static bool fits_in_the_end(const plan_card *card, unsigned kind, uint64_t limit_bytes)
{
    return OF_OTHERS(card, kind, lasting_bytes) + card->target_bytes <= limit_bytes;
}

bool protection_assess(const planner *self, plan_entry *waiter)
{
    const lease_record *record = waiter->record;
    unsigned beside_leases = 0;
    unsigned beside_outside = 0;
    bool is_behind = false;
    EACH_CARD (each, waiter) {
        beside_leases +=
            fits_in_the_end(each, BUDGET_OF_CARD, planner_capacity_bytes(each)) &&
            fits_in_the_end(each, BUDGET_OF_USER, planner_limit_bytes(self, each, BUDGET_OF_USER));
        beside_outside += fits_in_the_end(each, BUDGET_OF_CARD, planner_room_bytes(self, each));
        EACH_BUDGET (kind)
            is_behind |= each->budgets[kind]->first != NULL;
    }
    uint64_t now_ns = self->in->now_ns;
    decision *answer = &waiter->answer;
    answer->is_crowded_out = beside_outside < record->need;
    answer->is_hopeless = beside_leases < record->need ||
                          (answer->is_crowded_out && record->crowded_since_ns &&
                           sub_or_zero(now_ns, record->crowded_since_ns) > CROWDED_GRACE_NS);
    answer->is_first = !is_behind && !answer->is_hopeless;
    return answer->is_first &&
           (self->in->patience_ns == 0 ||
            (record->first_since_ns &&
             sub_or_zero(now_ns, record->first_since_ns) >= self->in->patience_ns));
}

/* What a holder has in the waiter's way beyond the budget's lasting part, until it ends. */
static uint64_t blocking_bytes(const plan_entry *holder, const plan_card *wanted, unsigned kind)
{
    bool gives = holder->gives_remainder ||
                 (holder->is_reclaimable && gives_way_to(holder->record, wanted->entry->record));
    EACH_CARD (each, holder)
        if (each->budgets[kind] == wanted->budgets[kind] && each != wanted->held &&
            !lease_shrinks(holder->record))
            return sub_or_zero(gives ? each->fixed_bytes : each->claimed_bytes,
                               each->lasting_bytes);
    return 0;
}

static bool has_passed(const plan_entry *holder, const plan_entry *waiter)
{
    if (holder->rank.priority != waiter->rank.priority)
        return holder->rank.priority < waiter->rank.priority &&
               max_u64(holder->record->granted_ns, holder->rank.arrival_ns) >
                   waiter->rank.arrival_ns;
    return holder->rank.arrival_ns > waiter->rank.arrival_ns;
}

static void protect(const planner *self, const plan_card *card, unsigned kind)
{
    uint64_t bytes = OF_OTHERS(card, kind, lasting_bytes) + card->target_bytes;
    for (size_t i = 0; i < self->in->holder_count; i++)
        if (has_passed(&self->out.holders[i], card->entry))
            bytes += blocking_bytes(&self->out.holders[i], card, kind);
    card->budgets[kind]->protected = card->entry->record;
    card->budgets[kind]->slack_bytes = sub_or_zero(planner_limit_bytes(self, card, kind), bytes);
}

/* The latest time, up to `end_ns`, such that the waiter fits beside all that began before it. Young
 * jobs tend to end sooner than old ones, so a later time promises an earlier start. */
static uint64_t fits_beside_jobs_until_ns(const planner *self, const plan_card *card,
                                          uint64_t end_ns)
{
    uint64_t low = 0;
    for (uint64_t high = end_ns; low < high;) {
        uint64_t middle = high - (high - low) / 2;
        bool fits = true;
        EACH_BUDGET (kind) {
            uint64_t bytes = 0;
            for (size_t i = 0; i < self->in->holder_count; i++)
                if (self->in->holders[i]->granted_ns < middle)
                    bytes += blocking_bytes(&self->out.holders[i], card, kind);
            fits &= fits_in_the_end(card, kind,
                                    sub_or_zero(planner_limit_bytes(self, card, kind), bytes));
        }
        if (fits)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* A protected card gets no new jobs, so it would soon look the older one, and the choice would
 * swing for ever. So only jobs count that began before a time which moves at doubling intervals. */
static uint64_t choice_time_ns(const planner *self, const lease_record *waiter)
{
    uint64_t since_ns = waiter->first_since_ns ? waiter->first_since_ns : waiter->rank.arrival_ns;
    uint64_t waited_ns = sub_or_zero(self->in->now_ns, since_ns);
    uint64_t span_ns = max_u64(self->in->patience_ns, SECOND);
    while (span_ns <= waited_ns / 2)
        span_ns *= 2;
    return since_ns + (span_ns <= waited_ns ? span_ns : 0);
}

static uint32_t choose_soonest(const planner *self, const plan_entry *waiter)
{
    if (waiter->record->need >= waiter->count)
        return ALL_CARDS;
    uint64_t times_ns[MAX_CARDS];
    uint64_t end_ns = choice_time_ns(self, waiter->record);
    for (unsigned i = 0; i < waiter->count; i++)
        times_ns[i] = fits_beside_jobs_until_ns(self, &waiter->cards[i], end_ns);
    uint32_t chosen = 0;
    for (unsigned i = 0; i < waiter->count; i++) {
        unsigned sooner = 0;
        for (unsigned other = 0; other < waiter->count; other++)
            sooner +=
                times_ns[other] > times_ns[i] || (times_ns[other] == times_ns[i] && other < i);
        chosen |= sooner < waiter->record->need ? 1U << i : 0;
    }
    return chosen;
}

/* One that waits for its user's own jobs to end is first for that user alone. */
static bool waits_for_quota(const planner *self, const plan_entry *waiter)
{
    unsigned within_quota = 0;
    EACH_CARD (each, waiter)
        within_quota += OF_OTHERS(each, BUDGET_OF_USER, kept_bytes) +
                            each->budgets[BUDGET_OF_USER]->firm_bytes + each->target_bytes <=
                        planner_limit_bytes(self, each, BUDGET_OF_USER);
    return within_quota < waiter->record->need;
}

void protection_begin(planner *self, plan_entry *waiter, bool is_protected)
{
    unsigned first_kind = waits_for_quota(self, waiter) ? BUDGET_OF_USER : BUDGET_OF_CARD;
    uint32_t cards = is_protected ? choose_soonest(self, waiter) : 0;
    for (unsigned i = 0; i < waiter->count; i++) {
        for (unsigned kind = first_kind; kind < BUDGET_KINDS; kind++) {
            waiter->cards[i].budgets[kind]->first = waiter->record;
            if (cards >> i & 1)
                protect(self, &waiter->cards[i], kind);
        }
    }
}

/* One that will swap for the waiter leaves only its context in the way. */
static uint64_t passing_bytes(const plan_card *card, const lease_record *waiter)
{
    if (turns_is_first_context(card->entry))
        return rank_compare(&card->entry->holder->rank, &waiter->rank) > 0 ? card->target_bytes : 0;
    uint64_t bytes = gives_way_to(card->entry->record, waiter)
                         ? min_u64(card->card->fixed_bytes, card->target_bytes)
                         : card->target_bytes;
    return sub_or_zero(bytes, card->held ? card->held->lasting_bytes : 0);
}

const lease_record *protection_objector(const plan_card *card)
{
    EACH_BUDGET (kind) {
        const plan_budget *sums = card->budgets[kind];
        if (sums->protected && passing_bytes(card, sums->protected) > sums->slack_bytes)
            return sums->protected;
    }
    return NULL;
}

void protection_note_chosen(const plan_card *card)
{
    EACH_BUDGET (kind) {
        plan_budget *sums = card->budgets[kind];
        if (sums->protected)
            sums->slack_bytes =
                sub_or_zero(sums->slack_bytes, passing_bytes(card, sums->protected));
    }
}
