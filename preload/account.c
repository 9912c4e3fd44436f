#include "account.h"

#include "auto/join.h"
#include "base/arith.h"
#include "base/clock.h"
#include "base/file.h"
#include "device/cuda/cards.h"
#include "dispatch/children.h"
#include "env_job.h"
#include "hooks/hooks.h"
#include "movable_pools.h"
#include "parking.h"
#include "shortage.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define MAX_REFRESHERS 3
/* NVML takes 14 us on a quiet machine and far longer on a busy one, so its cost sets the pace. */
#define WORK_PER_QUERY 20
#define UPKEEP_NS (250 * MILLISECOND)

static pthread_once_t start_once = PTHREAD_ONCE_INIT;
static atomic_bool is_in_job;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static account accounts[MAX_ORDINALS];
static atomic_bool is_open[MAX_ORDINALS];
static refresher refreshers[MAX_REFRESHERS];
static atomic_uint refresher_count;
static _Atomic uint64_t next_upkeep_ns;
/* The account for which this thread's jobs_charge() may wait, or NULL. */
static _Thread_local const account *may_wait_for;

void accounts_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void accounts_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* A child cannot use what its parent allocated, so the hooks' tables can stay as they are. */
static void start_afresh_in_child(void)
{
    for (size_t i = 0; i < MAX_ORDINALS; i++)
        is_open[i] = false;
    refresher_count = 0;
    jobs_forget_parent();
    vmm_reset_in_child();
    accounts_unlock();
}

static void begin_accounts(void)
{
    fork_generation(); /* its handlers first, so that fork takes its lock after ours */
    pthread_atfork(accounts_lock, accounts_unlock, start_afresh_in_child);
    is_in_job = true;
}

static void start(void)
{
    bool has_job = jobs_load();
    if (has_job || env_job_is_auto())
        children_load();
    if (has_job)
        begin_accounts();
    else if (env_job_is_auto())
        auto_job_expect();
}

vrl_status accounts_join(const char *job)
{
    accounts_lock();
    vrl_status status = jobs_join(job);
    accounts_unlock();
    if (status != VRL_OK || is_in_job)
        return status;
    begin_accounts();
    real_cuda_begin_job();
    return VRL_OK;
}

HOT bool accounts_are_kept(void)
{
    if (!is_in_job)
        pthread_once(&start_once, start);
    return is_in_job;
}

/* Before the program can change its environment. */
__attribute__((constructor)) static void start_early(void)
{
    accounts_are_kept();
}

account *account_of(cu_device ordinal)
{
    if (ordinal < 0 || ordinal >= MAX_ORDINALS || !accounts_are_kept())
        return NULL;
    if (!is_open[ordinal]) {
        account fresh = {.ordinal = ordinal};
        if (card_uuid(real_cuda(), ordinal, fresh.uuid) != VRL_OK)
            return NULL;
        fresh.observer = observer_make(fresh.uuid, ordinal);
        accounts_lock();
        if (!is_open[ordinal])
            accounts[ordinal] = fresh;
        is_open[ordinal] = true;
        accounts_unlock();
    }
    return &accounts[ordinal];
}

account *account_of_context(void)
{
    cu_device ordinal;
    return accounts_are_kept() && REAL(cuCtxGetDevice, &ordinal) == CU_OK ? account_of(ordinal)
                                                                          : NULL;
}

account *account_find(const char *uuid)
{
    for (size_t i = 0; i < MAX_ORDINALS; i++)
        if (is_open[i] && strcmp(accounts[i].uuid, uuid) == 0)
            return &accounts[i];
    return NULL;
}

static uint64_t total_bytes(const account *self)
{
    return sub_or_zero(self->tracked_bytes[CHARGE_LISTED] + self->tracked_bytes[CHARGE_UNLISTED] +
                           self->overhead_bytes,
                       parking_swapped_bytes(self->ordinal));
}

void accounts_each(void (*visit)(account *each, void *context), void *context)
{
    for (size_t i = 0; i < MAX_ORDINALS; i++)
        if (is_open[i])
            visit(&accounts[i], context);
}

uint64_t account_publish(const account *self)
{
    uint64_t bytes = total_bytes(self);
    jobs_force(self->uuid, bytes);
    return bytes;
}

headroom account_headroom(const account *self)
{
    return (headroom){.is_kept = self->context_bytes > 0,
                      .spent_bytes = sub_or_zero(self->overhead_bytes, self->context_bytes)};
}

void accounts_add_refresher(refresher refresh)
{
    for (unsigned i = 0; i < refresher_count; i++)
        if (refreshers[i] == refresh)
            return;
    refreshers[refresher_count] = refresh;
    refresher_count++;
}

static void refresh_all(const account *to_trim)
{
    for (unsigned i = 0; i < refresher_count; i++)
        refreshers[i](to_trim);
}

void account_trim(const account *self)
{
    refresh_all(self);
}

/* The runtime can make the primary context by a private route, so the driver is asked. */
static unsigned count_contexts(const account *self)
{
    unsigned flags;
    int is_active = 0;
    (void)REAL(cuDevicePrimaryCtxGetState, self->ordinal, &flags, &is_active);
    return self->contexts + (is_active != 0);
}

/* What a measurement leaves to the threads that wait, or it would be asked for twice. A parked job
 * may wait without end, so it is charged all that it has on the card. */
static uint64_t deferred_bytes(const account *self)
{
    return self->awaited_bytes && !parking_swapped_bytes(self->ordinal) ? self->awaited_bytes : 0;
}

static uint64_t without_deferred(const account *self, uint64_t overhead)
{
    return overhead - min_u64(deferred_bytes(self), sub_or_zero(overhead, self->overhead_bytes));
}

static uint64_t measure_overhead(account *self)
{
    if (parking_is_moving())
        return self->overhead_bytes;
    refresh_all(NULL);
    unsigned contexts = count_contexts(self);
    uint64_t began_ns = clock_now_ns();
    uint64_t listed;
    bool is_known = contexts > 0 && observer_read(&self->observer, &listed);
    uint64_t ended_ns = clock_now_ns();
    self->next_reconcile_ns = ended_ns + min_u64(WORK_PER_QUERY * (ended_ns - began_ns), UPKEEP_NS);
    if (!is_known)
        return without_deferred(self, contexts * ASSUMED_CONTEXT_BYTES);
    jobs_show_pid(self->uuid, self->observer.pid);
    uint64_t overhead = sub_or_zero(listed + parking_swapped_bytes(self->ordinal),
                                    self->tracked_bytes[CHARGE_LISTED]);
    overhead = without_deferred(self, overhead);
    return self->in_flight ? max_u64(overhead, self->overhead_bytes) : overhead;
}

static void set_overhead(account *self, uint64_t bytes)
{
    uint64_t before = self->overhead_bytes;
    if (bytes == before)
        return;
    self->overhead_bytes = bytes;
    if ((self->context_bytes == 0 && !deferred_bytes(self)) || bytes < self->context_bytes)
        self->context_bytes = bytes;
    if (bytes > before)
        jobs_keep_up(self->uuid);
    jobs_force(self->uuid, total_bytes(self));
    if (bytes > before && self->in_flight == 0)
        jobs_note_peak(self->uuid);
}

void account_reconcile(account *self)
{
    set_overhead(self, measure_overhead(self));
}

bool account_may_wait(void)
{
    return may_wait_for;
}

void account_begin_wait(void)
{
    accounts_unlock();
    parking_begin_wait();
}

uint64_t account_end_wait(void)
{
    (void)parking_end_wait(); /* before the lock, which waking needs */
    accounts_lock();
    return total_bytes(may_wait_for);
}

bool account_wait_for_card(const account *self, uint64_t bytes, uint64_t *began_ns)
{
    parking_begin_wait();
    bool has_room = shortage_wait(self, bytes, began_ns);
    bool was_parked = parking_end_wait(); /* then the card is no longer as the wait saw it */
    return has_room || was_parked;
}

static bool raise_charge(const account *self, uint64_t bytes, headroom keep)
{
    uint64_t total = total_bytes(self);
    return bytes <= VRL_MAX_BYTES && jobs_charge(self->uuid, total, total + bytes, keep);
}

static bool raise_charge_or_wait(const account *self, uint64_t bytes, headroom keep)
{
    may_wait_for = self;
    bool is_raised = raise_charge(self, bytes, keep);
    may_wait_for = NULL;
    return is_raised;
}

bool account_take_overhead(account *self)
{
    uint64_t overhead = measure_overhead(self);
    uint64_t growth = sub_or_zero(overhead, self->overhead_bytes);
    if (growth == 0 || raise_charge(self, growth, (headroom){0})) {
        set_overhead(self, overhead);
        return true;
    }
    self->awaited_bytes += growth;
    bool is_raised = raise_charge_or_wait(self, growth, (headroom){0});
    self->awaited_bytes -= growth;
    if (!is_raised) {
        jobs_note_refusal(self->uuid, growth);
        return false;
    }
    /* The measurement is stale, and a park may have charged the same growth meanwhile. */
    account_reconcile(self);
    account_publish(self);
    return true;
}

/* The overhead is measured first if that is due, and else only before a refusal or a wait. */
static bool take(account *self, charge_kind kind, uint64_t bytes, bool may_wait)
{
    bool is_taken = clock_now_ns() < self->next_reconcile_ns &&
                    raise_charge(self, bytes, account_headroom(self));
    if (!is_taken) {
        account_reconcile(self);
        is_taken = may_wait ? raise_charge_or_wait(self, bytes, account_headroom(self))
                            : raise_charge(self, bytes, account_headroom(self));
    }
    if (is_taken)
        self->tracked_bytes[kind] += bytes;
    return is_taken;
}

bool account_try_take(account *self, charge_kind kind, uint64_t bytes)
{
    return take(self, kind, bytes, false);
}

bool account_take_or_wait(account *self, charge_kind kind, uint64_t bytes)
{
    return take(self, kind, bytes, true);
}

bool account_take(account *self, charge_kind kind, uint64_t bytes)
{
    if (refresher_count > 0) {
        if (account_try_take(self, kind, bytes))
            return true;
        refresh_all(self); /* as the driver itself trims pools before it refuses */
        deferred_frees_finish();
    }
    if (account_take_or_wait(self, kind, bytes))
        return true;
    jobs_note_refusal(self->uuid, bytes);
    return false;
}

bool account_take_after_caches(account *self, uint64_t bytes, bool is_segment)
{
    if (parking_may_drop_caches()) {
        if (account_try_take(self, CHARGE_LISTED, bytes))
            return true;
        account_begin_wait();
        bool will_ask_again = parking_drop_caches(bytes, is_segment);
        (void)parking_end_wait();
        accounts_lock();
        if (will_ask_again)
            return false;
    }
    return account_take(self, CHARGE_LISTED, bytes);
}

void account_correct(account *self, charge_kind kind, uint64_t old_bytes, uint64_t bytes)
{
    if (bytes == old_bytes)
        return;
    self->tracked_bytes[kind] = sub_or_zero(self->tracked_bytes[kind], old_bytes) + bytes;
    if (bytes > old_bytes)
        jobs_keep_up(self->uuid);
    jobs_force(self->uuid, total_bytes(self));
}

void accounts_refresh(void)
{
    if (refresher_count == 0)
        return;
    accounts_lock();
    refresh_all(NULL);
    accounts_unlock();
}

void accounts_upkeep(void)
{
    uint64_t now_ns = clock_coarse_ns();
    if (!accounts_are_kept() || now_ns < next_upkeep_ns)
        return;
    accounts_lock();
    for (size_t i = 0; i < MAX_ORDINALS; i++) {
        if (is_open[i]) {
            account_reconcile(&accounts[i]);
            if (total_bytes(&accounts[i]) > 0)
                jobs_keep_up(accounts[i].uuid);
        }
    }
    next_upkeep_ns = now_ns + UPKEEP_NS;
    accounts_unlock();
}
