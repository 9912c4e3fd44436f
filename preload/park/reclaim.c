#include "reclaim.h"

#include "dispatch/gate/gate.h"
#include "quiesce.h"

#include "base/clock.h"
#include "swap/host_space.h"

/* An order waits for the step that is under way. */
#define SPILL_STEP_BYTES (256 * MIB)
#define URGENT_REST_NS SECOND
/* The copies of freed memory do no harm while RAM is plentiful, so they wait for a pause. */
#define PAUSE_NS SECOND
#define PAUSE_REST_NS (10 * MILLISECOND)
#define BACK_OFF_NS SECOND

static bool wants_all;
static uint64_t retry_ns;

void reclaim_all_spare(void)
{
    wants_all = true;
}

static void reclaim_while_parked(host_pressure pressure)
{
    if (!wants_all && !pressure.spill_bytes && !pieces_have_released())
        return;
    quiesce_parked();
    uint64_t spare_bytes = wants_all || pressure.spill_bytes ? UINT64_MAX : 0;
    host_space_free_spare((host_usage){spare_bytes, spare_bytes});
    host_space_spill(min_u64(host_space_pressure().spill_bytes, SPILL_STEP_BYTES));
    wants_all = false;
    gate_set(GATE_PARKED);
}

/* Unpinning waits for the cards and holds up launches, which could deadlock kernels that wait for
 * each other. So the process comes to rest first. */
static void reclaim_while_running(host_pressure pressure, uint64_t worked_ns)
{
    if (wants_all)
        pressure.spare = pieces_usage();
    bool is_urgent = pressure.spare.ram_bytes || pressure.spare.disk_bytes;
    uint64_t now_ns = clock_now_ns();
    if (now_ns < retry_ns ||
        !(is_urgent || (now_ns - worked_ns >= PAUSE_NS && pieces_have_released())))
        return;
    if (quiesce_process(is_urgent ? URGENT_REST_NS : PAUSE_REST_NS) != VRL_OK) {
        retry_ns = clock_now_ns() + random_u64() % BACK_OFF_NS;
        return;
    }
    host_space_free_spare(pressure.spare);
    wants_all = false;
    gate_set(GATE_OPEN);
}

bool reclaim_host_space(uint64_t worked_ns)
{
    host_usage before = pieces_usage();
    if (gate_read() == GATE_PARKED)
        reclaim_while_parked(host_space_pressure());
    else if (gate_read() == GATE_OPEN)
        reclaim_while_running(host_space_pressure(), worked_ns);
    host_usage after = pieces_usage();
    return after.ram_bytes < before.ram_bytes || after.disk_bytes < before.disk_bytes;
}
