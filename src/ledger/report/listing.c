#include "ledger/report/listing.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/sized.h"
#include "base/text.h"
#include "ledger/lease/job.h"
#include "ledger/lease/refusal.h"

#include <stdlib.h>
#include <string.h>

/* A job has this long to start, before it is pointed out for using little. */
#define SETTLING_NS (10 * SECOND)

typedef struct row {
    vrl_reservation shown;
    listing_detail detail;
    char task[VRL_MAX_TASK_BYTES + 1];
    char user[USER_NAME_BYTES];
} row;

struct vrl_listing {
    ARRAY(row) rows;
};

static vrl_reservation describe(const lease_record *who, const lease_card *card)
{
    bool is_ranged = lease_is_range(who) && !lease_takes_turns(who);
    bool has_range = lease_shrinks(who) || is_ranged;
    return (vrl_reservation){
        .id = who->rank.id,
        .uid = who->uid,
        .pid = (int64_t)who->pid,
        .budget_bytes = card->charge_bytes,
        .start_unix_ns = (int64_t)who->start_unix_ns,
        .priority = who->rank.priority,
        .floor_bytes = has_range ? card->min_bytes : 0,
        .ceiling_bytes = has_range ? card->max_bytes : 0,
        .flags = (who->is_damaged ? VRL_RESERVATION_DAMAGED : 0U) |
                 (who->flags & LEASE_SERVICE ? VRL_RESERVATION_SERVICE : 0U) |
                 (lease_shrinks(who) ? VRL_RESERVATION_ELASTIC : 0U) |
                 (is_ranged ? VRL_RESERVATION_RANGED : 0U) |
                 (lease_takes_turns(who) ? VRL_RESERVATION_NO_SIZE : 0U) |
                 (lease_swaps(who) ? VRL_RESERVATION_PARKABLE : 0U) |
                 (who->state == LEASE_SWAPPED_BY_HAND ? VRL_RESERVATION_PARKED_BY_HAND : 0U)};
}

static vrl_reservation describe_holder(const lease_record *who, const lease_card *card,
                                       uint64_t now_ns)
{
    vrl_reservation shown = describe(who, card);
    shown.actual_bytes = card_use_bytes(card);
    shown.expiry_unix_ns = (int64_t)who->expiry_unix_ns;
    shown.parked_bytes = card->ram_bytes;
    shown.swapped_bytes = card->swapped_bytes;
    if (who->flags & LEASE_MOVING)
        shown.swapped_bytes = sub_or_zero(lease_whole_bytes(who, card), shown.actual_bytes);
    shown.disk_bytes = card->disk_bytes;
    shown.immovable_bytes = card->staying_bytes;
    shown.immovable_reasons = card->staying_bytes ? (uint32_t)who->stays : 0;
    shown.hindrance = (vrl_hindrance)min_u64(who->hindrance, VRL_HINDRANCE_FAILED);
    shown.flags |= who->idle_since_ns && who->state == LEASE_RESIDENT ? VRL_RESERVATION_IDLE : 0;
    shown.budget_bytes = max_u64(card->charge_bytes, lease_promised_bytes(who, card, now_ns));
    if (lease_is_range(who))
        shown.budget_bytes =
            max_u64(shown.budget_bytes, min_u64(shown.actual_bytes, card->max_bytes));
    bool is_over = shown.actual_bytes > shown.budget_bytes && card_has_limit(card);
    if (who->state != LEASE_RESIDENT || card->swapped_bytes)
        shown.state = VRL_LEASE_PARKED;
    else if (is_over)
        shown.state = VRL_LEASE_OVER_BUDGET;
    else if (lease_is_expired(who, now_ns))
        shown.state = VRL_LEASE_EXPIRED;
    if (lease_use_is_known(who))
        shown.flags |= VRL_RESERVATION_ACTUAL_KNOWN;
    /* Starting a job with the preload proves nothing: it may have cleared its environment. */
    if (card->counted_bytes > 0 && !is_over && !who->is_damaged && card_has_limit(card) &&
        !(who->flags & LEASE_ESCAPED))
        shown.flags |= VRL_RESERVATION_ENFORCED;
    return shown;
}

/* A job's figures include those of the leases that divide it. */
static void sum_figures(const policy_snapshot *in, const lease_record *who, const lease_card *card,
                        unsigned depth, allocator_figures *sum)
{
    for (figure_kind each = 0; each < FIGURE_COUNT; each++)
        sum->of[each] = min_u64(sum->of[each] + card->figures.of[each], VRL_MAX_BYTES);
    if (!(who->flags & (LEASE_SUPERVISED | LEASE_COUNTED)) || depth == MAX_JOB_DEPTH)
        return;
    uint32_t inner_key = card_key(card->uuid, who->rank.id);
    for (size_t i = 0; i < in->holder_count; i++) {
        const lease_card *inner = lease_find_card(in->holders[i], inner_key);
        if (inner)
            sum_figures(in, in->holders[i], inner, depth + 1, sum);
    }
}

static bool is_underused(const vrl_reservation *shown)
{
    return shown->flags & (VRL_RESERVATION_ACTUAL_KNOWN | VRL_RESERVATION_HAS_ALLOCATORS) &&
           !(shown->flags &
             (VRL_RESERVATION_DAMAGED | VRL_RESERVATION_RANGED | VRL_RESERVATION_NO_SIZE)) &&
           shown->state == VRL_LEASE_RUNNING && shown->held_bytes < shown->budget_bytes / 2 &&
           clock_unix_ns() - shown->start_unix_ns >= (int64_t)SETTLING_NS;
}

static void add_figures(const policy_snapshot *in, const lease_record *who, const lease_card *card,
                        vrl_reservation *shown)
{
    allocator_figures sum = {0};
    sum_figures(in, who, card, 0, &sum);
    shown->allocator_bytes = sum.of[FIGURE_HELD_BYTES];
    shown->held_bytes = max_u64(shown->actual_bytes, shown->allocator_bytes);
    /* They are read one by one, and an allocator may shrink in between. */
    shown->live_bytes = min_u64(sum.of[FIGURE_LIVE_BYTES], shown->allocator_bytes);
    shown->cache_bytes = min_u64(sum.of[FIGURE_CACHE_BYTES], shown->allocator_bytes);
    shown->cache_hits = sum.of[FIGURE_HITS];
    shown->cache_misses = sum.of[FIGURE_MISSES];
    shown->flags |= (sum.of[FIGURE_ALLOCATORS] ? VRL_RESERVATION_HAS_ALLOCATORS : 0U) |
                    (sum.of[FIGURE_CACHES] ? VRL_RESERVATION_HAS_CACHE : 0U);
    if (is_underused(shown))
        shown->flags |= VRL_RESERVATION_UNDERUSED;
}

static vrl_status add_row(vrl_listing *listing, vrl_reservation shown, listing_detail detail)
{
    const lease_record *who = detail.record;
    row next = {.shown = shown, .detail = detail};
    text_copy(next.task, sizeof next.task, who->task);
    const row *known = listing->rows.items;
    const row *end = known ? known + listing->rows.count : NULL;
    while (known != end && known->shown.uid != who->uid)
        known++;
    if (known != end)
        text_copy(next.user, sizeof next.user, known->user);
    else
        user_name(who->uid, next.user);
    return ARRAY_PUSH(&listing->rows, next) ? VRL_OK : FAIL_HOST_OOM();
}

static void add_target(const plan_entry *entry, uint64_t now_ns, vrl_reservation *shown)
{
    const lease_record *who = entry->record;
    shown->flags |= entry->must_swap ? VRL_RESERVATION_DUE_TO_PARK : 0;
    if (!lease_shrinks(who))
        return;
    shown->target_bytes = entry->cards[0].target_bytes;
    if (lease_is_overdue(who, now_ns) &&
        lease_held_bytes(who, &who->cards[0], now_ns) > shown->target_bytes)
        shown->flags |= VRL_RESERVATION_OVERDUE;
}

static bool is_waited_for(const lease_plan *planned, const lease_record *who)
{
    for (const plan_entry *each = planned->holders; each < planned->waiters; each++) {
        const decision *answer = each->awaited_request ? &each->awaited_request->answer : NULL;
        if (answer &&
            (answer->figures.obstacle == VRL_OBSTACLE_TURN ||
             answer->figures.obstacle == VRL_OBSTACLE_HOST_RAM) &&
            each->rank.priority <= who->rank.priority &&
            lease_find_card(who, each->awaited_request->cards[answer->card].card->key))
            return true;
    }
    return false;
}

/* A job with no size has one row, which also stands for its requests. */
static void add_turns(const lease_plan *planned, const plan_entry *entry, const lease_card *card,
                      vrl_reservation *shown)
{
    const lease_record *who = entry->record;
    const plan_entry *request = entry->awaited_request;
    shown->paused_ns = who->paused_ns;
    shown->switching_ns = who->switching_ns;
    shown->switch_count = who->switch_count;
    if (who->state != LEASE_RESIDENT)
        shown->budget_bytes = lease_whole_bytes(who, card);
    if (who->state == LEASE_SWAPPED && !shown->budget_bytes)
        shown->state = VRL_LEASE_RUNNING; /* it has nothing to move */
    if (request && shown->state == VRL_LEASE_RUNNING)
        shown->state = VRL_LEASE_WAITING;
    if (request) {
        shown->obstacle = request->answer.figures.obstacle;
        shown->flags |= request->answer.chosen ? VRL_RESERVATION_SWITCHING : 0;
        shown->waits_for = request->answer.kept_for && !request->answer.chosen
                               ? request->answer.kept_for->rank.id
                               : 0;
    } else if (who->state == LEASE_RESIDENT && !who->idle_since_ns && !entry->must_swap &&
               is_waited_for(planned, who)) {
        shown->flags |= VRL_RESERVATION_HAS_TURN;
    }
}

/* As the plan has it, which also knows what the job waits for. */
static uint32_t cards_left_alone(const plan_entry *holder)
{
    uint32_t cards = 0;
    for (unsigned i = 0; i < holder->count; i++)
        cards |= holder->cards[i].card != &holder->record->cards[i] ? 1U << i : 0;
    return cards;
}

static vrl_status add_holders(vrl_listing *listing, const ledger_reading *view,
                              const lease_plan *planned, uint32_t key)
{
    policy_snapshot in = reading_snapshot(view);
    uint64_t deficit_bytes =
        key == view->ledger->cards[0].key ? reading_usage(view, 0).deficit_bytes : 0;
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < in.holder_count && status == VRL_OK; i++) {
        const lease_record *holder = in.holders[i];
        const lease_card *card = lease_find_card(holder, key);
        uint32_t alone = cards_left_alone(&planned->holders[i]);
        if (!card || !lease_is_granted(holder) || alone >> (card - holder->cards) & 1)
            continue;
        vrl_reservation shown = describe_holder(holder, card, in.now_ns);
        add_figures(&in, holder, card, &shown);
        if (!holder->is_damaged)
            shown.deficit_bytes = min_u64(deficit_bytes, lease_held_bytes(holder, card, in.now_ns) -
                                                             card_use_bytes(card));
        add_target(&planned->holders[i], in.now_ns, &shown);
        if (lease_takes_turns(holder))
            add_turns(planned, &planned->holders[i], card, &shown);
        status = add_row(
            listing, shown,
            (listing_detail){.record = holder,
                             .cards_left_alone = alone,
                             .cards_needed = holder->count - (unsigned)__builtin_popcount(alone),
                             .obstacle = shown.obstacle});
    }
    return status;
}

static listing_detail detail_of_waiter(const plan_entry *waiter, unsigned card)
{
    const decision *answer = &waiter->answer;
    vrl_obstacle here = waiter->cards[card].obstacle;
    return (listing_detail){.record = waiter->record,
                            .cards_needed = (unsigned)min_u64(waiter->record->need, waiter->count),
                            .obstacle = here ? here : answer->figures.obstacle,
                            .is_obstacle_elsewhere = !here && waiter->cards[answer->card].obstacle,
                            .is_passed_over = answer->chosen && !(answer->chosen >> card & 1)};
}

static vrl_status add_waiters(vrl_listing *listing, const ledger_reading *view,
                              const lease_plan *planned, uint32_t key)
{
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < view->scan.waiters.count && status == VRL_OK; i++) {
        const plan_entry *entry = &planned->waiters[i];
        const lease_card *card = entry->record ? lease_find_card(entry->record, key) : NULL;
        if (!card || (entry->holder && lease_takes_turns(entry->holder->record)))
            continue;
        vrl_reservation shown = describe(entry->record, card);
        shown.state = VRL_LEASE_WAITING;
        unsigned place = (unsigned)(card - entry->record->cards);
        shown.budget_bytes = entry->cards[place].target_bytes;
        shown.obstacle = entry->answer.figures.obstacle;
        if (entry->holder && entry->holder->record->state != LEASE_RESIDENT)
            shown.flags |= VRL_RESERVATION_WAKING;
        status = add_row(listing, shown, detail_of_waiter(entry, place));
    }
    return status;
}

vrl_status listing_make(ledger_reading *view, uint32_t key, bool of_waiters, vrl_listing **out)
{
    *out = NULL;
    vrl_listing *listing = calloc(1, sizeof *listing);
    if (!listing)
        return FAIL_HOST_OOM();
    const lease_plan *planned;
    vrl_status status = reading_whole_plan(view, &planned);
    if (status == VRL_OK)
        status = (of_waiters ? add_waiters : add_holders)(listing, view, planned, key);
    if (status != VRL_OK) {
        vrl_listing_free(listing);
        return status;
    }
    for (size_t i = 0; i < listing->rows.count; i++) {
        row *each = &listing->rows.items[i];
        each->shown.task = each->task;
        each->shown.user = each->user;
    }
    *out = listing;
    return VRL_OK;
}

static vrl_status list(vrl_ledger *ledger, bool of_waiters, vrl_listing **out)
{
    if (out)
        *out = NULL;
    if (!ledger || !out)
        return FAIL(VRL_E_INVALID, "a listing needs a ledger and a place to put it");
    ledger_reading view = reading_make(ledger);
    vrl_status status = reading_take_settled(&view);
    if (status == VRL_OK)
        status = listing_make(&view, ledger->cards[0].key, of_waiters, out);
    reading_free(&view);
    return status;
}

vrl_status vrl_ledger_list(vrl_ledger *ledger, vrl_listing **out)
{
    return list(ledger, false, out);
}

vrl_status vrl_ledger_list_queue(vrl_ledger *ledger, vrl_listing **out)
{
    return list(ledger, true, out);
}

size_t vrl_listing_count(const vrl_listing *listing)
{
    return listing ? listing->rows.count : 0;
}

const vrl_reservation *vrl_listing_at(const vrl_listing *listing, size_t index)
{
    return index < vrl_listing_count(listing) ? &listing->rows.items[index].shown : NULL;
}

const listing_detail *listing_detail_at(const vrl_listing *listing, size_t index)
{
    return &listing->rows.items[index].detail;
}

void vrl_listing_free(vrl_listing *listing)
{
    if (listing)
        free(listing->rows.items);
    free(listing);
}

/* Inside a job the ledger knows only its budget. The job may use that without a lease of its own,
 * and the card may no longer have it. */
static void limit_to_card(const ledger_reading *view, vrl_usage *usage)
{
    const lease_card *ours = &view->ledger->cards[0];
    vrl_device *card = view->ledger->outer_drivers[0];
    uint64_t free_bytes;
    if (!card || vrl_device_free_bytes(card, &free_bytes) != VRL_OK)
        return;
    uint64_t owed_bytes = sub_or_zero(usage->free_bytes, usage->available_bytes);
    usage->available_bytes = min_u64(usage->available_bytes, sub_or_zero(free_bytes, owed_bytes));
    for (size_t i = 0; i < view->scan.holders.count; i++) {
        const lease_record *job = view->scan.holders.items[i];
        for (unsigned c = 0; job->rank.id == ours->parent_id && c < job->count; c++) {
            uint64_t use_bytes = card_use_bytes(&job->cards[c]);
            if (strcmp(job->cards[c].uuid, ours->uuid) != 0)
                continue;
            usage->free_bytes =
                min_u64(usage->free_bytes, sub_or_zero(usage->total_bytes, use_bytes));
            usage->deficit_bytes = sub_or_zero(job->cards[c].charge_bytes, use_bytes + free_bytes);
        }
    }
    usage->free_bytes = min_u64(usage->free_bytes, free_bytes);
}

vrl_status vrl_ledger_usage(vrl_ledger *ledger, vrl_usage *out)
{
    if (!ledger || !out)
        return FAIL_NULL();
    ledger_reading view = reading_make(ledger);
    vrl_status status = reading_take_settled(&view);
    if (status == VRL_OK)
        status = reading_check_answer(&view, 0);
    if (status == VRL_OK) {
        vrl_usage usage = reading_usage(&view, 0);
        limit_to_card(&view, &usage);
        status = sized_write(out, &usage, sizeof usage, "vrl_usage");
    }
    reading_free(&view);
    return status;
}
