#include "run/meter.h"

#include "process.h"

#include "base/arith.h"
#include "ledger/locks.h"
#include "ledger/record.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

meter meter_make(const device_list *devices, const claim *own)
{
    meter self = {0};
    for (unsigned card = 0; card < own->count; card++)
        for (size_t i = 0; i < devices->count; i++)
            if (strcmp(devices->items[i]->uuid, own->cards[card].uuid) == 0)
                self.cards[card].device = devices->items[i];
    return self;
}

/* A busy driver takes seconds to let go of a process, which has left the tally long before. */
static tally measure_descendants(vrl_device *device)
{
    pid_t own_pid = getpid();
    pid_list roots = {.items = &own_pid, .count = 1};
    device_processes all = {0};
    tally found = {0};
    (void)device->ops->list_processes(device, &all);
    for (size_t i = 0; i < all.count; i++) {
        if (process_is_under((pid_t)all.items[i].pid, &roots)) {
            process each;
            found.processes += process_read((pid_t)all.items[i].pid, &each) && !each.is_ending;
            if (all.items[i].used_bytes != DEVICE_UNKNOWN_BYTES)
                found.bytes = min_u64(found.bytes + all.items[i].used_bytes, VRL_MAX_BYTES);
        }
    }
    free(all.items);
    return found;
}

bool meter_read(meter *self, holding *lease)
{
    claim *own = lease->claim;
    bool has_fallen = false;
    own->flags &= ~(uint64_t)CLAIM_ESCAPED;
    for (unsigned i = 0; i < own->count; i++) {
        meter_card *state = &self->cards[i];
        claim_card *card = &own->cards[i];
        tally before = tally_read(lease->fd, i);
        tally measured = measure_descendants(state->device);
        tally after = tally_read(lease->fd, i);

        uint64_t counted = max_u64(before.bytes, after.bytes);
        uint64_t uncounted = sub_or_zero(measured.bytes, counted);
        uint64_t reported = min_u64(uncounted, state->uncounted_bytes);
        bool has_stranger = measured.processes > max_u64(before.processes, after.processes);
        has_fallen |=
            reported < card->reported_bytes && counted + card->reported_bytes > card->budget_bytes;
        card->reported_bytes = reported;
        card->tally_bytes = after.bytes;
        own->flags |= has_stranger && state->had_stranger ? CLAIM_ESCAPED : 0;
        state->uncounted_bytes = uncounted;
        state->had_stranger = has_stranger;
        state->peak_bytes = max_u64(state->peak_bytes, measured.bytes);
    }
    return has_fallen;
}

unsigned meter_count_processes(const meter *self, unsigned card)
{
    return measure_descendants(self->cards[card].device).processes;
}

uint64_t meter_peak_bytes(const meter *self, const holding *lease, unsigned card)
{
    return max_u64(self->cards[card].peak_bytes, record_read_peak(lease->fd, card));
}
