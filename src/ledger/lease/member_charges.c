/* A member's charges that go beyond its job's promise, and so through the plan. */
#include "ledger/lease/member.h"

#include "base/arith.h"
#include "base/error.h"
#include "ledger/lease/held.h"
#include "ledger/store/locks.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define SIBLING_POLL_NS (100 * MILLISECOND)
/* An allocation gives up after time for the others to come to rest and copy out the whole card. */
#define GIVING_WAY_REST_NS (10 * SECOND)
#define GIVING_WAY_NS_PER_GIB SECOND

/* Allocators probe, so after one hopeless wait the next are refused at once for this long. */
#define STAYS_HOPELESS_NS (30 * SECOND)

typedef struct growth {
    member *member;
    unsigned card;
    uint64_t more_bytes;
    uint64_t kept_bytes;
    uint64_t before_bytes; /* this process's charge, while the larger one is pending */
} growth;

static lease_record *request_growth(const member *self, unsigned card)
{
    lease_record *request = charge_request_for(self->job->record, 1U << card, clock_now_ns());
    if (request)
        request->cards[0].want_bytes = request->cards[0].max_bytes;
    return request;
}

range_reach member_reach(member *self, unsigned card)
{
    range_reach reach = {0};
    lease_record *request = member_open_ledger(self) ? request_growth(self, card) : NULL;
    if (!request)
        return reach;
    ledger_reading view = reading_make(self->ledger);
    lease_plan planned = {0};
    vrl_status status = reading_take(&view, SCAN_RECORDS);
    policy_snapshot in = reading_snapshot(&view);
    request->rank.priority = reading_priority_of(&view, request);
    in.request = request;
    if (status == VRL_OK && reading_plan(&view, &in, &planned) == VRL_OK) {
        const plan_card *found = &planned.request->cards[0];
        uint64_t held_bytes = found->held ? lease_held_bytes(planned.request->holder->record,
                                                             found->held->card, in.now_ns)
                                          : 0;
        reach.bytes = min_u64(max_u64(found->reach_bytes, held_bytes), request->cards[0].max_bytes);
        reach.giving_way_bytes = sub_or_zero(reach.bytes, max_u64(found->free_bytes, held_bytes));
    }
    plan_free(&planned);
    reading_free(&view);
    free(request);
    return reach;
}

static uint64_t grown_bytes(const growth *self)
{
    return member_others_bytes(self->member, self->card) + self->member->charged_bytes[self->card] +
           self->more_bytes + self->kept_bytes;
}

/* Siblings and other threads allocate and free meanwhile. */
static void update_want(charge_op *self)
{
    lease_card *card = &self->request.record->cards[0];
    card->want_bytes = min_u64(grown_bytes(self->context), card->max_bytes);
}

/* A range's pending charge is the use itself: others count that from the moment it is raised. */
static vrl_status raise_use(charge_op *self)
{
    growth *own = self->context;
    own->before_bytes = own->member->charged_bytes[own->card];
    uint64_t limit_bytes = sub_or_zero(self->request.record->cards[0].max_bytes, own->kept_bytes);
    if (!member_charge(own->member, own->card, own->before_bytes + own->more_bytes, limit_bytes))
        return FAIL(VRL_E_DEVICE_OOM, "the job is at the end of its range");
    return VRL_OK;
}

/* If a sibling has raised its use since the want was worked out, the check was for too little. */
static vrl_status confirm_use(charge_op *self)
{
    const growth *own = self->context;
    if (grown_bytes(own) - own->more_bytes > self->request.record->cards[0].want_bytes)
        self->answer = (decision){0};
    return VRL_OK;
}

static void lower_use(charge_op *self)
{
    const growth *own = self->context;
    member_charge(own->member, own->card, own->before_bytes, NO_LIMIT);
}

/* Nobody heeds a request for another user's lease. */
static bool is_heeded(const member *self)
{
    struct stat about;
    return fstat(self->lease.fd, &about) == 0 && about.st_uid == geteuid();
}

static uint64_t giving_way_timeout_ns(const member *self, unsigned card)
{
    if (lease_takes_turns(self->job->record))
        return VRL_WAIT_FOREVER;
    return GIVING_WAY_REST_NS +
           self->job->record->cards[card].capacity_bytes / GIB * GIVING_WAY_NS_PER_GIB;
}

bool member_grow(member *self, unsigned card, uint64_t more_bytes, uint64_t kept_bytes,
                 const wait_hooks *hooks)
{
    static const charge_method in_use = {update_want, raise_use, confirm_use, lower_use};
    growth own = {.member = self, .card = card, .more_bytes = more_bytes, .kept_bytes = kept_bytes};
    if (self->lease.fd < 0 || grown_bytes(&own) > self->job->record->cards[card].max_bytes)
        return false;
    lease_record *request = request_growth(self, card);
    if (!request)
        return false;
    charge_op more = charge_make(self->ledger, &self->lease, request,
                                 hooks && is_heeded(self) ? CHARGE_WHILE_CHOSEN : CHARGE_IF_READY);
    more.method = &in_use;
    more.context = &own;
    more.hooks = hooks ? *hooks : (wait_hooks){0};
    bool was_refused = self->refused_ns && clock_now_ns() - self->refused_ns < STAYS_HOPELESS_NS;
    more.hopeless_grace_ns = was_refused ? 0 : CROWDED_GRACE_NS;
    vrl_status status = lease_charge(&more, giving_way_timeout_ns(self, card));
    if (hooks && status != VRL_OK && more.answer.is_hopeless && !was_refused &&
        !more.answer.figures.can_never_fit)
        self->refused_ns = clock_now_ns();
    charge_end(&more);
    return status == VRL_OK;
}

/* How much more the job may use now, or false. Negative if it uses too much. */
static bool read_fill_room(member *self, unsigned card, int64_t *out)
{
    ledger_reading view = reading_make(self->ledger);
    holder_plan planned;
    bool is_chosen = reading_take(&view, SCAN_RECORDS) == VRL_OK &&
                     reading_plan_holder(&view, &self->job->record->rank, &planned) == VRL_OK &&
                     planned.is_wake_chosen;
    reading_free(&view);
    uint64_t use_bytes = member_others_bytes(self, card) + self->charged_bytes[card];
    *out = is_chosen ? (int64_t)planned.fill_bytes[card] - (int64_t)use_bytes : 0;
    return is_chosen;
}

/* As in a growth, the use is raised first and checked afterwards. */
bool member_fill(member *self, unsigned card, uint64_t most_bytes, uint64_t *out_added_bytes)
{
    *out_added_bytes = 0;
    int64_t room_bytes = 0;
    bool is_chosen = self->lease.fd >= 0 && read_fill_room(self, card, &room_bytes);
    if (room_bytes <= 0)
        return is_chosen;
    uint64_t before_bytes = self->charged_bytes[card];
    uint64_t more_bytes = min_u64((uint64_t)room_bytes, most_bytes);
    member_charge(self, card, before_bytes + more_bytes, NO_LIMIT);
    is_chosen = read_fill_room(self, card, &room_bytes);
    *out_added_bytes = is_chosen && room_bytes >= 0 ? more_bytes : 0;
    member_charge(self, card, before_bytes + *out_added_bytes, NO_LIMIT);
    return is_chosen;
}

static vrl_status wait_for_promise(member *self, const wait_hooks *hooks, charge_mode mode,
                                   uint64_t timeout_ns)
{
    lease_record *request = lease_request_promise(self->lease.record, clock_now_ns());
    if (!request)
        return FAIL_HOST_OOM();
    charge_op again = charge_make(self->ledger, &self->lease, request, mode);
    again.hooks = *hooks;
    vrl_status status = lease_charge(&again, timeout_ns);
    if (status == VRL_OK)
        ledger_mark(self->ledger, &self->lease, 0);
    charge_end(&again);
    return status;
}

vrl_status member_keep_up_or_wait(member *self, const wait_hooks *hooks)
{
    vrl_status status = member_keep_up(self);
    return status == VRL_OK || !is_heeded(self)
               ? status
               : wait_for_promise(self, hooks, CHARGE_WHILE_CHOSEN, giving_way_timeout_ns(self, 0));
}

vrl_status member_keep_up_or_queue(member *self, const wait_hooks *hooks)
{
    if (member_keep_up(self) == VRL_OK)
        return VRL_OK;
    /* One thread queues for the whole job, and the others then find the lease renewed. */
    while (self->is_queuing || (!write_lock_take(self->lease.fd) && errno == EAGAIN))
        wait_hooks_sleep(hooks, SIBLING_POLL_NS);
    self->is_queuing = true;
    vrl_status status = member_keep_up(self) == VRL_OK
                            ? VRL_OK
                            : wait_for_promise(self, hooks, CHARGE_IN_QUEUE, VRL_WAIT_FOREVER);
    self->is_queuing = false;
    write_lock_release(self->lease.fd);
    return status;
}

/* The park thread may write under the lock of a thread that queues, and must leave that lock. */
static void end_writing(const member *self)
{
    if (!self->is_queuing)
        write_lock_release(self->lease.fd);
}

/* Nobody is left to park it. A range stays as it is until all of its processes have swapped in,
 * since only a lease that swaps records how much is out. */
static void end_swapping(lease_file *lease)
{
    lease_record *own = lease->record;
    bool is_partly_out = false;
    for (unsigned i = 0; lease_is_range(own) && i < own->count; i++)
        is_partly_out |= own->cards[i].swapped_bytes > 0;
    if (!is_partly_out) {
        lease_drop_wake_charge(own);
        if (!lease_takes_turns(own)) /* such a job's allocations still wait their turn */
            own->gives_way = GIVES_WAY_NEVER;
    }
    own->idle_since_ns = 0;
    (void)lease_file_store(lease);
}

bool member_wake_lease(member *self, promise_request *wake)
{
    member_stay_joined(self);
    lease_file *lease = &self->lease;
    if (lease->fd < 0) {
        promise_request_end(wake);
        return true; /* out of the folder's reach, it goes by its limit alone */
    }
    if (!write_lock_take(lease->fd))
        return false;
    member_read_again(self);
    bool is_awake = lease->record->state == LEASE_RESIDENT;
    if (!is_awake) {
        /* The owner may have died in the middle of a move. */
        for (unsigned i = 0; i < lease->record->count; i++) {
            lease_card *card = &lease->record->cards[i];
            card->counted_bytes = member_others_bytes(self, i) + self->charged_bytes[i];
            card->swapped_bytes =
                sub_or_zero(lease_whole_bytes(lease->record, card), card_use_bytes(card));
        }
        lease->record->flags &= ~(uint64_t)LEASE_MOVING;
        is_awake = promise_request_poll(wake, self->ledger, lease, clock_now_ns()) == VRL_OK &&
                   !wake->is_queued;
    }
    if (is_awake)
        promise_request_end(wake);
    if (is_awake && lease_swaps(lease->record))
        end_swapping(lease);
    end_writing(self);
    return is_awake;
}

bool member_note_swapped_in(member *self, const uint64_t bytes[MAX_CARDS])
{
    lease_file *lease = &self->lease;
    if (lease->fd < 0 || !write_lock_take(lease->fd))
        return lease->fd < 0;
    member_read_again(self);
    lease_record *own = lease->record;
    for (unsigned i = 0; i < own->count; i++) {
        lease_card *card = &own->cards[i];
        card->swapped_bytes = sub_or_zero(card->swapped_bytes, bytes[i]);
        card->ram_bytes = min_u64(card->ram_bytes, card->swapped_bytes);
        card->disk_bytes = min_u64(card->disk_bytes, card->swapped_bytes);
    }
    if (lease_swaps(own))
        end_swapping(lease);
    end_writing(self);
    return true;
}
