#include "swap/allocation.h"

#include "base/arith.h"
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

static bool (*const sources[])(cu_address, allocation_info *) = {
    linear_find,
    find_import,
};

bool (*_Atomic allocation_find_in_pools)(cu_address address, allocation_info *out);

bool allocation_find(cu_address address, allocation_info *out)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (sources[i](address, out))
            return true;
    return allocation_find_in_pools && allocation_find_in_pools(address, out);
}

uint64_t allocation_new_id(void)
{
    static _Atomic uint64_t next_id = FIRST_ID;
    return next_id++;
}
