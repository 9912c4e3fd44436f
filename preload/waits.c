/* Pools shrink when the program waits for the card, and a program that has stopped allocating still
 * waits. With no thread of our own, these calls are where charges and leases are kept current. */
#include "account.h"
#include "hooks.h"

static cu_result after_wait(cu_result result)
{
    accounts_upkeep();
    return result;
}

cu_result cuCtxSynchronize(void)
{
    return after_wait(REAL(cuCtxSynchronize, ));
}

cu_result cuCtxSynchronize_v2(cu_context context)
{
    return after_wait(REAL(cuCtxSynchronize_v2, context));
}

cu_result cuStreamSynchronize(cu_stream stream)
{
    return after_wait(REAL(cuStreamSynchronize, stream));
}

cu_result cuStreamSynchronize_ptsz(cu_stream stream)
{
    return after_wait(REAL(cuStreamSynchronize_ptsz, stream));
}

cu_result cuEventSynchronize(cu_event event)
{
    return after_wait(REAL(cuEventSynchronize, event));
}
