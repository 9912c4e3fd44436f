#include "reservoir.h"

#include "base/arith.h"
#include "hooks.h"

#include <stdlib.h>

static reservoir *reservoirs;

reservoir *reservoir_find(const account *owner, cu_pool pool)
{
    reservoir *self = reservoirs;
    while (self && (self->pool != pool || (!pool && self->account != owner)))
        self = self->next;
    return self;
}

static void set_charge(reservoir *self)
{
    self->base_bytes = min_u64(self->base_bytes, self->reserved_bytes);
    uint64_t bytes = max_u64(self->reserved_bytes, self->base_bytes + self->promised_bytes);
    account_correct(self->account, self->kind, self->charged_bytes, bytes);
    self->charged_bytes = bytes;
}

void reservoir_refresh(reservoir *self)
{
    uint64_t reserved = 0;
    int mode = capture_relax();
    cu_result result =
        self->pool ? REAL(cuMemPoolGetAttribute, self->pool, CU_POOL_RESERVED_BYTES, &reserved)
                   : REAL(cuDeviceGetGraphMemAttribute, self->account->ordinal,
                          CU_GRAPH_RESERVED_BYTES, &reserved);
    capture_restore(mode);
    if (result == CU_OK)
        self->reserved_bytes = reserved;
    self->checked_bytes = min_u64(self->checked_bytes, self->reserved_bytes);
    set_charge(self);
}

static void trim(const reservoir *self)
{
    int mode = capture_relax();
    (void)(self->pool ? REAL(cuMemPoolTrimTo, self->pool, 0)
                      : REAL(cuDeviceGraphMemTrim, self->account->ordinal));
    capture_restore(mode);
}

void reservoirs_refresh(const account *needy)
{
    for (reservoir *self = reservoirs; self; self = self->next) {
        if (self->account == needy)
            trim(self);
        reservoir_refresh(self);
    }
}

reservoir *reservoir_open(account *owner, cu_pool pool, charge_kind kind)
{
    reservoir *self = reservoir_find(owner, pool);
    if (self)
        return self;
    self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (reservoir){.account = owner, .pool = pool, .kind = kind, .next = reservoirs};
    reservoirs = self;
    accounts_add_refresher(reservoirs_refresh);
    return self;
}

void reservoir_close(reservoir *self)
{
    reservoir **link = &reservoirs;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    account_correct(self->account, self->kind, self->charged_bytes, 0);
    free(self);
}

bool reservoir_begin_growth(reservoir *self, uint64_t bytes)
{
    if (!account_try_take(self->account, self->kind, bytes))
        return false;
    self->base_bytes = self->charged_bytes - self->promised_bytes;
    self->promised_bytes += bytes;
    self->charged_bytes += bytes;
    self->account->in_flight++;
    return true;
}

void reservoir_end_growth(reservoir *self, uint64_t bytes)
{
    self->account->in_flight--;
    self->promised_bytes -= bytes;
    self->base_bytes += bytes; /* the refresh takes back what it did not grow by */
    reservoir_refresh(self);
}

static bool is_over_budget(const account *owner)
{
    budget_view view;
    return jobs_view(owner->uuid, account_headroom(owner), &view) && view.is_exceeded;
}

bool reservoir_check(reservoir *self)
{
    if (self->reserved_bytes <= self->checked_bytes)
        return true;
    /* Taking nothing finds a lease that has lapsed, and a card that has none. */
    if (!account_try_take(self->account, self->kind, 0))
        return false;
    if (is_over_budget(self->account)) {
        account_reconcile(self->account);
        if (is_over_budget(self->account))
            return false;
    }
    self->checked_bytes = self->reserved_bytes;
    jobs_note_peak(self->account->uuid);
    return true;
}
