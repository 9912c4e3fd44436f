#include "account.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/file.h"
#include "device/cuda/cards.h"
#include "hooks.h"
#include "parking.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define MAX_REFRESHERS 2
/* Where NVML cannot tell. A context takes 518 MiB on an H100, and less on smaller cards. */
#define ASSUMED_CONTEXT_BYTES (512 * MIB)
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

void accounts_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void accounts_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* A child cannot use what its parent allocated, so the tables can stay as they are. */
static void start_afresh_in_child(void)
{
    for (size_t i = 0; i < MAX_ORDINALS; i++)
        is_open[i] = false;
    refresher_count = 0;
    jobs_forget_parent();
    accounts_unlock();
}

static void start(void)
{
    if (!jobs_load())
        return;
    fork_generation(); /* its handlers first, so that fork takes its lock after ours */
    pthread_atfork(accounts_lock, accounts_unlock, start_afresh_in_child);
    is_in_job = true;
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
                       parking_away_bytes(self->ordinal));
}

void accounts_each(void (*visit)(account *each, void *context), void *context)
{
    for (size_t i = 0; i < MAX_ORDINALS; i++)
        if (is_open[i])
            visit(&accounts[i], context);
}

uint64_t account_restate(const account *self)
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

static void refresh_all(const account *needy)
{
    for (unsigned i = 0; i < refresher_count; i++)
        refreshers[i](needy);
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

static uint64_t measure_overhead(account *self)
{
    refresh_all(NULL);
    unsigned contexts = count_contexts(self);
    uint64_t began_ns = clock_now_ns();
    uint64_t listed;
    bool is_known = contexts > 0 && observer_read(&self->observer, &listed);
    uint64_t ended_ns = clock_now_ns();
    self->next_reconcile_ns = ended_ns + min_u64(WORK_PER_QUERY * (ended_ns - began_ns), UPKEEP_NS);
    if (!is_known)
        return contexts * ASSUMED_CONTEXT_BYTES;
    uint64_t overhead =
        sub_or_zero(listed + parking_away_bytes(self->ordinal), self->tracked_bytes[CHARGE_LISTED]);
    return self->in_flight ? max_u64(overhead, self->overhead_bytes) : overhead;
}

static void set_overhead(account *self, uint64_t bytes)
{
    uint64_t before = self->overhead_bytes;
    if (bytes == before)
        return;
    self->overhead_bytes = bytes;
    if (self->context_bytes == 0 || bytes < self->context_bytes)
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

bool account_absorb(account *self)
{
    uint64_t overhead = measure_overhead(self);
    uint64_t growth = sub_or_zero(overhead, self->overhead_bytes);
    uint64_t total = total_bytes(self);
    if (growth > 0 && !jobs_charge(self->uuid, total, total + growth, (headroom){0})) {
        jobs_tell_refusal(self->uuid, growth);
        return false;
    }
    set_overhead(self, overhead);
    return true;
}

static bool charge_more(account *self, charge_kind kind, uint64_t bytes)
{
    uint64_t total = total_bytes(self);
    if (bytes > VRL_MAX_BYTES ||
        !jobs_charge(self->uuid, total, total + bytes, account_headroom(self)))
        return false;
    self->tracked_bytes[kind] += bytes;
    return true;
}

bool account_try_take(account *self, charge_kind kind, uint64_t bytes)
{
    bool is_due = clock_now_ns() >= self->next_reconcile_ns;
    if (!is_due && charge_more(self, kind, bytes))
        return true;
    account_reconcile(self);
    return charge_more(self, kind, bytes);
}

bool account_take(account *self, charge_kind kind, uint64_t bytes)
{
    bool is_taken = account_try_take(self, kind, bytes);
    if (!is_taken && refresher_count > 0) {
        refresh_all(self); /* as the driver itself trims pools before it refuses */
        is_taken = account_try_take(self, kind, bytes);
    }
    if (!is_taken)
        jobs_tell_refusal(self->uuid, bytes);
    return is_taken;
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
