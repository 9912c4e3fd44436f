#include "swap/allocation.h"

#include "ipc/importer.h"
#include "swap/linear.h"

#include <stdatomic.h>

/* The driver counts its own from 1. */
#define FIRST_ID (UINT64_C(1) << 48)

static bool find_import(cu_address address, allocation_info *out)
{
    ipc_import_info in;
    if (!ipc_find_import(address, &in))
        return false;
    *out = (allocation_info){in.start, in.bytes, in.device, in.context, 2 * FIRST_ID + in.number,
                             NULL};
    return true;
}

bool (*_Atomic allocation_find_in_pools)(cu_address address, allocation_info *out);

bool allocation_find(cu_address address, allocation_info *out)
{
    return linear_find(address, out) || find_import(address, out) ||
           (allocation_find_in_pools && allocation_find_in_pools(address, out));
}

uint64_t allocation_new_id(void)
{
    static _Atomic uint64_t next_id = FIRST_ID;
    return next_id++;
}
