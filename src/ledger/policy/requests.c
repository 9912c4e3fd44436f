/* The plan's answer to one request: which cards it gets, or what is in its way. */
#include "ledger/policy/planner.h"

/* Where parked jobs leave more than this part of a card, one that needs all of it waits. */
#define CONTEXTS_DIVISOR 4

/* A card in a lower class is chosen first. */
typedef enum fit {
    FITS_NOW,
    FITS_ONCE_OTHERS_SHRINK,
    FITS_ONCE_OTHERS_SWAP,
    DOES_NOT_FIT
} fit;

static uint64_t needed_cards(const plan_entry *request)
{
    return min_u64(request->record->need, request->count);
}

static uint64_t increase_bytes(const plan_card *card)
{
    return sub_or_zero(card->target_bytes, card->held ? card->held->kept_bytes : 0);
}

bool planner_borrows(const plan_card *card)
{
    return lease_shrinks(card->entry->record) && card->target_bytes > card->card->min_bytes;
}

bool planner_is_growth(const planner *self, const plan_entry *request)
{
    const lease_record *lease = request->holder ? request->holder->record : NULL;
    return lease && !lease->is_damaged && lease_is_granted(lease) &&
           lease_has_promise(lease, self->in->now_ns) && lease_is_range(lease);
}

/* A job that was swapped out for a service would never fit again beside the context that the
 * service leaves behind. A swapped lease has no promise, so for such a wake contexts may lie in the
 * margin between the capacity and the card's total. Not beside a request that was chosen earlier,
 * which would have the job swapped out again, nor beside a job that has the card to itself. */
static uint64_t needed_margin_bytes(const planner *self, const plan_card *card, bool is_protected)
{
    const plan_budget *whole = card->budgets[BUDGET_OF_CARD];
    const lease_record *lease = card->held ? card->held->entry->record : NULL;
    /* One that woke in this way may lapse, and must then be able to renew. */
    if (!lease || !lease_swaps(lease) || lease_has_promise(lease, self->in->now_ns) ||
        whole->last_chosen || whole->is_taken_whole ||
        (!is_protected && whole->yielding_whole_count))
        return 0;
    const lease_card *sizes = card->card;
    uint64_t bytes = card->target_bytes + OF_OTHERS(card, BUDGET_OF_CARD, lasting_bytes) +
                     whole->transient_context_bytes;
    return min_u64(sub_or_zero(min_u64(bytes, sizes->total_bytes), sizes->capacity_bytes),
                   sub_or_zero(OF_OTHERS(card, BUDGET_OF_CARD, context_only_bytes),
                               is_protected ? 0 : whole->yielding_context_bytes));
}

static bool takes_turns(const plan_card *card)
{
    return card->held && card->held->entry->turns;
}

void planner_settle_size(const planner *self, plan_card *card)
{
    /* A range gets its promise back only together with that of the leases inside it. */
    if (card->held && card_has_limit(card->card) &&
        !lease_has_promise(card->held->entry->record, self->in->now_ns))
        card->target_bytes = max_u64(card->target_bytes, card->held->card->implied_bytes);
    /* Swapping leaves contexts behind, so a job with no limit takes the card less those. */
    if (!card_has_limit(card->card)) {
        uint64_t capacity = card->card->capacity_bytes;
        uint64_t contexts =
            min_u64(OF_OTHERS(card, BUDGET_OF_CARD, context_bytes), capacity / CONTEXTS_DIVISOR);
        card->target_bytes = min_u64(card->target_bytes, capacity - contexts);
    } else {
        card->margin_bytes = takes_turns(card) ? turns_margin_bytes(self, card)
                                               : needed_margin_bytes(self, card, false);
    }
}

/* A context is part of a promise until its holder has swapped out. */
static uint64_t present_margin_bytes(const plan_card *card)
{
    if (takes_turns(card)) /* its margin leaves no room for more than the others' fixed parts */
        return card->margin_bytes;
    return min_u64(card->margin_bytes, OF_OTHERS(card, BUDGET_OF_CARD, swapped_context_bytes));
}

/* What is in the way as things are now. `ahead` is what must be left for other requests. */
static vrl_shortfall measure(const planner *self, const plan_card *card,
                             const uint64_t ahead[BUDGET_KINDS])
{
    uint64_t want = card->target_bytes;
    uint64_t capacity = card->card->capacity_bytes;
    uint64_t claimed = OF_OTHERS(card, BUDGET_OF_CARD, claimed_bytes);
    uint64_t users = OF_OTHERS(card, BUDGET_OF_USER, claimed_bytes);
    uint64_t margin = present_margin_bytes(card);
    uint64_t room = min_u64(planner_limit_bytes(self, card, BUDGET_OF_CARD), capacity + margin);
    uint64_t quota = planner_limit_bytes(self, card, BUDGET_OF_USER);
    uint64_t outside = snapshot_outside_bytes(self->in, card->entry->record, card->card);
    vrl_shortfall figures = {.budget_bytes = want,
                             .reserved_bytes = claimed,
                             .capacity_bytes = capacity,
                             .available_bytes = sub_or_zero(room, claimed),
                             .outside_bytes = outside == OUTSIDE_UNKNOWN ? 0 : outside};
    if (want > capacity && !takes_turns(card))
        figures.obstacle = VRL_OBSTACLE_CAPACITY;
    else if (outside == OUTSIDE_UNKNOWN)
        figures.obstacle = VRL_OBSTACLE_DRIVER;
    else if (claimed + want > capacity + margin)
        figures.obstacle =
            OF_OTHERS(card, BUDGET_OF_CARD, lasting_bytes) + want > planner_capacity_bytes(card)
                ? VRL_OBSTACLE_SERVICES
                : VRL_OBSTACLE_LEASES;
    else if (claimed + want > room)
        figures.obstacle = card->card->parent_id                         ? VRL_OBSTACLE_LEASES
                           : room < card_room_bytes(card->card, outside) ? VRL_OBSTACLE_KEEP_FREE
                                                                         : VRL_OBSTACLE_OUTSIDE;
    else if (users + want > quota)
        figures.obstacle = VRL_OBSTACLE_QUOTA;
    else if (claimed + ahead[BUDGET_OF_CARD] + want > room ||
             users + ahead[BUDGET_OF_USER] + want > quota)
        figures.obstacle = VRL_OBSTACLE_QUEUE;
    return figures;
}

static vrl_shortfall measure_in_order(const planner *self, const plan_card *card)
{
    return measure(self, card,
                   (uint64_t[]){card->budgets[BUDGET_OF_CARD]->ready_bytes,
                                card->budgets[BUDGET_OF_USER]->ready_bytes});
}

static uint64_t missing_bytes(const vrl_shortfall *figures)
{
    if (figures->obstacle == VRL_OBSTACLE_CAPACITY)
        return UINT64_MAX;
    if (figures->obstacle == VRL_OBSTACLE_DRIVER)
        return UINT64_MAX - 1;
    return sub_or_zero(figures->budget_bytes, figures->available_bytes);
}

/* Of several cards, the one that comes nearest is named. */
static void note_obstacle(plan_entry *request, unsigned index, vrl_shortfall figures,
                          const lease_record *kept_for)
{
    decision *answer = &request->answer;
    request->cards[index].obstacle = figures.obstacle;
    if (answer->figures.obstacle && missing_bytes(&figures) >= missing_bytes(&answer->figures))
        return;
    answer->figures = figures;
    answer->card = index;
    answer->kept_for = kept_for;
}

static void note_if_impossible(plan_entry *request)
{
    unsigned possible = 0;
    EACH_CARD (each, request)
        possible +=
            each->target_bytes <= min_u64(each->card->capacity_bytes, each->card->quota_bytes);
    request->answer.figures.can_never_fit = possible < needed_cards(request);
}

void planner_answer_at_once(planner *self, plan_entry *request)
{
    request->answer = (decision){0};
    EACH_CARD (each, request) {
        planner_settle_size(self, each);
        /* Nobody borrows what a waiter needs. A holder's promise does not wait for the queue. */
        uint64_t ahead[BUDGET_KINDS];
        EACH_BUDGET (kind)
            ahead[kind] = planner_borrows(each) ? each->budgets[kind]->chosen_bytes : 0;
        vrl_shortfall figures = measure(self, each, ahead);
        each->reach_bytes = each->free_bytes = figures.available_bytes;
        if (figures.obstacle)
            note_obstacle(request, (unsigned)(each - request->cards), figures,
                          each->budgets[BUDGET_OF_CARD]->last_chosen);
    }
    request->answer.is_ready = !request->answer.figures.obstacle;
    request->answer.chosen = request->answer.is_ready ? (1U << request->count) - 1 : 0;
    if (!request->answer.is_ready)
        note_if_impossible(request);
}

static uint64_t reach_bytes(const planner *self, const plan_card *card, bool is_protected)
{
    const plan_budget *whole = card->budgets[BUDGET_OF_CARD];
    if (!card_has_limit(card->card) &&
        (whole->running_count || (!is_protected && (whole->yielding_count || whole->turn_count)) ||
         turns_firm_bytes(self, card, BUDGET_OF_CARD, is_protected)))
        return 0; /* it runs alone, however little the others hold */
    uint64_t bytes = NO_LIMIT;
    EACH_BUDGET (kind) {
        const plan_budget *sums = card->budgets[kind];
        uint64_t taken = OF_OTHERS(card, kind, kept_bytes) + sums->firm_bytes +
                         (is_protected ? 0 : sums->yielding_bytes) +
                         turns_firm_bytes(self, card, kind, is_protected);
        bytes = min_u64(bytes, sub_or_zero(planner_reach_limit_bytes(self, card, kind), taken));
    }
    return bytes;
}

void planner_answer_later(const planner *self, plan_entry *request)
{
    plan_card *card = &request->cards[0];
    planner_settle_size(self, card);
    card->reach_bytes = reach_bytes(self, card, false);
    request->answer = (decision){.figures = measure_in_order(self, card)};
    card->free_bytes = request->answer.figures.available_bytes;
    if (!request->answer.figures.obstacle)
        request->answer.figures.obstacle = VRL_OBSTACLE_LEASES;
}

/* The earlier waiter or job that would be kept waiting if the request got that card, or NULL. A
 * growth cannot wait its turn, so others' patience does not bind it. A job with no size can always
 * give way again, all but its context. */
static const lease_record *find_objector(const planner *self, const plan_card *card,
                                         bool is_protected)
{
    if (takes_turns(card) && !turns_is_first_context(card->entry))
        return NULL;
    const lease_record *waiter =
        planner_is_growth(self, card->entry) ? NULL : protection_objector(card);
    return waiter ? waiter : turns_objector(self, card, is_protected);
}

static fit find_fit(const planner *self, plan_card *card, bool is_protected)
{
    vrl_shortfall figures = measure_in_order(self, card);
    card->free_bytes = figures.available_bytes;
    if (card->target_bytes > card->reach_bytes || find_objector(self, card, is_protected))
        return DOES_NOT_FIT;
    if (!figures.obstacle)
        return FITS_NOW;
    const plan_budget *sums = card->budgets[BUDGET_OF_CARD];
    uint64_t bytes = sums->claimed_bytes - sums->droppable_bytes + sums->chosen_bytes;
    return bytes + increase_bytes(card) <= planner_limit_bytes(self, card, BUDGET_OF_CARD)
               ? FITS_ONCE_OTHERS_SHRINK
               : FITS_ONCE_OTHERS_SWAP;
}

static uint64_t load_bytes(const plan_card *card)
{
    const plan_budget *sums = card->budgets[BUDGET_OF_CARD];
    return sums->claimed_bytes + sums->chosen_bytes;
}

/* Within a class the emptiest card comes first, because jobs on one card also share its compute.
 * A card only gains by this measure as room is made on it, so the choice holds. */
static uint32_t choose_cards(const plan_entry *request, const fit *fits)
{
    uint32_t chosen = 0;
    for (uint64_t taken = 0; taken < needed_cards(request); taken++) {
        int best = -1;
        for (int i = 0; i < (int)request->count; i++)
            if (!(chosen >> i & 1) && fits[i] != DOES_NOT_FIT &&
                (best < 0 || fits[i] < fits[best] ||
                 (fits[i] == fits[best] &&
                  load_bytes(&request->cards[i]) < load_bytes(&request->cards[best]))))
                best = i;
        if (best < 0)
            return 0;
        chosen |= 1U << best;
    }
    return chosen;
}

/* A wake may take its room as that comes free, but none that an earlier request waits for, and none
 * of the margin. */
static uint64_t fill_bytes(const planner *self, const plan_card *card)
{
    uint64_t bytes = card->card->parent_id ? 0 : card->target_bytes;
    EACH_BUDGET (kind) {
        uint64_t limit_bytes =
            min_u64(planner_limit_bytes(self, card, kind), card->card->capacity_bytes);
        uint64_t taken_bytes =
            OF_OTHERS(card, kind, claimed_bytes) + card->budgets[kind]->chosen_bytes;
        bytes = min_u64(bytes, sub_or_zero(limit_bytes, taken_bytes));
    }
    return bytes;
}

static void reserve(const planner *self, const plan_card *card, bool is_protected)
{
    const plan_entry *request = card->entry;
    const lease_record *record = request->record;
    uint64_t bytes = increase_bytes(card);
    bool lasts =
        (record->flags & LEASE_SERVICE && !lease_yields_when_idle(record)) || lease_shrinks(record);
    if (card->held) {
        card->held->fill_bytes = fill_bytes(self, card);
        card->held->growth_bytes += bytes;
        planner_set_context_only(card->held, false);
    }
    EACH_BUDGET (kind) {
        plan_budget *sums = card->budgets[kind];
        sums->needed_limit_bytes =
            min_u64(sums->needed_limit_bytes, planner_reach_limit_bytes(self, card, kind));
        sums->kept_bytes += bytes;
        sums->lasting_bytes += lasts ? bytes : 0;
        sums->chosen_bytes += bytes;
        sums->sized_chosen_bytes += takes_turns(card) ? 0 : bytes;
        sums->ready_bytes += request->answer.is_ready ? bytes : 0;
        sums->last_chosen = record;
        sums->protected_chosen = is_protected ? record : sums->protected_chosen;
    }
}

static void explain_cards(const planner *self, plan_entry *request, const fit *fits,
                          bool is_protected)
{
    uint32_t chosen = request->answer.chosen;
    for (unsigned i = 0; i < request->count; i++) {
        const plan_card *card = &request->cards[i];
        if (chosen ? !(chosen >> i & 1) || fits[i] == FITS_NOW : fits[i] != DOES_NOT_FIT)
            continue;
        vrl_shortfall figures = measure_in_order(self, card);
        const lease_record *objector = find_objector(self, card, is_protected);
        const lease_record *kept_for =
            objector ? objector : card->budgets[BUDGET_OF_CARD]->last_chosen;
        if (!figures.obstacle)
            figures.obstacle = kept_for ? VRL_OBSTACLE_QUEUE : VRL_OBSTACLE_LEASES;
        note_obstacle(request, i, figures, kept_for);
    }
}

static bool is_promised_already(const planner *self, const plan_entry *request)
{
    const plan_card *card = &request->cards[0];
    return request->count == 1 && card->held &&
           card->target_bytes <=
               lease_promised_bytes(request->holder->record, card->held->card, self->in->now_ns);
}

/* Each process of a job that has no promise may ask for it, but the room is needed only once. */
static bool repeats(const plan_entry *request, const plan_entry *chosen)
{
    bool is_covered = chosen && chosen->count == request->count;
    for (unsigned i = 0; is_covered && i < request->count; i++)
        is_covered = request->cards[i].held == chosen->cards[i].held &&
                     request->cards[i].target_bytes <= chosen->cards[i].target_bytes;
    return is_covered;
}

static void set_margins(const planner *self, plan_entry *request, bool is_protected)
{
    EACH_CARD (each, request)
        if (card_has_limit(each->card))
            each->margin_bytes = needed_margin_bytes(self, each, is_protected);
}

/* By the margin that it would have with protection. Else it would be first only while a job that
 * yields is out, and that job would swap for ever for the waiter behind. */
static bool assess(const planner *self, plan_entry *request)
{
    set_margins(self, request, true);
    bool is_protected = protection_assess(self, request);
    set_margins(self, request, is_protected);
    return is_protected;
}

void planner_answer_in_order(planner *self, plan_entry *request)
{
    decision *answer = &request->answer;
    *answer = (decision){0};
    bool grows = planner_is_growth(self, request);
    if (grows && is_promised_already(self, request)) {
        *answer = (decision){.chosen = 1, .is_ready = true};
        return;
    }
    /* A range grows for one request inside it at a time, since each growth is worked out alone. */
    if (planner_is_implied(request) && request->cards[0].held->growth_bytes) {
        answer->figures.obstacle = VRL_OBSTACLE_QUEUE;
        return;
    }
    if (grows && request->holder->must_swap) {
        planner_answer_at_once(self, request); /* what it takes now goes out with the rest */
        return;
    }
    EACH_CARD (each, request)
        planner_settle_size(self, each);
    plan_entry *unpromised = grows ? NULL : request->holder;
    if (unpromised && repeats(request, unpromised->chosen_request)) {
        *answer = unpromised->chosen_request->answer;
        answer->is_first = false;
        return;
    }
    /* A growth cannot wait its turn, and a job that is paused for one is no waiter. */
    bool is_waiter = !grows && !takes_turns(&request->cards[0]);
    bool is_protected = is_waiter && assess(self, request);
    fit fits[MAX_CARDS];
    for (unsigned i = 0; i < request->count; i++) {
        request->cards[i].reach_bytes = reach_bytes(self, &request->cards[i], is_protected);
        fits[i] = find_fit(self, &request->cards[i], is_protected);
    }
    answer->chosen = choose_cards(request, fits);
    explain_cards(self, request, fits, is_protected);
    answer->is_ready = answer->chosen && !answer->figures.obstacle;
    for (unsigned i = 0; i < request->count; i++) {
        if (answer->chosen >> i & 1) {
            reserve(self, &request->cards[i], is_protected);
            if (is_waiter || turns_is_first_context(request))
                protection_note_chosen(&request->cards[i]);
        }
    }
    if (answer->chosen && unpromised)
        unpromised->chosen_request = request;
    if (!answer->chosen)
        note_if_impossible(request);
    if (!answer->chosen && answer->is_first)
        protection_begin(self, request, is_protected);
}
