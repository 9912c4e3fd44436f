#include "run/swap_steps.h"

#include "run/quiesce.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "device/host/system.h"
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
        all.parked_bytes += card->parked_bytes;
        all.staying_bytes += card->staying_bytes;
    }
    return all;
}

static uint64_t longest_move_ns(const control_message *sum)
{
    control_card all = over_all_cards(sum);
    return CLIENT_PATIENCE_NS +
           (all.movable_bytes + all.parked_bytes) / SLOWEST_COPY_BYTES_PER_SECOND * SECOND;
}

static void describe_staying(const control_message *sum, char out[CONTROL_TEXT_BYTES])
{
    static const char *const kinds[] = {"shared with other processes", "registered for RDMA",
                                        "managed", "in the driver's pools, graphs or arrays"};
    text_append(out, CONTROL_TEXT_BYTES, "%s cannot move, since it is",
                SIZE_TEXT(over_all_cards(sum).staying_bytes));
    for (unsigned i = 0, count = 0; i < COUNT_OF(kinds); i++)
        if (sum->stays >> i & 1)
            text_append(out, CONTROL_TEXT_BYTES, "%s %s", count++ ? " or" : "", kinds[i]);
}

void parking_describe(const swap_controller *self, char out[CONTROL_TEXT_BYTES])
{
    control_message sum = clients_sum(&self->clients);
    *out = '\0';
    text_append(out, CONTROL_TEXT_BYTES, "%s is in host RAM",
                SIZE_TEXT(over_all_cards(&sum).parked_bytes));
    if (sum.stays) {
        text_append(out, CONTROL_TEXT_BYTES, "; ");
        describe_staying(&sum, out);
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

void parking_publish(swap_controller *self, bool has_shrunk)
{
    control_message sum = clients_sum(&self->clients);
    uint64_t now_ns = clock_now_ns();
    /* While a process does not open, the job cannot park either. */
    if (self->state == LEASE_RESIDENT && !self->hindrance &&
        (clients_have_stalled(&self->clients) ||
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
    own->idle_since_ns = idle_since_ns;
    own->hindrance = self->is_unified ? VRL_HINDRANCE_UNIFIED : self->hindrance;
    own->retry_ns = self->is_unified  ? INT64_MAX
                    : self->hindrance ? self->hindered_ns + BACK_OFF_NS
                                      : 0;
    read_use(self->ledger, self->lease);
    for (unsigned i = 0; i < own->count; i++) {
        lease_card *card = &own->cards[i];
        card->movable_bytes = min_u64(sum.cards[i].movable_bytes, VRL_MAX_BYTES);
        card->swapped_bytes = min_u64(sum.cards[i].parked_bytes, VRL_MAX_BYTES);
        measure_fixed(self, i, now_ns);
    }
    if (!self->is_waking)
        lease_drop_wake_charge(own);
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
            bytes += holder->cards[card].swapped_bytes;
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

static vrl_hindrance check_host_ram(const swap_controller *self)
{
    control_message sum = clients_sum(&self->clients);
    return system_check_room(over_all_cards(&sum).movable_bytes) == VRL_OK ? VRL_HINDRANCE_NONE
                                                                           : VRL_HINDRANCE_HOST_RAM;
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
    if (all.movable_bytes || all.parked_bytes || !all.staying_bytes)
        return VRL_HINDRANCE_NONE;
    char cause[CONTROL_TEXT_BYTES] = "";
    describe_staying(&sum, cause);
    return FAIL(VRL_HINDRANCE_IMMOVABLE, "its %s", cause);
}

/* The figure may not have settled before the park, or not hold the latest graphics memory. */
static void note_what_stayed(swap_controller *self)
{
    ledger_lock(self->ledger);
    lease_record *own = self->lease->record;
    for (unsigned i = 0; i < own->count; i++) {
        lease_card *card = &own->cards[i];
        uint64_t bytes = max_u64(meter_measure_bytes(self->meter.cards[i].device),
                                 lease_read_use(self->ledger, self->lease, i).bytes);
        card->fixed_bytes = min_u64(bytes, card_size_bytes(card));
    }
    ledger_unlock(self->ledger);
}

/* All processes come to rest before any moves, since one's kernels may wait for another's. */
vrl_hindrance parking_park(swap_controller *self, bool must_be_idle)
{
    bool is_asked = clients_are_asking(&self->clients, CONTROL_ASK_PARK);
    if (self->is_unified)
        return FAIL(VRL_HINDRANCE_UNIFIED,
                    "the card's memory is the host's own, so parking frees nothing");
    self->moving_since_ns = clock_now_ns();
    /* The reports may be a moment old, so they only spare a job that keeps failing the pause. */
    bool lacked_ram =
        self->hindrance == VRL_HINDRANCE_HOST_RAM || self->hindrance == VRL_HINDRANCE_TURNS;
    vrl_hindrance hindrance = lacked_ram && !is_asked ? check_host_ram(self) : VRL_HINDRANCE_NONE;
    if (!hindrance)
        hindrance = quiesce_job(&self->clients, must_be_idle);
    if (!hindrance)
        hindrance = check_shut_job(self);
    if (!hindrance)
        hindrance = check_host_ram(self);
    control_message sum = clients_sum(&self->clients);
    if (!hindrance)
        hindrance = clients_order(&self->clients, (control_message){.kind = CONTROL_PARK},
                                  longest_move_ns(&sum));
    if (!hindrance)
        note_what_stayed(self);
    self->state = hindrance ? LEASE_RESIDENT : LEASE_SWAPPED;
    self->is_waking &= hindrance != VRL_HINDRANCE_NONE;
    return hindrance == VRL_HINDRANCE_HOST_RAM ? explain_host_ram(self) : hindrance;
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
        self->moving_since_ns = self->settled_ns = clock_now_ns();
        self->hopeless_since_ns = self->failing_since_ns = 0;
    }
    return status;
}
