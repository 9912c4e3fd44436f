#include "swap/swap.h"

#include "swap/captures.h"
#include "swap/contexts.h"
#include "swap/fingerprint.h"
#include "swap/host_space.h"
#include "swap/linear.h"
#include "swap/selection.h"

/* A segment's state says which of its two copies counts, so it changes before the first unmap. */
vrl_status swap_evict(segment *evicted)
{
    vrl_status status = VRL_OK;
    vmm_lock();
    if (!evicted->stays) {
        vmm_set_state(evicted, SEGMENT_IN_TRANSIT);
        for (mapping *each = LIST_FIRST(&evicted->mappings); each; each = LIST_NEXT(each, aliases))
            if (each->state == MAPPING_ACTIVE &&
                TRY(&status, cuMemUnmap, each->start, each->end - each->start))
                each->state = MAPPING_SUSPENDED;
        if (TRY(&status, cuMemRelease, evicted->memory.handle))
            vmm_set_state(evicted, SEGMENT_SWAPPED);
    }
    vmm_unlock();
    return status;
}

void swap_drop_context(cu_context context)
{
    pieces_drop_context(context);
    fingerprints_drop_context(context);
}

void swap_reset_in_child(void)
{
    captures_reset_in_child();
    contexts_reset_in_child();
    linear_reset_in_child();
    pieces_reset_in_child();
    fingerprints_reset_in_child();
    host_space_reset_in_child();
    selection_reset_in_child();
}
