#include "pools.h"

#include "dispatch/gate/gate.h"
#include "hooks/hooks.h"
#include "hooks/pools.h"
#include "movable_pools.h"
#include "thread.h"

#include "mempool/mempool.h"

/* A pool is charged for its segments. The accounts' lock is taken before a heap's, so a heap only
 * counts what it releases, and this takes the charge back. */
static void refund_released(account *owner, void *unused)
{
    (void)unused;
    account_correct(owner, CHARGE_LISTED, mempools_take_released_bytes(owner->ordinal), 0);
}

/* Only a call inside the gate asks for a trim, or the control thread ahead of a swap. */
void pools_refresh(const account *to_trim)
{
    if (to_trim) {
        deferred_frees_sweep();
        mempools_trim(to_trim->ordinal);
    }
    accounts_each(refund_released, NULL);
}

mempool *movable_pool_open(cu_pool handle, const cu_pool_options *options)
{
    mempool *self = job_is_parkable() ? mempool_open(handle, options) : NULL;
    if (self)
        accounts_add_refresher(pools_refresh);
    return self;
}

void movable_pool_close(mempool *self)
{
    mempool_close(self);
    mempools_trim_to_thresholds();
}

void movable_pool_trim(mempool *self, uint64_t keep_bytes)
{
    mempool_trim(self, keep_bytes);
    pools_refresh(NULL);
}

/* A wait passes the gate even during a swap. That begins by shutting the gate and then taking the
 * accounts' lock, so it cannot overtake this. */
void movable_pools_after_wait(void)
{
    if (!mempools_exist() && !deferred_frees_exist())
        return;
    accounts_lock();
    gate_state state = gate_read();
    if (state == GATE_OPEN || state == GATE_PARKED) {
        deferred_frees_sweep();
        mempools_trim_to_thresholds();
    }
    pools_refresh(NULL);
    accounts_unlock();
}

HOT bool movable_pools_free_async(cu_address address, cu_stream stream, cu_result *result)
{
    *result = CU_OK;
    return mempool_free_async(address, stream, result) || deferred_frees_add(address, stream);
}

void pools_reset_in_child(void)
{
    mempools_reset_in_child();
    deferred_frees_reset_in_child();
}

bool movable_pools_free(cu_address address)
{
    bool is_ours = mempools_exist() && mempool_free(address);
    if (is_ours)
        movable_pools_after_wait();
    return is_ours;
}

/* One attempt at an allocation. */
typedef struct attempt {
    mempool_growth growth;
    account *owner;
    bool is_in_flight;
} attempt;

static bool take(attempt *self, uint64_t bytes, bool may_wait)
{
    accounts_lock();
    bool is_taken =
        (may_wait ? account_take_or_wait : account_try_take)(self->owner, CHARGE_LISTED, bytes);
    if (is_taken) {
        self->growth.credit_bytes += bytes;
        self->owner->in_flight += !self->is_in_flight;
        self->is_in_flight = true;
    }
    accounts_unlock();
    return is_taken;
}

static bool charge(mempool_growth *growth, uint64_t bytes)
{
    return take((attempt *)growth, bytes, false);
}

COLD static void settle(const attempt *self, cu_result result)
{
    accounts_lock();
    self->owner->in_flight--;
    account_correct(self->owner, CHARGE_LISTED, self->growth.credit_bytes, 0);
    refund_released(self->owner, NULL);
    if (result == CU_OK)
        jobs_note_peak(self->owner->uuid);
    accounts_unlock();
}

/* It waits for room between attempts and never inside the heap, where other threads would wait
 * behind it without leaving the gate. */
HOT bool movable_pool_alloc(const driver_cache *pool, cu_address *address, size_t bytes,
                            cu_stream stream, cu_result *result)
{
    uint64_t wanted_bytes = 0;
    uint64_t began_ns = 0;
    for (bool has_reclaimed = false;; has_reclaimed = true) {
        attempt self = {.growth.charge = charge, .owner = pool->account};
        if (wanted_bytes && !take(&self, wanted_bytes, true))
            break;
        *result = CU_E_OUT_OF_MEMORY;
        bool is_served = mempool_alloc(pool->movable, address, bytes, stream, &self.growth, result);
        if (self.is_in_flight)
            settle(&self, *result);
        if (!is_served || *result == CU_OK)
            return is_served;
        mempool_growth failed = self.growth;
        if (!failed.refused_bytes && !failed.is_card_short && mempool_is_full(pool->movable, bytes))
            return true;
        wanted_bytes = has_reclaimed && !failed.is_card_short ? failed.refused_bytes : 0;
        if (!has_reclaimed)
            pools_reclaim(pool->account, stream);
        else if (failed.is_card_short && !account_wait_for_card(self.owner, bytes, &began_ns))
            return true;
        else if (!failed.is_card_short && !wanted_bytes)
            break;
    }
    accounts_lock();
    jobs_note_refusal(pool->account->uuid, bytes);
    accounts_unlock();
    return true;
}

/* NULL unless the call succeeded, on a pool that we serve. */
static mempool *forward(driver_call *call, cu_result *result)
{
    *result = call_forward(call);
    const driver_cache *pool =
        *result == CU_OK && job_is_parkable() ? pools_look_up((cu_pool)call->words[0], 0) : NULL;
    return pool ? pool->movable : NULL;
}

cu_result pools_get_attribute(driver_call *call)
{
    cu_result result;
    mempool *pool = forward(call, &result);
    if (pool)
        mempool_get_attribute(pool, (int)call->words[1], (void *)call->words[2]);
    return result;
}

cu_result pools_set_attribute(driver_call *call)
{
    cu_result result;
    mempool *pool = forward(call, &result);
    if (pool)
        mempool_set_attribute(pool, (int)call->words[1], (const void *)call->words[2]);
    return result;
}

cu_result pools_set_access(driver_call *call)
{
    cu_result result;
    mempool *pool = forward(call, &result);
    return pool ? mempool_set_access(pool, (const cu_access *)call->words[1], call->words[2])
                : result;
}
