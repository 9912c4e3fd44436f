#include "run/swap_steps.h"

#include "run/quiesce.h"
#include "swap_words.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/internal.h"

#include <stdlib.h>

/* A process that runs, but copies more slowly, is taken to hang. Low, for a crowded CPU's sake. */
#define SLOWEST_COPY_BYTES_PER_SECOND (16 * MIB)
/* The processes report a moment after they allocate, so a figure must stand for longer. */
#define SETTLED_NS (250 * MILLISECOND)
/* After a hindrance it does not try again for this long. */
#define BACK_OFF_NS (5 * SECOND)
#define HINDRANCE_SHOWN_NS MINUTE

static control_card over_all_cards(const control_message *sum)
{
    control_card all = {0};
    for (const control_card *card = sum->cards; card < sum->cards + MAX_CARDS; card++) {
        all.movable_bytes += card->movable_bytes;
        all.swapped_bytes += card->swapped_bytes;
        all.staying_bytes += card->staying_bytes;
    }
    return all;
}

static uint64_t longest_move_ns(const control_message *sum)
{
    control_card all = over_all_cards(sum);
    return CLIENT_PATIENCE_NS +
           (all.movable_bytes + all.swapped_bytes) / SLOWEST_COPY_BYTES_PER_SECOND * SECOND;
}

bool parking_has_remainder(const swap_controller *self)
{
    control_message sum = clients_sum(&self->clients);
    return self->state != LEASE_RESIDENT && over_all_cards(&sum).movable_bytes;
}

void parking_describe(const swap_controller *self, char out[CONTROL_TEXT_BYTES])
{
    control_message sum = clients_sum(&self->clients);
    control_card all = over_all_cards(&sum);
    uint64_t ram_bytes = 0;
    uint64_t disk_bytes = 0;
    for (unsigned i = 0; i < MAX_CARDS; i++) {
        ram_bytes += sum.copies[i].ram_mib * MIB;
        disk_bytes += sum.copies[i].disk_mib * MIB;
    }
    *out = '\0';
    words_for_swapped(all.swapped_bytes, ram_bytes, disk_bytes, " is", out, CONTROL_TEXT_BYTES);
    if (sum.stays) {
        text_append(out, CONTROL_TEXT_BYTES, "; ");
        words_for_immovable(all.staying_bytes, sum.stays, out, CONTROL_TEXT_BYTES);
    }
}

uint64_t parking_idle_since_ns(const swap_controller *self)
{
    uint64_t since_ns = self->clients.worked_ns + self->idle_ns;
    return self->idle_ns && self->state == LEASE_RESIDENT && !self->is_waking &&
                   since_ns <= clock_now_ns()
               ? since_ns
               : 0;
}

static void read_use(const vrl_ledger *ledger, const lease_file *lease)
{
    for (unsigned i = 0; i < lease->record->count; i++)
        lease->record->cards[i].counted_bytes = lease_read_use(ledger, lease, i).bytes;
}

/* It must not change while memory moves, or the plan would depend on how far that has come. Nor
 * does it while the job is parked: what the job takes beyond it then is its excess. */
static void measure_fixed(swap_controller *self, unsigned index, uint64_t now_ns)
{
    lease_card *card = &self->lease->record->cards[index];
    uint64_t bytes = sub_or_zero(card_use_bytes(card), card->movable_bytes);
    bool is_at_rest = self->state == LEASE_RESIDENT && !self->is_waking;
    if (bytes != self->fixed_bytes[index] || !is_at_rest || !self->fixed_since_ns[index]) {
        self->fixed_bytes[index] = bytes;
        self->fixed_since_ns[index] = now_ns;
    }
    if (now_ns - self->fixed_since_ns[index] >= SETTLED_NS)
        card->fixed_bytes = bytes;
}

static bool wants_to_wake(const swap_controller *self, const control_message *sum)
{
    return self->state == LEASE_SWAPPED && (self->must_wake || sum->is_blocked);
}

/* A sized job's allocations wait only a short while, and tell of that themselves. */
static hold_up_state find_hold_up(const swap_controller *self, const control_message *sum)
{
    bool allocates = self->takes_turns && sum->waits_for_room;
    if (self->state == LEASE_RESIDENT)
        return (hold_up_state){.is_held = self->is_waking || allocates,
                               .is_ending = self->is_waking || !self->planned.is_blocked,
                               .wants_memory = allocates};
    bool is_by_hand = self->state == LEASE_SWAPPED_BY_HAND;
    return (hold_up_state){
        .is_held = sum->is_blocked || (self->takes_turns && !self->turns.is_asleep),
        .is_ending = !is_by_hand &&
                     (self->wake.is_queued ? self->wake.charge.answer.chosen : !self->is_moving),
        .wants_memory = allocates || (self->takes_turns && !self->turns.peak_bytes),
        .is_by_hand = is_by_hand};
}

static void keep_time(swap_controller *self, const control_message *sum, bool is_idle)
{
    lease_record *own = self->lease->record;
    if (self->takes_turns)
        turn_keeper_update(&self->turns, own,
                           (job_activity){.is_idle = is_idle,
                                          .wants_to_wake = wants_to_wake(self, sum),
                                          .is_waking = self->is_waking,
                                          .has_woken = self->has_woken,
                                          .is_hurried = hold_up_is_hurried(&self->hold_up),
                                          .planned = &self->planned},
                           &self->idle_ns);
    hold_up_note(&self->hold_up, find_hold_up(self, sum));
    if (self->takes_turns) {
        own->paused_ns = self->hold_up.paused_ns;
        own->switching_ns = self->hold_up.switching_ns;
        own->switch_count += self->has_woken && self->was_out;
    }
    self->was_out = self->state == LEASE_RESIDENT
                        ? self->was_out && self->is_waking
                        : self->was_out || over_all_cards(sum).swapped_bytes;
    self->has_woken = false;
}

bool parking_wants_to_wake(const swap_controller *self)
{
    control_message sum = clients_sum(&self->clients);
    return wants_to_wake(self, &sum);
}

void parking_publish(swap_controller *self, bool has_shrunk)
{
    control_message sum = clients_sum(&self->clients);
    uint64_t now_ns = clock_now_ns();
    /* While a process does not answer, the job cannot give way. */
    if (!self->hindrance && (clients_have_stalled(&self->clients) ||
                             now_ns - self->settled_ns > longest_move_ns(&sum))) {
        self->hindrance = VRL_HINDRANCE_BUSY;
        self->hindered_ns = now_ns;
    }
    if (now_ns - self->hindered_ns > HINDRANCE_SHOWN_NS && now_ns - self->settled_ns < SECOND)
        self->hindrance = VRL_HINDRANCE_NONE;
    ledger_lock(self->ledger);
    lease_record *own = self->lease->record;
    own->state = self->state;
    uint64_t idle_since_ns = parking_idle_since_ns(self);
    if (own->idle_since_ns && !idle_since_ns && self->state == LEASE_RESIDENT)
        own->queued_ns = now_ns; /* one that wakes from idleness ranks as a new arrival */
    /* A swapped job keeps the time, which orders the remainders. */
    if (self->state == LEASE_RESIDENT || self->must_wake)
        own->idle_since_ns = idle_since_ns;
    own->flags &= ~(uint64_t)LEASE_MOVING;
    own->flags |= self->is_moving && self->state != LEASE_RESIDENT ? LEASE_MOVING : 0;
    own->stays = sum.stays;
    own->hindrance = self->is_unified ? VRL_HINDRANCE_UNIFIED : self->hindrance;
    own->retry_ns = self->is_unified  ? INT64_MAX
                    : self->hindrance ? self->hindered_ns + BACK_OFF_NS
                                      : 0;
    read_use(self->ledger, self->lease);
    for (unsigned i = 0; i < own->count; i++) {
        lease_card *card = &own->cards[i];
        card->movable_bytes = min_u64(sum.cards[i].movable_bytes, VRL_MAX_BYTES);
        card->swapped_bytes = min_u64(sum.cards[i].swapped_bytes, VRL_MAX_BYTES);
        card->staying_bytes = min_u64(sum.cards[i].staying_bytes, VRL_MAX_BYTES);
        card->ram_bytes = min_u64(sum.copies[i].ram_mib * MIB, VRL_MAX_BYTES);
        card->disk_bytes = min_u64(sum.copies[i].disk_mib * MIB, VRL_MAX_BYTES);
        measure_fixed(self, i, now_ns);
    }
    /* The wake has also taken the room for an allocation that waits. */
    bool will_allocate = self->takes_turns && own->state == LEASE_RESIDENT && sum.waits_for_room;
    if (!self->is_waking && !will_allocate)
        lease_drop_wake_charge(own);
    cache_drops_update(&self->drops, own, &sum, self->is_waking);
    keep_time(self, &sum, idle_since_ns);
    (void)lease_publish(self->ledger, self->lease, has_shrunk); /* the supervisor reports trouble */
    ledger_unlock(self->ledger);
}

static uint64_t others_parked_bytes(const swap_controller *self)
{
    ledger_reading view = reading_make(self->ledger);
    uint64_t bytes = 0;
    (void)reading_take(&view, SCAN_RECORDS);
    for (size_t i = 0; i < view.scan.holders.count; i++) {
        const lease_record *holder = view.scan.holders.items[i];
        for (unsigned card = 0; holder->rank.id != self->rank.id && card < holder->count; card++)
            bytes += holder->state == LEASE_RESIDENT ? 0 : holder->cards[card].ram_bytes;
    }
    reading_free(&view);
    return bytes;
}

static vrl_hindrance explain_host_ram(const swap_controller *self)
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

/* A process with no gate could go on taking memory that is no longer promised. Those with a
 * gate are at rest and have all reported, so this one look is exact. */
static vrl_hindrance check_shut_job(const swap_controller *self)
{
    control_message sum = clients_sum(&self->clients);
    ledger_lock(self->ledger);
    bool has_uncounted_process = false;
    for (unsigned i = 0; i < self->lease->record->count; i++)
        has_uncounted_process |=
            lease_read_use(self->ledger, self->lease, i).processes > sum.cards[i].is_charged ||
            meter_count_cuda_processes(&self->meter, i) > sum.cards[i].is_charged;
    ledger_unlock(self->ledger);
    if (has_uncounted_process)
        return FAIL(VRL_HINDRANCE_ESCAPED,
                    "one of its processes uses the card with no gate; it may have lost LD_PRELOAD");
    control_card all = over_all_cards(&sum);
    if (all.movable_bytes || all.swapped_bytes || !all.staying_bytes)
        return VRL_HINDRANCE_NONE;
    char cause[CONTROL_TEXT_BYTES] = "";
    words_for_immovable(all.staying_bytes, sum.stays, cause, sizeof cause);
    return FAIL(VRL_HINDRANCE_IMMOVABLE, "its %s", cause);
}

/* For a job at rest. The figure may not have settled, or not hold the latest graphics memory. */
static void note_fixed(swap_controller *self)
{
    control_message sum = clients_sum(&self->clients);
    ledger_lock(self->ledger);
    lease_record *own = self->lease->record;
    for (unsigned i = 0; i < own->count; i++) {
        lease_card *card = &own->cards[i];
        uint64_t bytes = max_u64(meter_measure_bytes(self->meter.cards[i].device),
                                 lease_read_use(self->ledger, self->lease, i).bytes);
        card->fixed_bytes =
            min_u64(sub_or_zero(bytes, sum.cards[i].movable_bytes), card_size_bytes(card));
    }
    ledger_unlock(self->ledger);
}

/* The earlier processes give all they can first, so the same pieces go each time. */
static vrl_hindrance prepare(swap_controller *self, const uint64_t *target_bytes)
{
    uint64_t excess_bytes[MAX_CARDS] = {0};
    ledger_lock(self->ledger);
    read_use(self->ledger, self->lease);
    const lease_record *own = self->lease->record;
    for (unsigned i = 0; i < own->count; i++)
        excess_bytes[i] =
            target_bytes ? sub_or_zero(card_use_bytes(&own->cards[i]), target_bytes[i]) : NO_LIMIT;
    ledger_unlock(self->ledger);
    EACH_CLIENT (each, &self->clients) {
        control_message order = {.kind = CONTROL_PREPARE};
        for (unsigned i = 0; i < MAX_CARDS; i++) {
            order.cards[i].movable_bytes = excess_bytes[i];
            if (target_bytes)
                excess_bytes[i] = sub_or_zero(excess_bytes[i], each->said.cards[i].movable_bytes);
        }
        if (client_is_process(each))
            client_order(each, order);
    }
    control_message sum = clients_sum(&self->clients);
    return clients_await(&self->clients, longest_move_ns(&sum));
}

static vrl_hindrance move(swap_controller *self)
{
    control_message sum = clients_sum(&self->clients);
    self->is_moving = true;
    parking_publish(self, true);
    vrl_hindrance hindrance = clients_order(&self->clients, (control_message){.kind = CONTROL_MOVE},
                                            longest_move_ns(&sum));
    self->settled_ns = clock_now_ns();
    parking_note_answers(self);
    return hindrance;
}

void parking_note_answers(swap_controller *self)
{
    if (!self->is_moving || clients_owe_answers(&self->clients))
        return;
    self->is_moving = false;
    note_fixed(self);
}

/* All processes come to rest before any moves, since one's kernels may wait for another's. */
static vrl_hindrance pause_job(swap_controller *self, bool must_be_idle)
{
    if (self->is_unified)
        return FAIL(VRL_HINDRANCE_UNIFIED,
                    "the card's memory is the host's own, so parking frees nothing");
    vrl_hindrance hindrance = quiesce_job(&self->clients, must_be_idle);
    if (!hindrance)
        hindrance = check_shut_job(self);
    if (!hindrance)
        note_fixed(self);
    return hindrance;
}

vrl_hindrance parking_park(swap_controller *self, const uint64_t *target_bytes, bool must_be_idle)
{
    bool was_resident = self->state == LEASE_RESIDENT;
    self->moving_since_ns = clock_now_ns();
    vrl_hindrance hindrance = was_resident ? pause_job(self, must_be_idle) : VRL_HINDRANCE_NONE;
    if (!hindrance)
        hindrance = prepare(self, target_bytes);
    /* For a waiter the promise goes first, so that the charge falls with each piece. */
    if (!hindrance && was_resident && target_bytes)
        self->state = LEASE_SWAPPED;
    if (!hindrance) {
        self->hindrance = VRL_HINDRANCE_NONE;
        hindrance = move(self);
    }
    if (!hindrance && self->state == LEASE_RESIDENT)
        self->state = LEASE_SWAPPED;
    self->is_waking &= self->state == LEASE_RESIDENT;
    return hindrance == VRL_HINDRANCE_HOST_RAM ? explain_host_ram(self) : hindrance;
}

void parking_fill(swap_controller *self)
{
    self->is_moving = true;
    parking_publish(self, false);
    EACH_CLIENT (each, &self->clients)
        if (client_is_process(each))
            client_order(each, (control_message){.kind = CONTROL_FILL});
}

vrl_status parking_ask_to_wake(swap_controller *self)
{
    self->place_ns = self->place_ns ? self->place_ns : clock_now_ns();
    ledger_lock(self->ledger);
    vrl_status status =
        promise_request_poll(&self->wake, self->ledger, self->lease, self->place_ns);
    ledger_unlock(self->ledger);
    if (status == VRL_OK && !self->wake.is_queued) {
        self->state = LEASE_RESIDENT;
        self->is_waking = true;
        self->planned = (holder_plan){0};
        self->is_moving = false;
        self->moving_since_ns = self->settled_ns = clock_now_ns();
        self->failing_since_ns = 0;
    }
    return status;
}
