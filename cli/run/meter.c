#include "run/meter.h"

#include "process.h"
#include "run/job_processes.h"

#include "base/arith.h"
#include "ledger/internal.h"

#include <stdlib.h>
#include <string.h>

meter meter_make(const device_list *devices, const lease_record *own)
{
    meter self = {0};
    for (unsigned card = 0; card < own->count; card++)
        for (size_t i = 0; i < devices->count; i++)
            if (strcmp(devices->items[i]->uuid, own->cards[card].uuid) == 0)
                self.cards[card].device = devices->items[i];
    return self;
}

/* NVML may list a Vulkan program as computing too, so the driver must also be loaded. */
static bool may_use_cuda(const device_process *listed)
{
    return !listed->is_graphics_only && process_maps_file((pid_t)listed->pid, "/libcuda.so");
}

/* A busy driver takes seconds to let go of a process, which stopped counting its use long before.
 */
static use_sum measure_job(vrl_device *device, bool counts_cuda_only)
{
    device_processes all = {0};
    use_sum found = {0};
    (void)device->ops->list_processes(device, &all);
    for (size_t i = 0; i < all.count; i++) {
        if (job_has_process((pid_t)all.items[i].pid)) {
            process each;
            found.processes += process_read((pid_t)all.items[i].pid, &each) && !each.is_ending &&
                               (!counts_cuda_only || may_use_cuda(&all.items[i]));
            if (all.items[i].used_bytes != DEVICE_UNKNOWN_BYTES)
                found.bytes = min_u64(found.bytes + all.items[i].used_bytes, VRL_MAX_BYTES);
        }
    }
    free(all.items);
    return found;
}

bool meter_read(meter *self, const vrl_ledger *ledger, lease_file *lease)
{
    lease_record *own = lease->record;
    bool has_fallen = false;
    own->flags &= ~(uint64_t)LEASE_ESCAPED;
    for (unsigned i = 0; i < own->count; i++) {
        meter_card *state = &self->cards[i];
        lease_card *card = &own->cards[i];
        use_sum before = lease_read_use(ledger, lease, i);
        use_sum measured = measure_job(state->device, false);
        use_sum after = lease_read_use(ledger, lease, i);

        uint64_t counted = max_u64(before.bytes, after.bytes);
        uint64_t uncounted = sub_or_zero(measured.bytes, counted);
        uint64_t reported = min_u64(uncounted, state->uncounted_bytes);
        bool has_uncounted_process =
            measured.processes > max_u64(before.processes, after.processes);
        has_fallen |=
            reported < card->reported_bytes && counted + card->reported_bytes > card->charge_bytes;
        card->reported_bytes = reported;
        card->counted_bytes = after.bytes;
        own->flags |= has_uncounted_process && state->had_uncounted_process ? LEASE_ESCAPED : 0;
        state->uncounted_bytes = uncounted;
        state->had_uncounted_process = has_uncounted_process;
        state->peak_bytes = max_u64(state->peak_bytes, measured.bytes);
    }
    return has_fallen;
}

unsigned meter_count_cuda_processes(const meter *self, unsigned card)
{
    return measure_job(self->cards[card].device, true).processes;
}

uint64_t meter_measure_bytes(vrl_device *device)
{
    return measure_job(device, false).bytes;
}

uint64_t meter_peak_bytes(const meter *self, const lease_file *lease, unsigned card)
{
    return max_u64(self->cards[card].peak_bytes, record_read_peak(lease->fd, card));
}
