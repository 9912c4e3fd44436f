/* What a job with no size can get in the end, and what later requests must leave it. */
#include "ledger/policy/turns.h"

/* One that is stopped or in a long kernel will give way later. A silent one that still asks for
 * memory has lost its owner. */
static bool cannot_swap(const planner *self, const plan_entry *holder)
{
    const lease_record *record = holder->record;
    return (record->hindrance && record->hindrance != VRL_HINDRANCE_BUSY) ||
           (holder->has_request && lease_is_silent(record, self->in->now_ns));
}

static bool is_asleep(const plan_entry *holder)
{
    const lease_record *record = holder->record;
    if (holder->turns)
        return !turn_job_is_active(holder->turns);
    return !holder->has_request && (record->idle_since_ns || record->state != LEASE_RESIDENT);
}

static bool swaps_for(const lease_record *lease, const plan_entry *job)
{
    return lease_takes_turns(lease) ||
           (lease_swaps(lease) && lease->rank.priority < job->rank.priority);
}

static bool is_service_before(const plan_card *other, const plan_entry *job)
{
    const plan_entry *holder = other->entry;
    return holder->turns && holder->record->flags & LEASE_SERVICE && !is_asleep(holder) &&
           rank_compare(&holder->rank, &job->rank) < 0 &&
           (holder->rank.priority > job->rank.priority ||
            other->budgets[BUDGET_OF_CARD]->has_stopped_turns);
}

static void add_holder(const planner *self, const plan_card *other, const plan_entry *job,
                       bool will_not_end, obstruction *sum)
{
    const lease_record *record = other->entry->record;
    bool gives_now =
        is_asleep(other->entry) || record->state != LEASE_RESIDENT || swaps_for(record, job);
    bool gives = (gives_now || lease_yields_when_idle(record)) && !cannot_swap(self, other->entry);
    uint64_t context_bytes = record->state != LEASE_RESIDENT
                                 ? other->context_bytes
                                 : min_u64(other->claimed_bytes, other->card->fixed_bytes);
    if (!gives)
        context_bytes = 0;
    uint64_t promised_bytes = lease_shrinks(record)
                                  ? min_u64(other->card->min_bytes, other->claimed_bytes)
                              : gives && gives_now ? 0
                                                   : other->claimed_bytes - context_bytes;
    bool lasts = will_not_end || record->flags & LEASE_SERVICE || lease_shrinks(record) ||
                 is_asleep(other->entry);
    *(lasts ? &sum->lasting_context_bytes : &sum->passing_context_bytes) += context_bytes;
    /* By its need, since its size depends on whether its wake has been granted. */
    if (is_service_before(other, job))
        sum->service_bytes += sub_or_zero(turn_card_of(other)->need_bytes, context_bytes);
    if (lasts && !gives) {
        sum->lasting_promised_bytes += promised_bytes;
        return;
    }
    sum->passing_promised_bytes += promised_bytes;
    if (lease_swaps(record) && !gives && cannot_swap(self, other->entry))
        sum->stuck_promised_bytes += promised_bytes;
    if (rank_compare(&other->entry->rank, &job->rank) > 0)
        sum->later_promised_bytes += promised_bytes;
}

typedef bool (*holder_test)(const planner *self, const plan_entry *holder, const plan_entry *job);

static void add_up(const planner *self, const plan_card *held, holder_test will_not_end,
                   obstruction out[BUDGET_KINDS])
{
    for (const plan_entry *other = self->out.holders; other < self->out.waiters; other++)
        EACH_CARD (each, other)
            EACH_BUDGET (kind)
                if (each != held && each->budgets[kind] == held->budgets[kind])
                    add_holder(self, each, held->entry,
                               will_not_end && will_not_end(self, other, held->entry), &out[kind]);
}

static const obstruction *others_of(const planner *self, const plan_card *held, unsigned kind)
{
    turn_card *own = turn_card_of(held);
    if (!own->is_summed)
        add_up(self, held, NULL, own->others);
    own->is_summed = true;
    return &own->others[kind];
}

/* While only lasting promises are on the card, contexts may lie beyond the capacity. With none at
 * all, so may the job itself. */
static bool fits(const plan_card *held, unsigned kind, const obstruction *others,
                 uint64_t left_bytes)
{
    uint64_t promised_bytes = others->lasting_promised_bytes + others->passing_promised_bytes;
    uint64_t bytes = turn_card_of(held)->need_bytes + promised_bytes;
    uint64_t all_bytes = bytes + others->lasting_context_bytes + others->passing_context_bytes;
    if (kind == BUDGET_OF_USER)
        return !card_has_quota(held->card) || all_bytes <= held->card->quota_bytes;
    return all_bytes <= left_bytes &&
           (!promised_bytes ||
            (others->passing_promised_bytes ? all_bytes : bytes) <= held->card->capacity_bytes);
}

static uint64_t left_now_bytes(const planner *self, const plan_card *held)
{
    return min_u64(planner_left_bytes(self, held), held->card->total_bytes);
}

/* Outside use that leaves the capacity whole is the driver's and the desktop's, and stays. More is
 * a program, which may end. */
static uint64_t left_in_the_end_bytes(const plan_card *held, uint64_t outside_bytes)
{
    uint64_t bytes = sub_or_zero(held->card->total_bytes, outside_bytes);
    return bytes >= held->card->capacity_bytes ? bytes : held->card->total_bytes;
}

static uint64_t outside_bytes_of(const planner *self, const plan_card *held)
{
    return snapshot_outside_bytes(self->in, held->entry->record, held->card);
}

/* Spares most jobs the sums. */
static bool fits_beside_all(const planner *self, const plan_card *held, uint64_t more_bytes)
{
    const plan_budget *sums = held->budgets[BUDGET_OF_CARD];
    uint64_t bytes = sums->claimed_bytes - held->claimed_bytes + sums->chosen_bytes + more_bytes +
                     turn_card_of(held)->need_bytes;
    return bytes <= min_u64(min_u64(held->card->capacity_bytes, held->card->quota_bytes),
                            left_now_bytes(self, held));
}

typedef enum neighbours {
    BESIDE_LASTING,
    BESIDE_CONTEXTS, /* those, and all contexts */
    BESIDE_STUCK,    /* these three are each with the contexts */
    BESIDE_SERVICES,
    BESIDE_PROMISES
} neighbours;

static obstruction only(obstruction others, neighbours whom)
{
    if (whom == BESIDE_LASTING)
        others.passing_context_bytes = 0;
    if (whom != BESIDE_PROMISES)
        others.passing_promised_bytes = whom == BESIDE_STUCK      ? others.stuck_promised_bytes
                                        : whom == BESIDE_SERVICES ? others.service_bytes
                                                                  : 0;
    return others;
}

static bool card_fits_beside(const planner *self, const plan_card *held, neighbours whom)
{
    bool fits_all = true;
    EACH_BUDGET (kind) {
        obstruction others = only(*others_of(self, held, kind), whom);
        fits_all &= fits(held, kind, &others, left_now_bytes(self, held));
    }
    return fits_all;
}

static bool fits_beside(const planner *self, const turn_job *job, neighbours whom)
{
    EACH_CARD (each, job->holder) {
        /* A service counts in full even while it is swapped. */
        bool is_all_claimed =
            whom != BESIDE_SERVICES || !each->budgets[BUDGET_OF_CARD]->has_service;
        if (!(is_all_claimed && fits_beside_all(self, each, 0)) &&
            !card_fits_beside(self, each, whom))
            return false;
    }
    return true;
}

bool turns_fit_beside_lasting(const planner *self, const turn_job *job)
{
    return fits_beside(self, job, BESIDE_LASTING);
}

bool turns_fit_beside_sized(const planner *self, const turn_job *job)
{
    return fits_beside(self, job, BESIDE_PROMISES);
}

bool turns_fit_beside_services(const planner *self, const turn_job *job)
{
    return fits_beside(self, job, BESIDE_SERVICES);
}

static bool keeps_from_waking(const planner *self, const plan_entry *job, const plan_entry *wake)
{
    bool is_kept = false;
    EACH_CARD (wanted, wake) {
        EACH_CARD (each, job) {
            bool is_stuck = cannot_swap(self, job);
            uint64_t bytes =
                wanted->target_bytes + (is_stuck ? each->claimed_bytes : each->card->fixed_bytes);
            is_kept |=
                (each->budgets[BUDGET_OF_CARD] == wanted->budgets[BUDGET_OF_CARD] && is_stuck) ||
                (each->budgets[BUDGET_OF_USER] == wanted->budgets[BUDGET_OF_USER] &&
                 card_has_quota(wanted->card) && bytes > wanted->card->quota_bytes);
        }
    }
    return is_kept;
}

/* Jobs that each need what another cannot give up would wait for ever. The last that allocates is
 * the one to fail. */
static bool is_stuck_before(const planner *self, const plan_entry *holder, const plan_entry *job)
{
    const turn_job *other = holder->turns;
    if (!planner_heeds(self, RULE_DEADLOCK))
        return false;
    if (!other)
        return holder->awaited_request && keeps_from_waking(self, job, holder->awaited_request);
    /* A swapped job must wake to be refused. */
    bool may_be_refused =
        other->is_growing && (holder->record->state == LEASE_RESIDENT || !cannot_swap(self, job));
    return other->requests && other->cards[0].size_bytes &&
           (!may_be_refused || rank_compare(&holder->rank, &job->rank) < 0) &&
           !fits_beside(self, other, BESIDE_STUCK);
}

bool turns_is_hopeless(const planner *self, const turn_job *job)
{
    bool fits_all = true;
    EACH_CARD (each, job->holder) {
        if (fits_beside_all(self, each, 0))
            continue;
        obstruction others[BUDGET_KINDS] = {0};
        add_up(self, each, is_stuck_before, others);
        EACH_BUDGET (kind) {
            others[kind] = only(others[kind], BESIDE_LASTING);
            fits_all &= fits(each, kind, &others[kind],
                             left_in_the_end_bytes(each, outside_bytes_of(self, each)));
        }
    }
    return !fits_all;
}

/* By the outside use that has been there since the job began. */
bool turns_is_impossible(const planner *self, const plan_entry *request)
{
    bool is_impossible = false;
    EACH_CARD (each, request) {
        const plan_card *held = each->held;
        uint64_t bytes = max_u64(left_in_the_end_bytes(held, outside_bytes_of(self, held)),
                                 left_in_the_end_bytes(held, held->card->outside_bytes));
        is_impossible |=
            each->target_bytes > (card_has_quota(held->card) ? held->card->quota_bytes : bytes);
    }
    return is_impossible;
}

/* Only as much as it could never do without, and only while nothing else runs. */
uint64_t turns_margin_bytes(const planner *self, const plan_card *card)
{
    const plan_budget *sums = card->budgets[BUDGET_OF_CARD];
    uint64_t capacity_bytes = card->card->capacity_bytes;
    uint64_t taken_bytes =
        OF_OTHERS(card, BUDGET_OF_CARD, kept_bytes) + sums->firm_bytes + sums->yielding_bytes;
    if (card->target_bytes + taken_bytes <= capacity_bytes || sums->is_taken_whole)
        return 0;
    const obstruction *others = others_of(self, card->held, BUDGET_OF_CARD);
    uint64_t promised_bytes = others->lasting_promised_bytes + others->stuck_promised_bytes;
    uint64_t context_bytes = others->lasting_context_bytes + others->passing_context_bytes;
    if (taken_bytes > promised_bytes + context_bytes)
        return 0;
    uint64_t own_bytes = promised_bytes && card->target_bytes + promised_bytes > capacity_bytes
                             ? 0
                             : card->target_bytes;
    return sub_or_zero(min_u64(own_bytes + taken_bytes, card->card->total_bytes), capacity_bytes);
}

bool turns_yield_to(const plan_entry *holder, const plan_entry *protected)
{
    return holder->rank.priority == protected->rank.priority &&
           (holder->record->flags & LEASE_SERVICE ||
            rank_compare(&holder->rank, &protected->rank) > 0);
}

/* If the job waits for earlier leases to end, only the later ones count against a new one. A job
 * that waits for contexts to go holds up no lease, since one of those could be that lease's. Nor
 * does one that waits for a service to be idle. */
static bool is_crowded_by(const planner *self, const plan_card *held, const plan_card *asker)
{
    const lease_record *record = asker->entry->record;
    bool is_first_context = turns_is_first_context(asker->entry);
    uint64_t has_bytes = asker->held ? asker->held->kept_bytes : 0;
    uint64_t promised_bytes = swaps_for(record, held->entry) ? 0 : asker->target_bytes;
    uint64_t context_bytes = is_first_context ? asker->target_bytes
                             : promised_bytes ? 0
                                              : sub_or_zero(asker->card->fixed_bytes, has_bytes);
    if (planner_is_growth(self, asker->entry))
        promised_bytes = sub_or_zero(promised_bytes, has_bytes);
    /* The job may be waiting for that very lease to end. */
    if (promised_bytes + context_bytes == 0 ||
        (asker->held && cannot_swap(self, asker->held->entry)) ||
        fits_beside_all(self, held, promised_bytes + context_bytes) ||
        !fits_beside(self, held->entry->turns, is_first_context ? BESIDE_LASTING : BESIDE_SERVICES))
        return false;
    bool fits_now = card_fits_beside(self, held, BESIDE_PROMISES);
    EACH_BUDGET (kind) {
        const plan_budget *sums = held->budgets[kind];
        obstruction others = *others_of(self, held, kind);
        if (!fits_now)
            others.passing_promised_bytes = others.later_promised_bytes;
        others.passing_promised_bytes =
            is_first_context
                ? 0
                : others.passing_promised_bytes + sums->sized_chosen_bytes + promised_bytes;
        others.passing_context_bytes += sums->admitted_bytes + context_bytes;
        if (sums == asker->budgets[kind] && !fits(held, kind, &others, left_now_bytes(self, held)))
            return true;
    }
    return false;
}

const lease_record *turns_objector(const planner *self, const plan_card *card, bool is_protected)
{
    const plan_entry *request = card->entry;
    if (!self->turn_count)
        return NULL;
    const lease_rank *rank = turns_is_first_context(request) || planner_is_growth(self, request)
                                 ? &request->holder->rank
                                 : &request->rank;
    for (size_t i = 0; i < self->turn_count && planner_heeds(self, RULE_ROOM_KEPT); i++) {
        const turn_job *job = &self->turn_jobs[i];
        if (!turn_job_is_active(job) || job->is_hopeless ||
            rank_compare(&job->holder->rank, rank) >= 0 ||
            (is_protected && turns_yield_to(job->holder, request)))
            continue;
        EACH_CARD (each, job->holder)
            if (each->budgets[BUDGET_OF_CARD] == card->budgets[BUDGET_OF_CARD] &&
                is_crowded_by(self, each, card))
                return job->holder->record;
    }
    return NULL;
}
