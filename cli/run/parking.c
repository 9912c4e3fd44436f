#include "run/parking.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"
#include "device/host/system.h"
#include "ledger/lease.h"
#include "ledger/locks.h"
#include "ledger/survey.h"

#include <stdlib.h>

/* A process that takes longer than it may to come to rest is stopped. */
#define SHUT_TIMEOUT_NS (PARLEY_REST_NS + 2 * SECOND)
/* After a hindrance, other jobs are asked first for this long. */
#define BACK_OFF_NS (5 * SECOND)
#define HINDRANCE_SHOWN_NS MINUTE

static parley_card over_all_cards(const parley *sum)
{
    parley_card all = {0};
    for (const parley_card *card = sum->cards; card < sum->cards + MAX_CARDS; card++) {
        all.movable_bytes += card->movable_bytes;
        all.parked_bytes += card->parked_bytes;
        all.staying_bytes += card->staying_bytes;
    }
    return all;
}

static void describe_staying(const parley *sum, char out[PARLEY_TEXT_BYTES])
{
    static const char *const kinds[] = {"shared with other processes", "registered for RDMA",
                                        "managed", "in the driver's pools, graphs or arrays"};
    text_append(out, PARLEY_TEXT_BYTES, "%s cannot move, since it is",
                SIZE_TEXT(over_all_cards(sum).staying_bytes));
    for (unsigned i = 0, count = 0; i < COUNT_OF(kinds); i++)
        if (sum->stays >> i & 1)
            text_append(out, PARLEY_TEXT_BYTES, "%s %s", count++ ? " or" : "", kinds[i]);
}

void parking_describe(const warden *self, char out[PARLEY_TEXT_BYTES])
{
    parley sum = wards_sum(&self->wards);
    *out = '\0';
    text_append(out, PARLEY_TEXT_BYTES, "%s is in host RAM",
                SIZE_TEXT(over_all_cards(&sum).parked_bytes));
    if (sum.stays) {
        text_append(out, PARLEY_TEXT_BYTES, "; ");
        describe_staying(&sum, out);
    }
}

uint64_t parking_idle_since_ns(const warden *self)
{
    uint64_t since_ns = self->wards.worked_ns + self->idle_ns;
    return self->idle_ns && !self->is_parked && since_ns <= clock_now_ns() ? since_ns : 0;
}

static void read_tallies(const holding *lease)
{
    for (unsigned i = 0; i < lease->claim->count; i++)
        lease->claim->cards[i].tally_bytes = tally_read(lease->fd, i).bytes;
}

void parking_publish(warden *self, bool has_shrunk)
{
    parley sum = wards_sum(&self->wards);
    uint64_t now_ns = clock_now_ns();
    if (now_ns - self->hindered_ns > HINDRANCE_SHOWN_NS)
        self->hindrance = VRL_HINDRANCE_NONE;
    ledger_lock(self->ledger);
    claim *own = self->lease->claim;
    own->flags &= ~(uint64_t)(CLAIM_PARKED | CLAIM_PARKED_BY_HAND);
    own->flags |=
        (self->is_parked ? CLAIM_PARKED : 0U) | (self->is_by_hand ? CLAIM_PARKED_BY_HAND : 0U);
    own->idle_since_ns = parking_idle_since_ns(self);
    own->hindrance = self->is_unified ? VRL_HINDRANCE_UNIFIED : self->hindrance;
    own->park_after_ns = self->is_unified  ? INT64_MAX
                         : self->hindrance ? self->hindered_ns + BACK_OFF_NS
                                           : 0;
    bool is_away = self->is_parked;
    for (unsigned i = 0; i < own->count; i++) {
        own->cards[i].movable_bytes = min_u64(sum.cards[i].movable_bytes, VRL_MAX_BYTES);
        own->cards[i].parked_bytes = min_u64(sum.cards[i].parked_bytes, VRL_MAX_BYTES);
        is_away |= sum.cards[i].parked_bytes > 0;
    }
    /* What a range won in order to wake is its tally's from here on. */
    for (unsigned i = 0;
         own->flags & CLAIM_RANGED && (self->is_parked || !is_away) && i < own->count; i++)
        own->cards[i].budget_bytes = own->floor_bytes;
    (void)lease_publish(self->ledger, self->lease, has_shrunk); /* the supervisor reports trouble */
    ledger_unlock(self->ledger);
}

static uint64_t others_parked_bytes(const warden *self)
{
    survey view = survey_make(self->own_ledger);
    uint64_t bytes = 0;
    (void)survey_take(&view, SCAN_RECORDS);
    for (size_t i = 0; i < view.scan.holders.count; i++) {
        const claim *holder = view.scan.holders.items[i];
        for (unsigned card = 0; holder->rank.id != self->id && card < holder->count; card++)
            bytes += holder->cards[card].parked_bytes;
    }
    survey_free(&view);
    return bytes;
}

static vrl_hindrance explain_host_ram(const warden *self)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    uint64_t bytes = others_parked_bytes(self);
    if (!bytes)
        return FAIL(VRL_HINDRANCE_HOST_RAM, "host RAM has no room: %s", cause);
    return FAIL(VRL_HINDRANCE_TURNS,
                "host RAM will not hold it beside the %s of jobs that are parked already, so they "
                "cannot take turns: %s",
                SIZE_TEXT(bytes), cause);
}

static vrl_hindrance check_host_ram(const warden *self)
{
    parley sum = wards_sum(&self->wards);
    return system_check_room(over_all_cards(&sum).movable_bytes) == VRL_OK ? VRL_HINDRANCE_NONE
                                                                           : VRL_HINDRANCE_HOST_RAM;
}

/* A process with no gate could go on taking memory that is no longer promised. Those with a
 * gate are at rest and have all reported, so this one look is exact. */
static vrl_hindrance check_shut_job(const warden *self)
{
    parley sum = wards_sum(&self->wards);
    ledger_lock(self->ledger);
    bool has_stranger = false;
    for (unsigned i = 0; i < self->lease->claim->count; i++)
        has_stranger |= tally_read(self->lease->fd, i).processes > sum.cards[i].is_charged ||
                        meter_count_processes(&self->meter, i) > sum.cards[i].is_charged;
    ledger_unlock(self->ledger);
    if (has_stranger)
        return FAIL(VRL_HINDRANCE_ESCAPED,
                    "one of its processes uses the card with no gate; it may have lost LD_PRELOAD");
    parley_card all = over_all_cards(&sum);
    if (all.movable_bytes || all.parked_bytes || !all.staying_bytes)
        return VRL_HINDRANCE_NONE;
    char cause[PARLEY_TEXT_BYTES] = "";
    describe_staying(&sum, cause);
    return FAIL(VRL_HINDRANCE_IMMOVABLE, "its %s", cause);
}

/* All processes come to rest before any moves, since one's kernels may wait for another's. */
vrl_hindrance parking_park(warden *self, bool must_be_idle)
{
    bool is_asked = wards_are_asking(&self->wards, PARLEY_ASK_PARK);
    if (self->is_unified)
        return FAIL(VRL_HINDRANCE_UNIFIED,
                    "the card's memory is the host's own, so parking frees nothing");
    self->moving_since_ns = clock_now_ns();
    /* The reports may be a moment old, so they only spare a job that keeps failing the pause. */
    bool lacked_ram =
        self->hindrance == VRL_HINDRANCE_HOST_RAM || self->hindrance == VRL_HINDRANCE_TURNS;
    vrl_hindrance hindrance = lacked_ram && !is_asked ? check_host_ram(self) : VRL_HINDRANCE_NONE;
    if (!hindrance)
        hindrance = wards_order(
            &self->wards,
            (parley){.kind = PARLEY_SHUT, .worked_ns = must_be_idle ? self->wards.worked_ns : 0},
            SHUT_TIMEOUT_NS);
    if (!hindrance)
        hindrance = check_shut_job(self);
    if (!hindrance)
        hindrance = check_host_ram(self);
    if (!hindrance)
        hindrance = wards_order(&self->wards, (parley){.kind = PARLEY_PARK}, VRL_WAIT_FOREVER);
    self->is_parked = !hindrance;
    return hindrance == VRL_HINDRANCE_HOST_RAM ? explain_host_ram(self) : hindrance;
}

vrl_status parking_queue(warden *self)
{
    ledger_lock(self->ledger);
    holding wish = {.claim = claim_subset(self->lease->claim, ALL_CARDS), .fd = self->lease->fd};
    if (wish.claim)
        read_tallies(&wish);
    ledger_unlock(self->ledger);
    if (!wish.claim)
        return FAIL_HOST_OOM();
    lease_prepare_to_wake(&wish);
    vrl_status status = ticket_draw(&self->ticket, wish.claim, self->place_ns);
    free(wish.claim);
    return status;
}

static void set_bids(const warden *self, bool is_bidding)
{
    claim *own = self->lease->claim;
    own->heartbeat_ns = clock_now_ns();
    for (unsigned i = 0; i < own->count; i++)
        own->cards[i].bid_bytes = is_bidding ? own->cards[i].budget_bytes : 0;
    (void)lease_publish(self->ledger, self->lease, false);
}

/* The job bids before the ticket goes, so that the room is never seen to be free. */
vrl_status parking_redeem(warden *self)
{
    ledger_lock(self->ledger);
    read_tallies(self->lease);
    lease_prepare_to_wake(self->lease);
    set_bids(self, true);
    ticket_return(&self->ticket);
    vrl_status status = lease_ask_for_more(self->ledger, self->lease, 0);
    if (status != VRL_OK)
        set_bids(self, false);
    ledger_unlock(self->ledger);
    self->is_parked = status != VRL_OK;
    return status;
}
