#include "run/turn_keeper.h"

#include "base/arith.h"
#include "device/host/system.h"

/* Kernels that load late are no growth. */
#define GROWTH_BYTES (64 * MIB)
#define HOST_READING_NS SECOND
/* A smaller change is not published, so that turns do not stop and start again with each. */
#define HOST_CHANGE_DIVISOR 8

static void note_growth(turn_keeper *self, lease_record *own, uint64_t now_ns)
{
    uint64_t bytes = 0;
    for (unsigned i = 0; i < own->count; i++)
        bytes += max_u64(card_use_bytes(&own->cards[i]), own->cards[i].min_bytes);
    if (own->state == LEASE_RESIDENT &&
        (!self->peak_bytes || bytes > self->peak_bytes + GROWTH_BYTES)) {
        self->peak_bytes = bytes;
        own->clock.grew_ns = now_ns;
    }
}

static void follow_idleness(turn_keeper *self, lease_record *own, job_activity now,
                            uint64_t *idle_ns)
{
    uint64_t now_ns = clock_now_ns();
    bool is_resident = own->state == LEASE_RESIDENT;
    bool has_work = is_resident ? !now.is_idle : now.wants_to_wake;
    if (self->is_asleep && has_work) {
        if (self->slept_since_ns)
            *idle_ns = turn_clock_back_off(&own->clock, *idle_ns, self->least_idle_ns,
                                           now_ns - self->slept_since_ns);
        turn_clock_wake(&own->clock, now_ns);
        self->is_asleep = false;
        self->slept_since_ns = 0;
    }
    self->is_asleep |= now.is_idle || own->state == LEASE_SWAPPED_BY_HAND;
    if (!self->is_asleep)
        own->idle_since_ns = 0;
    else if (!own->idle_since_ns)
        own->idle_since_ns = now_ns;
}

void turn_keeper_update(turn_keeper *self, lease_record *own, job_activity now, uint64_t *idle_ns)
{
    follow_idleness(self, own, now, idle_ns);
    uint64_t now_ns = clock_now_ns();
    turn_clock *clock = &own->clock;
    if (now.has_woken) /* the copying back is not part of its stay */
        clock->running_since_ns = now_ns;
    if (own->state == LEASE_RESIDENT && (now.is_waking || !now.planned->is_blocked))
        turn_clock_run(clock, now_ns);
    else
        turn_clock_stop(clock, now.planned->has_used_turn, now_ns);
    if (now.is_hurried && clock->ticket_ns)
        turn_clock_hurry(clock, now_ns);
    note_growth(self, own, now_ns);
}

void turn_keeper_weigh_host(turn_keeper *self, const ledger_reading *view, lease_record *own)
{
    if (view->scan.now_ns < self->next_host_reading_ns)
        return;
    uint64_t bytes = 0;
    for (size_t i = 0; i < view->scan.holders.count; i++) {
        const lease_record *holder = view->scan.holders.items[i];
        if (holder->flags & LEASE_MOVING && self->next_host_reading_ns)
            return; /* its figure is behind the kernel's */
        for (const lease_card *card = holder->cards; card < holder->cards + holder->count; card++)
            for (unsigned c = 0; c < view->ledger->count; c++)
                bytes += card->key == view->ledger->cards[c].key ? card->ram_bytes : 0;
    }
    self->next_host_reading_ns = view->scan.now_ns + HOST_READING_NS;
    bytes = min_u64(add_or_max(bytes, system_room_bytes()), VRL_MAX_BYTES);
    ledger_lock(view->ledger);
    uint64_t larger_bytes = max_u64(bytes, own->host_bytes);
    if (larger_bytes - min_u64(bytes, own->host_bytes) > larger_bytes / HOST_CHANGE_DIVISOR)
        own->host_bytes = bytes;
    ledger_unlock(view->ledger);
}
