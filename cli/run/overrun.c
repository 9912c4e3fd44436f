#include "run/overrun.h"

#include "cli.h"
#include "run/job_processes.h"

#include "base/text.h"
#include "base/units.h"
#include "ledger/internal.h"

#include <string.h>

/* Fewer could catch a dead job's memory on its way back, or another's excess before it shows. */
#define READINGS_TO_CONFIRM 4
/* By then a job with a larger excess would have been ended, if its `run` were at work. */
#define READINGS_TO_DEFER 30
#define REASON_BYTES 512

typedef enum harm {
    HARM_NONE,
    HARM_SHARED, /* ending the jobs with a larger excess would be enough */
    HARM_OWN
} harm;

typedef struct card_balance {
    uint64_t demand_bytes;       /* each lease's promise or use, and outside use */
    uint64_t inner_leases_bytes; /* leases on the whole card that the job's processes took */
    const lease_record *victim;  /* it has the most still to take */
} card_balance;

static bool is_inner(const lease_record *holder, const lease_record *own)
{
    return holder->rank.id != own->rank.id && holder->pid_namespace == own->pid_namespace &&
           job_has_process((pid_t)holder->pid);
}

static card_balance add_up(const ledger_reading *view, uint32_t key, const lease_record *own)
{
    card_balance sums = {.demand_bytes = reading_outside_bytes(view, key)};
    uint64_t most_unused = 0;
    for (size_t i = 0; i < view->scan.holders.count; i++) {
        const lease_record *holder = view->scan.holders.items[i];
        const lease_card *card = lease_find_card(holder, key);
        if (!card)
            continue;
        bool shrinks = lease_shrinks(holder) && !lease_is_overdue(holder, view->scan.now_ns);
        uint64_t firm =
            shrinks ? card->min_bytes : lease_claimed_bytes(holder, card, view->scan.now_ns);
        sums.demand_bytes += firm;
        if (is_inner(holder, own)) {
            sums.inner_leases_bytes += lease_held_bytes(holder, card, view->scan.now_ns);
        } else if (holder->rank.id != own->rank.id &&
                   sub_or_zero(firm, card_use_bytes(card)) > most_unused) {
            most_unused = firm - card_use_bytes(card);
            sums.victim = holder;
        }
    }
    return sums;
}

/* What ending the jobs with a larger excess would free. Each `run` ranks them alike. */
static uint64_t use_of_worse_jobs(const ledger_reading *view, uint32_t key, const lease_record *own,
                                  uint64_t own_excess)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < view->scan.holders.count; i++) {
        const lease_record *holder = view->scan.holders.items[i];
        const lease_card *card = lease_find_card(holder, key);
        uint64_t excess = card ? excess_bytes(holder, card, card_use_bytes(card)) : 0;
        if (holder->rank.id != own->rank.id &&
            (excess > own_excess ||
             (excess == own_excess && rank_compare(&holder->rank, &own->rank) > 0)))
            bytes += card_use_bytes(card);
    }
    return bytes;
}

static harm weigh(const ledger_reading *view, const lease_record *own, const lease_card *held,
                  uint64_t use_bytes, char reason[REASON_BYTES])
{
    const lease_card *whole = &view->ledger->cards[0];
    card_balance sums = add_up(view, whole->key, own);
    uint64_t shortfall = sub_or_zero(sums.demand_bytes, whole->total_bytes);
    uint64_t excess = excess_bytes(own, held, sub_or_zero(use_bytes, sums.inner_leases_bytes));
    if (!shortfall || !excess || !sums.victim)
        return HARM_NONE;
    *reason = '\0';
    text_append(reason, REASON_BYTES, "the job has escaped its cap: it uses %s of %s",
                SIZE_TEXT(use_bytes), whole->uuid);
    if (own->state == LEASE_RESIDENT)
        text_append(reason, REASON_BYTES, ", where its budget is %s",
                    SIZE_TEXT(held->charge_bytes));
    else
        text_append(reason, REASON_BYTES, " while it is parked");
    text_append(reason, REASON_BYTES, ". That takes room that was promised to \"%.60s\"",
                sums.victim->task);
    return use_of_worse_jobs(view, whole->key, own, excess) >= shortfall ? HARM_SHARED : HARM_OWN;
}

static harm check_card(vrl_device *device, const lease_record *own, bool is_nested,
                       char reason[REASON_BYTES])
{
    static const lease_card not_held;
    const lease_card *held = &not_held;
    for (unsigned i = 0; i < own->count; i++)
        if (strcmp(own->cards[i].uuid, device->uuid) == 0)
            held = &own->cards[i];
    if (held == &not_held && is_nested)
        return HARM_NONE;
    uint64_t use_bytes = meter_measure_bytes(device);
    vrl_ledger *ledger;
    if (!excess_bytes(own, held, use_bytes) || open_whole_card(device, &ledger) != VRL_OK)
        return HARM_NONE;
    ledger_reading view = reading_make(ledger);
    harm found =
        reading_take(&view, SCAN_RECORDS) == VRL_OK && reading_check_answer(&view, 0) == VRL_OK
            ? weigh(&view, own, held, use_bytes, reason)
            : HARM_NONE;
    reading_free(&view);
    vrl_ledger_close(ledger);
    return found;
}

bool overrun_check(overrun *self, const lease_record *own, bool is_nested)
{
    /* A job on the host device may be on a machine with no card. */
    if (!self->has_listed)
        self->has_listed =
            device_list_cards(&self->cards) == VRL_OK || !(own->flags & LEASE_COUNTED);
    char reason[REASON_BYTES];
    harm worst = HARM_NONE;
    for (size_t i = 0; i < self->cards.count && worst != HARM_OWN; i++) {
        harm found = check_card(self->cards.items[i], own, is_nested, reason);
        worst = found > worst ? found : worst;
    }
    self->readings = worst == HARM_NONE ? 0 : self->readings + 1;
    self->own_readings = worst == HARM_OWN ? self->own_readings + 1 : 0;
    if (self->own_readings < READINGS_TO_CONFIRM && self->readings < READINGS_TO_DEFER)
        return false;
    say("%s, so the job is being ended. A static program, Vulkan and OpenGL need a --vram and a "
        "--gpu that cover them",
        reason);
    return true;
}

void overrun_free(overrun *self)
{
    device_list_close(&self->cards);
}
