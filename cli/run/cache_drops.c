#include "run/cache_drops.h"

#include "base/arith.h"

/* A program can fill its cache with no call that we see, as when a notebook deletes a tensor. */
#define REFILL_NS (5 * SECOND)
#define IDLE_PATIENCE_NS SECOND
#define BUSY_PATIENCE_NS (300 * MILLISECOND)
#define KEPT_NS MINUTE
/* A busy program mostly needs its cache at its next step. So it is asked again only once it has
 * grown by this part. */
#define REGROWTH_DIVISOR 4

static uint64_t use_of(const lease_record *own)
{
    uint64_t bytes = 0;
    for (unsigned i = 0; i < own->count; i++)
        bytes += card_use_bytes(&own->cards[i]);
    return bytes;
}

/* The record's figure is a tick old, and what the job has taken since would later pass for growth.
 */
static uint64_t read_present_use(vrl_ledger *ledger, lease_file *lease)
{
    uint64_t bytes = 0;
    for (unsigned i = 0; i < lease->record->count; i++)
        bytes += lease->record->cards[i].reported_bytes + lease_read_use(ledger, lease, i).bytes;
    return bytes;
}

void cache_drops_update(cache_drops *self, lease_record *own, const control_message *sum,
                        bool is_waking)
{
    uint64_t now_ns = clock_now_ns();
    bool is_open = own->state == LEASE_RESIDENT && !is_waking;
    if (!is_open && now_ns < self->kept_until_ns)
        self->kept_until_ns = now_ns + KEPT_NS;
    for (unsigned i = 0; now_ns < self->kept_until_ns && i < own->count; i++)
        own->cards[i].charge_bytes = max_u64(own->cards[i].charge_bytes, self->kept_bytes[i]);
    bool is_due =
        own->idle_since_ns
            ? now_ns >= self->dropped_ns + REFILL_NS || own->idle_since_ns > self->dropped_ns
            : use_of(own) > self->busy_bytes + self->busy_bytes / REGROWTH_DIVISOR;
    own->flags &= ~(uint64_t)LEASE_HAS_CACHE;
    if (is_open && is_due && sum->has_cache && !sum->waits_for_room)
        own->flags |= LEASE_HAS_CACHE;
}

/* The charge rises to no more than the use, and before the use falls, so it needs no check. */
static void keep_charge(cache_drops *self, vrl_ledger *ledger, lease_file *lease)
{
    lease_record *own = lease->record;
    for (unsigned i = 0; i < own->count; i++) {
        lease_card *card = &own->cards[i];
        uint64_t bytes = min_u64(lease_read_use(ledger, lease, i).bytes, card->max_bytes);
        self->kept_bytes[i] = card->charge_bytes = max_u64(card->charge_bytes, bytes);
    }
    self->kept_until_ns = clock_now_ns() + KEPT_NS;
    (void)lease_publish(ledger, lease, false);
}

bool cache_drops_order(cache_drops *self, client_list *clients, vrl_ledger *ledger,
                       lease_file *lease)
{
    ledger_lock(ledger);
    const lease_record *own = lease->record;
    bool has_cache = own->flags & LEASE_HAS_CACHE;
    bool is_idle = own->idle_since_ns;
    if (has_cache && !is_idle)
        self->busy_bytes = read_present_use(ledger, lease);
    if (has_cache && lease_is_range(own) && !lease_takes_turns(own))
        keep_charge(self, ledger, lease);
    ledger_unlock(ledger);
    if (!has_cache)
        return false;
    uint64_t patience_ns = is_idle ? IDLE_PATIENCE_NS : BUSY_PATIENCE_NS;
    EACH_CLIENT (each, clients)
        if (client_is_process(each) && each->said.has_cache)
            client_order(each, (control_message){.kind = CONTROL_DROP, .round_ns = patience_ns});
    (void)clients_await(clients, (CONTROL_DROP_ROUNDS + 1) * patience_ns);
    /* The order has left the gates open. */
    EACH_CLIENT (each, clients)
        if (each->order == CONTROL_DROP)
            each->order = CONTROL_OPEN;
    self->dropped_ns = clock_now_ns();
    return true;
}
