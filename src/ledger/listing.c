#include "ledger/listing.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/sized.h"
#include "base/text.h"
#include "ledger/explain.h"
#include "ledger/job.h"

#include <stdlib.h>

/* A job has this long to start, before it is pointed out for using little. */
#define SETTLING_NS (10 * SECOND)

typedef struct row {
    vrl_reservation shown;
    char task[VRL_MAX_TASK_BYTES + 1];
    char user[USER_NAME_BYTES];
} row;

struct vrl_listing {
    ARRAY(row) rows;
};

static bool looks_overcommitted(const survey *view)
{
    for (unsigned i = 0; i < view->ledger->count; i++) {
        vrl_usage usage = survey_usage(view, i);
        if (usage.reserved_bytes > usage.capacity_bytes)
            return true;
    }
    return false;
}

/* A reader takes no lock, so that it never delays a hand-over, and so it can catch both sides of
 * one. A total that is still over after several readings is real. */
vrl_status listing_survey(survey *view)
{
    vrl_status status = survey_take(view, SCAN_FIGURES);
    for (int attempt = 0; attempt < 8 && status == VRL_OK && looks_overcommitted(view); attempt++)
        status = survey_take(view, SCAN_FIGURES);
    return status;
}

static vrl_reservation describe(const claim *who, const claim_card *card)
{
    static const struct {
        uint64_t stored;
        uint32_t shown;
    } flags[] = {{CLAIM_ELASTIC, VRL_RESERVATION_ELASTIC},
                 {CLAIM_SERVICE, VRL_RESERVATION_SERVICE},
                 {CLAIM_RANGED, VRL_RESERVATION_RANGED},
                 {CLAIM_PARKABLE, VRL_RESERVATION_PARKABLE},
                 {CLAIM_PARKED_BY_HAND, VRL_RESERVATION_PARKED_BY_HAND},
                 {CLAIM_WAKING, VRL_RESERVATION_WAKING}};
    vrl_reservation shown = {.id = who->rank.id,
                             .uid = who->uid,
                             .pid = (int64_t)who->pid,
                             .budget_bytes = card->budget_bytes,
                             .start_unix_ns = (int64_t)who->start_unix_ns,
                             .priority = who->rank.priority,
                             .floor_bytes = who->floor_bytes,
                             .ceiling_bytes = who->ceiling_bytes,
                             .flags = who->is_damaged ? VRL_RESERVATION_DAMAGED : 0U};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        shown.flags |= who->flags & flags[i].stored ? flags[i].shown : 0;
    return shown;
}

static vrl_reservation describe_holder(const claim *who, const claim_card *card, uint64_t now_ns)
{
    vrl_reservation shown = describe(who, card);
    shown.actual_bytes = card_use_bytes(card);
    shown.expiry_unix_ns = (int64_t)who->expiry_unix_ns;
    shown.parked_bytes = card->parked_bytes;
    shown.hindrance = (vrl_hindrance)min_u64(who->hindrance, VRL_HINDRANCE_FAILED);
    shown.flags |= who->idle_since_ns ? VRL_RESERVATION_IDLE : 0;
    if (who->flags & CLAIM_RANGED)
        shown.budget_bytes =
            max_u64(shown.budget_bytes, min_u64(shown.actual_bytes, who->ceiling_bytes));
    bool is_over = shown.actual_bytes > shown.budget_bytes && !(who->flags & CLAIM_UNCAPPED);
    if (who->flags & CLAIM_PARKED || card->parked_bytes)
        shown.state = VRL_LEASE_PARKED;
    else if (is_over)
        shown.state = VRL_LEASE_OVER_BUDGET;
    else if (claim_is_expired(who, now_ns))
        shown.state = VRL_LEASE_EXPIRED;
    if (claim_use_is_known(who))
        shown.flags |= VRL_RESERVATION_ACTUAL_KNOWN;
    /* Starting a job with the preload proves nothing: it may have cleared its environment. */
    if (card->tally_bytes > 0 && !is_over && !who->is_damaged &&
        !(who->flags & (CLAIM_UNCAPPED | CLAIM_ESCAPED)))
        shown.flags |= VRL_RESERVATION_ENFORCED;
    return shown;
}

/* A job's figures include those of the leases that divide it. */
static void sum_figures(const books *in, const claim *who, const claim_card *card, unsigned depth,
                        allocator_figures *sum)
{
    for (figure_kind each = 0; each < FIGURE_COUNT; each++)
        sum->of[each] = min_u64(sum->of[each] + card->figures.of[each], VRL_MAX_BYTES);
    if (!(who->flags & (CLAIM_SUPERVISED | CLAIM_TALLIED)) || depth == MAX_JOB_DEPTH)
        return;
    uint32_t inner_key = card_key(card->uuid, who->rank.id);
    for (size_t i = 0; i < in->holder_count; i++) {
        const claim_card *inner = claim_find_card(in->holders[i], inner_key);
        if (inner)
            sum_figures(in, in->holders[i], inner, depth + 1, sum);
    }
}

static bool is_underused(const vrl_reservation *shown)
{
    return shown->flags & (VRL_RESERVATION_ACTUAL_KNOWN | VRL_RESERVATION_HAS_ALLOCATORS) &&
           !(shown->flags & (VRL_RESERVATION_DAMAGED | VRL_RESERVATION_RANGED)) &&
           shown->state == VRL_LEASE_RUNNING && shown->held_bytes < shown->budget_bytes / 2 &&
           clock_unix_ns() - shown->start_unix_ns >= (int64_t)SETTLING_NS;
}

static void add_figures(const books *in, const claim *who, const claim_card *card,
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

static vrl_status add_row(vrl_listing *listing, const claim *who, vrl_reservation shown)
{
    row next = {.shown = shown};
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

static vrl_status add_target(const books *in, const claim *who, vrl_reservation *shown)
{
    vrl_status status = policy_target(in, who, &shown->target_bytes);
    if (!claim_yields(who, in->now_ns) &&
        claim_held_bytes(who, &who->cards[0], in->now_ns) > shown->target_bytes)
        shown->flags |= VRL_RESERVATION_OVERDUE;
    return status;
}

static vrl_status add_holders(vrl_listing *listing, survey *view, uint32_t key)
{
    books in = survey_books(view);
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < in.holder_count && status == VRL_OK; i++) {
        const claim *holder = in.holders[i];
        const claim_card *card = claim_find_card(holder, key);
        if (!card || !claim_is_granted(holder))
            continue;
        vrl_reservation shown = describe_holder(holder, card, in.now_ns);
        add_figures(&in, holder, card, &shown);
        if (holder->flags & CLAIM_ELASTIC)
            status = add_target(&in, holder, &shown);
        bool is_due = false;
        if (status == VRL_OK)
            status = policy_must_park(&in, holder, &is_due);
        shown.flags |= is_due ? VRL_RESERVATION_DUE_TO_PARK : 0;
        if (status == VRL_OK)
            status = add_row(listing, holder, shown);
    }
    return status;
}

static vrl_status add_waiters(vrl_listing *listing, survey *view, uint32_t key)
{
    books in = survey_books(view);
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < in.waiter_count && status == VRL_OK; i++) {
        const claim *waiter = scan_waiter(&view->scan, i);
        const claim_card *card = waiter ? claim_find_card(waiter, key) : NULL;
        if (!card)
            continue;
        verdict result = {.figures.obstacle = VRL_OBSTACLE_STOPPED};
        if (!claim_is_silent(waiter, in.now_ns))
            status = policy_decide(&in, waiter, &result);
        vrl_reservation shown = describe(waiter, card);
        shown.state = VRL_LEASE_WAITING;
        shown.obstacle = result.figures.obstacle;
        if (status == VRL_OK)
            status = add_row(listing, waiter, shown);
    }
    return status;
}

vrl_status listing_make(survey *view, uint32_t key, bool of_waiters, vrl_listing **out)
{
    *out = NULL;
    vrl_listing *listing = calloc(1, sizeof *listing);
    if (!listing)
        return FAIL_HOST_OOM();
    vrl_status status =
        of_waiters ? add_waiters(listing, view, key) : add_holders(listing, view, key);
    if (status == VRL_OK)
        status = view->scan.waiter_status;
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
    survey view = survey_make(ledger);
    vrl_status status = listing_survey(&view);
    if (status == VRL_OK)
        status = listing_make(&view, ledger->cards[0].key, of_waiters, out);
    survey_free(&view);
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

void vrl_listing_free(vrl_listing *listing)
{
    if (listing)
        free(listing->rows.items);
    free(listing);
}

vrl_status vrl_ledger_usage(vrl_ledger *ledger, vrl_usage *out)
{
    if (!ledger || !out)
        return FAIL_NULL();
    survey view = survey_make(ledger);
    vrl_status status = listing_survey(&view);
    if (status == VRL_OK) {
        vrl_usage usage = survey_usage(&view, 0);
        status = sized_write(out, &usage, sizeof usage, "vrl_usage");
    }
    survey_free(&view);
    return status;
}
