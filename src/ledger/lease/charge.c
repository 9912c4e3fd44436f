#include "ledger/lease/charge.h"

#include "base/arith.h"
#include "base/error.h"
#include "ledger/lease/held.h"
#include "ledger/store/folder.h"
#include "ledger/store/record.h"

#include <stdlib.h>

charge_op charge_make(vrl_ledger *ledger, lease_file *lease, lease_record *request,
                      charge_mode mode)
{
    return (charge_op){.view = reading_make(ledger),
                       .lease = lease,
                       .request = lease_file_make(request, ROLE_WAITER),
                       .mode = mode,
                       .method = &charge_in_record};
}

lease_record *charge_request_for(const lease_record *lease, uint32_t cards, uint64_t arrival_ns)
{
    lease_record *request = lease_copy(lease, cards);
    if (!request)
        return NULL;
    request->rank.arrival_ns = arrival_ns;
    request->priority_change = 0;
    request->flags = (request->flags | LEASE_IS_HELD) & ~(uint64_t)LEASE_MOVING;
    request->need = request->count;
    request->start_unix_ns = (uint64_t)clock_unix_ns();
    request->first_since_ns = request->crowded_since_ns = request->idle_since_ns = 0;
    request->hindrance = 0;
    for (lease_card *card = request->cards; card < request->cards + request->count; card++)
        card->charge_bytes = card->pending_bytes = card->outside_bytes = 0;
    return request;
}

void charge_end(charge_op *self)
{
    lease_file_withdraw(&self->request, self->view.ledger->folder);
    reading_free(&self->view);
}

static bool has_rival(const charge_op *self)
{
    const scan *records = &self->view.scan;
    for (size_t i = 0; i < records->holders.count; i++)
        if (records->holders.items[i]->rank.id != self->request.record->rank.id &&
            lease_has_pending_charge(records->holders.items[i], records->now_ns))
            return true;
    return false;
}

static vrl_status ask_plan(charge_op *self, const lease_record *request)
{
    policy_snapshot in = reading_snapshot(&self->view);
    in.request = request;
    in.request_skips_queue = self->mode == CHARGE_AT_ONCE;
    if (in.request_skips_queue && !lease_shrinks(request))
        in.waiter_count = 0;
    lease_plan planned;
    vrl_status status = reading_plan(&self->view, &in, &planned);
    self->answer = status == VRL_OK ? planned.request->answer : (decision){0};
    for (unsigned i = 0; status == VRL_OK && i < request->count; i++)
        self->target_bytes[i] = planned.request->cards[i].target_bytes;
    plan_free(&planned);
    return status;
}

/* Names overstate what is held, so a grant by them stands, and a refusal is judged anew. Waiters
 * need the records too: by names, one that fits might seem not to, and be passed. */
static vrl_status decide(charge_op *self, const lease_record *request)
{
    const scan *records = &self->view.scan;
    if (records->depth == SCAN_NAMES) {
        bool is_behind = records->waiters.count > 0 &&
                         rank_compare(&records->waiters.items[0].name.rank, &request->rank) < 0;
        vrl_status status = is_behind ? VRL_OK : ask_plan(self, request);
        if (status != VRL_OK || (!is_behind && self->answer.is_ready))
            return status;
        status = reading_refresh(&self->view, SCAN_RECORDS);
        if (status != VRL_OK)
            return status;
    }
    return ask_plan(self, request);
}

/* Names do not say whose a lease is, what it would give up, or what the leases inside it need. */
static scan_depth depth_for_checking(const charge_op *self)
{
    const lease_record *request = self->request.record;
    bool needs_records = lease_shrinks(request) || lease_is_range(request) ||
                         self->view.ledger->is_in_range || !card_has_limit(&request->cards[0]) ||
                         (request->flags & LEASE_IS_HELD && self->mode != CHARGE_AT_ONCE);
    for (unsigned i = 0; i < request->count; i++)
        needs_records |= card_has_quota(&request->cards[i]);
    return needs_records ? SCAN_RECORDS : SCAN_NAMES;
}

/* Nor what it uses, which a driver's figure and a choice between cards depend on. A waiter's later
 * looks mostly end in a refusal. */
static scan_depth depth_for_looking(const charge_op *self)
{
    const lease_record *request = self->request.record;
    return request->rank.id == 0 && request->count == 1 && !(request->flags & LEASE_WATCHES_DRIVER)
               ? depth_for_checking(self)
               : SCAN_RECORDS;
}

/* The second reading must allow exactly what was published. */
static vrl_status check_pending(charge_op *self)
{
    decision first = self->answer;
    lease_record *narrowed = lease_copy(self->request.record, first.chosen);
    if (!narrowed)
        return FAIL_HOST_OOM();
    narrowed->need = narrowed->count;
    uint64_t pending_bytes[MAX_CARDS] = {0};
    for (unsigned i = 0, count = 0; i < self->request.record->count; i++)
        if (first.chosen >> i & 1)
            pending_bytes[count++] = self->target_bytes[i];
    vrl_status status = reading_refresh(&self->view, depth_for_checking(self));
    if (status == VRL_OK)
        status = decide(self, narrowed);
    /* A refusal must be about all of the request's cards, and another of them may still do. */
    bool is_void = !self->answer.is_ready && narrowed->count < self->request.record->count;
    for (unsigned i = 0; self->answer.is_ready && i < narrowed->count; i++)
        is_void |= self->target_bytes[i] != pending_bytes[i];
    if (is_void)
        self->answer = (decision){0};
    free(narrowed);
    return status;
}

static vrl_status publish_check_confirm(charge_op *self)
{
    profile *times = &self->view.ledger->profile;
    uint64_t began = profile_begin(times);
    folder_lock(self->view.folder_fd);
    profile_end(times, VRL_PHASE_LOCK, began);

    vrl_status status = self->method->publish(self);
    if (status == VRL_OK)
        status = check_pending(self);
    if (status == VRL_OK && self->answer.is_ready)
        status = self->method->confirm(self);
    self->is_granted = status == VRL_OK && self->answer.is_ready;
    if (!self->is_granted)
        self->method->withdraw(self);

    began = profile_begin(times);
    folder_unlock(self->view.folder_fd);
    profile_end(times, VRL_PHASE_UNLOCK, began);
    return status;
}

void charge_revoke(charge_op *self)
{
    vrl_ledger *ledger = self->view.ledger;
    ledger_lock(ledger);
    ledger_unmark(ledger, self->lease->record);
    ledger_unlock(ledger);
    lease_file_withdraw(self->lease, ledger->folder);
    self->is_granted = false;
    self->answer = (decision){0};
}

/* If the record was deleted before the marks were set, a rival may have seen neither. */
static void mark_first_grant(charge_op *self)
{
    vrl_ledger *ledger = self->view.ledger;
    ledger_lock(ledger);
    ledger_mark(ledger, self->lease, 0);
    ledger_unlock(ledger);
    if (lease_file_is_missing(self->lease, ledger->folder))
        charge_revoke(self);
}

/* One handle's ids are consecutive, so that a scan need not search between their marks. */
static vrl_lease_id next_id(vrl_ledger *ledger)
{
    ledger_lock(ledger);
    uint64_t bits = ledger->id_bits = ledger->id_bits ? ledger->id_bits + 1 : random_u64();
    ledger_unlock(ledger);
    return lease_id_from(bits);
}

void charge_choose_id(charge_op *self)
{
    for (lease_rank *rank = &self->request.record->rank; rank->id == 0;) {
        vrl_lease_id id = next_id(self->view.ledger);
        rank->id = reading_has_id(&self->view, id) ? 0 : id;
    }
}

/* A refusal stands unless a rival's pending charge may have caused it. Those are settled or lapse
 * within PENDING_NS, so the retries end even among rivals that never pause. What counts is when we
 * looked, since we may have been held up after that. */
static bool is_settled(const charge_op *self, uint64_t began_ns, bool has_published)
{
    const vrl_shortfall *figures = &self->answer.figures;
    if (self->is_granted || figures->can_never_fit)
        return true;
    if (self->mode == CHARGE_IN_QUEUE && !has_published)
        return true; /* the rival's outcome will wake it */
    return figures->obstacle != VRL_OBSTACLE_NONE &&
           (!has_rival(self) || self->view.scan.now_ns - began_ns > PENDING_NS + PENDING_NS / 8);
}

/* A first request is told its new priority, and any other takes that of its lease. The priority is
 * in the file's name, so a request that waits is withdrawn, to be published again. */
static void follow_priority(charge_op *self)
{
    lease_file *request = &self->request;
    int32_t priority = request->record->rank.priority;
    if (request->record->flags & LEASE_IS_HELD)
        priority = reading_priority_of(&self->view, request->record);
    else if (request->fd >= 0)
        priority = record_read_priority(request->fd, priority);
    lease_record *moved =
        priority != request->record->rank.priority ? lease_copy(request->record, ALL_CARDS) : NULL;
    if (!moved)
        return;
    moved->rank.priority = priority;
    lease_file_withdraw(request, self->view.ledger->folder);
    *request = lease_file_make(moved, ROLE_WAITER);
}

vrl_status charge_attempt(charge_op *self)
{
    uint64_t began_ns = clock_now_ns();
    for (unsigned attempt = 0;; attempt++) {
        vrl_status status = reading_take(&self->view, depth_for_looking(self));
        if (status == VRL_OK) {
            charge_choose_id(self);
            follow_priority(self);
        }
        const lease_record *request = self->request.record;
        if (self->method->update_want)
            self->method->update_want(self);
        if (status == VRL_OK)
            status = decide(self, request);
        bool publishes = status == VRL_OK && self->answer.is_ready;
        self->was_removed = false;
        if (publishes)
            status = publish_check_confirm(self);
        if (self->is_granted && !(request->flags & LEASE_IS_HELD))
            mark_first_grant(self);
        /* The next reading makes a removed folder anew. One that stays unusable is a failure. */
        if (status != VRL_OK && self->was_removed && attempt < MAX_REMOVALS)
            self->answer = (decision){0};
        else if (status != VRL_OK || is_settled(self, began_ns, publishes))
            return status;
        clock_sleep_up_to(100 * MICROSECOND << (attempt < 8 ? attempt : 8));
    }
}
