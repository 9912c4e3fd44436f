/* Pools shrink when the program waits for the card, and a program that has stopped allocating still
 * waits. With no thread of our own, these calls are where charges and leases are kept current. */
#include "account.h"
#include "hooks.h"
#include "movable_pools.h"
#include "parking.h"

static cu_result after_wait(cu_result result)
{
    parking_end_sync();
    movable_pools_after_wait();
    accounts_refresh();
    return result;
}

/* The slow part comes first, while the card is still at work, and so delays nothing. */
#define WAIT(...) (accounts_upkeep(), parking_begin_sync(), after_wait(REAL(__VA_ARGS__)))

cu_result cuCtxSynchronize(void)
{
    return WAIT(cuCtxSynchronize, );
}

cu_result cuCtxSynchronize_v2(cu_context context)
{
    return WAIT(cuCtxSynchronize_v2, context);
}

cu_result cuStreamSynchronize(cu_stream stream)
{
    return WAIT(cuStreamSynchronize, stream);
}

cu_result cuStreamSynchronize_ptsz(cu_stream stream)
{
    return WAIT(cuStreamSynchronize_ptsz, stream);
}

cu_result cuEventSynchronize(cu_event event)
{
    return WAIT(cuEventSynchronize, event);
}
