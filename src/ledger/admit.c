#include "ledger/admit.h"

#include "base/error.h"
#include "ledger/folder.h"

#include <stdlib.h>
#include <string.h>

/* Ten digits: short enough to type, and long enough that a stale one names nothing. */
#define LOWEST_ID UINT64_C(1000000000)
#define ID_RANGE UINT64_C(9000000000)

typedef struct bid {
    survey *view;
    holding *lease;
    const claim *wish; /* the lease's own cards, in its order, at the budgets to be won */
    bool heeds_queue;
    bool met_rival; /* so a refusal may be only because two bids crossed */
    verdict result;
} bid;

vrl_lease_id lease_id_from(uint64_t bits)
{
    return LOWEST_ID + bits % ID_RANGE;
}

void claim_start_term(claim *own)
{
    own->expiry_ns = clock_now_ns() + own->lease_ns;
    own->expiry_unix_ns = (uint64_t)clock_unix_ns() + own->lease_ns;
}

static bool has_rival_bid(const scan *claims, vrl_lease_id own_id)
{
    for (size_t i = 0; i < claims->holders.count; i++)
        if (claims->holders.items[i]->rank.id != own_id &&
            claim_is_bidding(claims->holders.items[i], claims->now_ns))
            return true;
    return false;
}

static vrl_status decide(bid *self, const claim *wish)
{
    books in = survey_books(self->view);
    self->met_rival = has_rival_bid(&self->view->scan, wish->rank.id);
    if (!self->heeds_queue && wish->flags & CLAIM_ELASTIC)
        return policy_borrow(&in, wish, &self->result);
    if (!self->heeds_queue)
        in.waiter_count = 0;
    return policy_decide(&in, wish, &self->result);
}

/* Names overstate what is held, so a grant by them stands, and a refusal is judged anew. Waiters
 * need the records too: by names, one that fits might seem not to, and be passed. */
static vrl_status decide_or_read_on(bid *self, const claim *wish)
{
    const scan *claims = &self->view->scan;
    if (claims->depth == SCAN_NAMES) {
        bool is_behind_a_waiter =
            self->heeds_queue && claims->waiters.count > 0 &&
            rank_compare(&claims->waiters.items[0].name.rank, &wish->rank) < 0;
        vrl_status status = is_behind_a_waiter ? VRL_OK : decide(self, wish);
        if (status != VRL_OK || (!is_behind_a_waiter && self->result.chosen))
            return status;
        status = survey_refresh(self->view, SCAN_RECORDS);
        if (status != VRL_OK)
            return status;
    }
    return decide(self, wish);
}

/* Names do not say whose a lease is, nor which waiters would fit beside the floors. */
static scan_depth depth_for_checking(const claim *wish)
{
    if (wish->flags & CLAIM_ELASTIC)
        return SCAN_RECORDS;
    for (unsigned i = 0; i < wish->count; i++)
        if (card_has_quota(&wish->cards[i]))
            return SCAN_RECORDS;
    return SCAN_NAMES;
}

/* Nor what it uses, which a driver's figure and a choice between cards depend on. A waiter's looks
 * mostly end in a refusal. */
static scan_depth depth_for_looking(const claim *wish, bool is_first_look)
{
    return is_first_look && wish->count == 1 && !(wish->flags & CLAIM_WATCHES_DRIVER)
               ? depth_for_checking(wish)
               : SCAN_RECORDS;
}

static vrl_status write_record(const bid *self, bool may_be_missing)
{
    profile *times = &self->view->ledger->profile;
    uint64_t began = profile_begin(times);
    vrl_status status = may_be_missing ? holding_publish(self->lease, self->view->folder_fd)
                                       : holding_store(self->lease);
    profile_end(times, VRL_PHASE_WRITE, began);
    return status;
}

static vrl_status publish_bid(bid *self)
{
    claim *own = self->lease->claim;
    for (unsigned i = 0; i < own->count; i++)
        own->cards[i].bid_bytes = self->wish->cards[i].budget_bytes;
    own->heartbeat_ns = clock_now_ns();
    return write_record(self, true);
}

static vrl_status confirm_bid(bid *self)
{
    claim *own = self->lease->claim;
    if (!claim_is_granted(own)) {
        own->start_unix_ns = (uint64_t)clock_unix_ns();
        for (unsigned i = 0; i < own->count; i++)
            own->cards[i].outside_bytes = survey_outside_bytes(self->view, own->cards[i].key);
    }
    if (claim_is_expired(own, clock_now_ns()))
        claim_start_term(own);
    own->flags &= ~(uint64_t)(CLAIM_PARKED | CLAIM_PARKED_BY_HAND);
    for (unsigned i = 0; i < own->count; i++) {
        own->cards[i].budget_bytes = own->cards[i].bid_bytes;
        own->cards[i].bid_bytes = 0;
    }
    return write_record(self, false);
}

/* Publishes, checks and confirms. *is_won stays false if the caller must take the bid back. */
static vrl_status contest(bid *self, bool *is_won)
{
    vrl_status status = publish_bid(self);
    if (status == VRL_OK)
        status = survey_refresh(self->view, depth_for_checking(self->wish));
    if (status == VRL_OK)
        status = decide_or_read_on(self, self->wish);
    if (status != VRL_OK || !self->result.chosen)
        return status;
    status = confirm_bid(self);
    /* If we were stopped on the way, others have ignored the bid and may have taken its room. */
    bool is_stale = clock_now_ns() - self->lease->claim->heartbeat_ns > BID_NS;
    *is_won = status == VRL_OK && !is_stale;
    if (is_stale) {
        self->met_rival = true;
        self->result = (verdict){0};
    }
    return status;
}

static void take_back(bid *self, claim *before)
{
    holding *lease = self->lease;
    if (!claim_is_granted(before)) {
        holding_withdraw(lease, self->view->ledger->folder);
        free(before);
        return;
    }
    free(lease->claim);
    lease->claim = before;
    (void)holding_store(lease); /* if this fails, the bid lapses by itself */
}

static vrl_status place_bid(bid *self)
{
    claim *before = claim_subset(self->lease->claim, ALL_CARDS);
    if (!before)
        return FAIL_HOST_OOM();
    profile *times = &self->view->ledger->profile;
    uint64_t began = profile_begin(times);
    folder_lock(self->view->folder_fd);
    profile_end(times, VRL_PHASE_LOCK, began);

    bool is_won = false;
    vrl_status status = contest(self, &is_won);
    if (is_won)
        free(before);
    else
        take_back(self, before);

    began = profile_begin(times);
    folder_unlock(self->view->folder_fd);
    profile_end(times, VRL_PHASE_UNLOCK, began);
    return status;
}

static vrl_status bid_for_chosen(bid *self, const claim *wish)
{
    uint32_t chosen = self->result.chosen;
    claim *narrowed = claim_subset(wish, chosen);
    claim *own = claim_subset(wish, chosen);
    if (!narrowed || !own) {
        free(narrowed);
        free(own);
        return FAIL_HOST_OOM();
    }
    own->need = narrowed->need = own->count;
    *self->lease = holding_make(own, ROLE_KEEPER);
    for (unsigned i = 0; i < own->count; i++)
        own->cards[i].budget_bytes = 0;
    self->wish = narrowed;
    vrl_status status = place_bid(self);
    if (status != VRL_OK)
        holding_close(self->lease);
    /* The answer must be about all of the wish's cards, and another of them may still do. */
    if (!self->result.chosen && narrowed->count < wish->count)
        self->result = (verdict){0};
    free(narrowed);
    return status;
}

/* A refusal stands unless a rival's bid may have caused it. Those are settled or void within
 * BID_NS, so the retries end even among rivals that never pause. What counts is when we looked,
 * since we may have been held up after that. */
static bool is_settled(const bid *self, uint64_t began_ns, unsigned attempt)
{
    const verdict *result = &self->result;
    if (result->chosen || result->figures.can_never_fit)
        return true;
    bool has_reason = result->figures.obstacle != VRL_OBSTACLE_NONE;
    uint64_t looked_ns = self->view->scan.now_ns;
    if (has_reason && (!self->met_rival || looked_ns - began_ns > BID_NS + BID_NS / 8))
        return true;
    clock_sleep_up_to(100 * MICROSECOND << (attempt < 8 ? attempt : 8));
    return false;
}

vrl_status admit_new(survey *view, claim *wish, bool will_wait, holding *lease, verdict *out)
{
    bid self = {.view = view, .lease = lease, .heeds_queue = true};
    uint64_t began_ns = clock_now_ns();
    vrl_status status;
    unsigned attempt = 0;
    do {
        status = survey_take(view, depth_for_looking(wish, wish->rank.id == 0));
        while (status == VRL_OK && wish->rank.id == 0) {
            vrl_lease_id id = lease_id_from(random_u64());
            wish->rank.id = survey_has_id(view, id) ? 0 : id;
        }
        if (status == VRL_OK)
            status = decide_or_read_on(&self, wish);
        if (status == VRL_OK && self.result.chosen)
            status = bid_for_chosen(&self, wish);
        else if (will_wait)
            break;
    } while (status == VRL_OK && !is_settled(&self, began_ns, attempt++));
    *out = self.result;
    return status;
}

vrl_status admit_more(survey *view, holding *lease, uint64_t budget_bytes, verdict *out)
{
    claim *wish = claim_subset(lease->claim, ALL_CARDS);
    if (!wish)
        return FAIL_HOST_OOM();
    for (unsigned i = 0; i < wish->count; i++) {
        wish->cards[i].outside_bytes = 0;
        if (budget_bytes)
            wish->cards[i].budget_bytes = budget_bytes;
    }
    bid self = {.view = view, .lease = lease, .wish = wish};
    uint64_t began_ns = clock_now_ns();
    vrl_status status;
    unsigned attempt = 0;
    do {
        status = survey_take(view, SCAN_RECORDS);
        if (status == VRL_OK)
            status = decide(&self, wish);
        if (status == VRL_OK && self.result.chosen)
            status = place_bid(&self);
    } while (status == VRL_OK && !is_settled(&self, began_ns, attempt++));
    *out = self.result;
    free(wish);
    return status;
}
