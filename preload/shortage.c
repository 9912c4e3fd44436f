#include "shortage.h"

#include "tell.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/internal.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The driver keeps a little of what it shows as free. */
#define DRIVER_SLACK_BYTES (32 * MIB)
#define POLL_NS (100 * MILLISECOND)
/* Long enough for a dead job's memory to come back, and for `run` to notice an escape. */
#define SHORT_WAIT_NS (2 * SECOND)
/* Long enough for `run` to end the job that escaped, also by SIGKILL, or for a swap. */
#define LONG_WAIT_NS (20 * SECOND)
/* Allocators probe, so after a wait that brought nothing, requests fail at once for a while. */
#define REST_NS (30 * SECOND)
/* In place of the time at which a wait began. */
#define TRIED_AGAIN 1

static _Atomic uint64_t next_wait_ns;
static _Atomic uint64_t next_search_ns;
static atomic_bool has_told;

/* The whole card, whatever job this process is in. */
typedef struct card_reading {
    vrl_device *device;
    vrl_ledger *ledger;
    ledger_reading view;
} card_reading;

/* Call close_reading() also on failure. */
static bool open_reading(const account *owner, const budget_view *budget, card_reading *out)
{
    vrl_ledger_options options = {.struct_size = sizeof options,
                                  .folder = budget->job->folder,
                                  .flags = VRL_LEDGER_WHOLE_CARD};
    *out = (card_reading){0};
    bool is_open = vrl_device_open(owner->uuid, &out->device) == VRL_OK &&
                   vrl_ledger_open(out->device, &options, &out->ledger) == VRL_OK;
    out->view = reading_make(out->ledger);
    return is_open && reading_take(&out->view, SCAN_RECORDS) == VRL_OK &&
           reading_check_answer(&out->view, 0) == VRL_OK;
}

static void close_reading(card_reading *self)
{
    reading_free(&self->view);
    vrl_ledger_close(self->ledger);
    vrl_device_close(self->device);
}

static const lease_record *find_escaped_job(const card_reading *self, uint64_t *out_bytes)
{
    const lease_record *worst = NULL;
    *out_bytes = 0;
    for (size_t i = 0; i < self->view.scan.holders.count; i++) {
        const lease_record *holder = self->view.scan.holders.items[i];
        const lease_card *card = lease_find_card(holder, self->ledger->cards[0].key);
        uint64_t bytes = card ? excess_bytes(holder, card, card_use_bytes(card)) : 0;
        if (bytes > *out_bytes) {
            worst = holder;
            *out_bytes = bytes;
        }
    }
    return worst;
}

static bool is_any_moving(const card_reading *self)
{
    bool is_moving = false;
    for (size_t i = 0; i < self->view.scan.holders.count; i++) {
        const lease_record *holder = self->view.scan.holders.items[i];
        is_moving |=
            holder->flags & LEASE_MOVING && lease_find_card(holder, self->ledger->cards[0].key);
    }
    return is_moving;
}

/* Its PID is 0 if there is none. */
static device_process find_largest_outsider(const card_reading *self)
{
    owner_search leases = reading_owner_search(&self->view, 0);
    device_processes all = {0};
    device_process largest = {0};
    (void)self->device->ops->list_processes(self->device, &all);
    for (size_t i = 0; i < all.count; i++) {
        device_process each = all.items[i];
        if (each.used_bytes != DEVICE_UNKNOWN_BYTES && each.used_bytes > largest.used_bytes &&
            !owner_search_finds(&leases, each.pid))
            largest = each;
    }
    free(all.items);
    return largest;
}

static bool name_cause(const card_reading *self, char *text, size_t text_bytes)
{
    uint64_t over_bytes;
    const lease_record *escaped = find_escaped_job(self, &over_bytes);
    device_process outsider = find_largest_outsider(self);
    process about = {.uid = -1, .name = "?"};
    char user[USER_NAME_BYTES];
    if (outsider.used_bytes > over_bytes) {
        process_read((pid_t)outsider.pid, &about);
        user_name(about.uid, user);
        text_append(text, text_bytes, "\"%s\" of %s (pid %" PRIu32 ") holds %s with no lease",
                    about.name, user, outsider.pid, SIZE_TEXT(outsider.used_bytes));
    } else if (escaped) {
        user_name(escaped->uid, user);
        text_append(text, text_bytes, "\"%.60s\" of %s (job %" PRIu64 ") is %s over its budget",
                    escaped->task, user, escaped->rank.id, SIZE_TEXT(over_bytes));
    }
    return outsider.pid || escaped;
}

/* False unless the job has a promise there, and the card has memory of its own. */
static bool read_budget(const account *owner, budget_view *out)
{
    accounts_lock();
    bool is_promised = jobs_view(owner->uuid, account_headroom(owner), out) && !out->is_parked;
    accounts_unlock();
    out->free_bytes = sub_or_zero(out->free_bytes, out->giving_way_bytes);
    return is_promised && observer_free_bytes(&owner->observer) != DEVICE_UNKNOWN_BYTES;
}

static void tell(const account *owner, const budget_view *budget, bool must_name)
{
    uint64_t free_bytes = observer_free_bytes(&owner->observer);
    if (has_told || free_bytes >= budget->free_bytes)
        return;
    char text[ERROR_MESSAGE_BYTES] = "";
    text_append(text, sizeof text, "the budget of \"%.60s\" has %s left, but the card only %s: ",
                budget->job->record->task, SIZE_TEXT(budget->free_bytes), SIZE_TEXT(free_bytes));
    card_reading card;
    bool is_named = open_reading(owner, budget, &card) && name_cause(&card, text, sizeof text);
    close_reading(&card);
    if (!is_named)
        text_append(text, sizeof text, "a program that cannot be seen from here has the rest");
    if ((is_named || !must_name) && !atomic_exchange(&has_told, true))
        tell_user(text);
}

void shortage_explain(const account *owner)
{
    budget_view budget;
    uint64_t now_ns = clock_now_ns();
    if (!owner || has_told || now_ns < next_search_ns)
        return;
    next_search_ns = now_ns + SECOND;
    if (read_budget(owner, &budget) &&
        observer_free_bytes(&owner->observer) + DRIVER_SLACK_BYTES < budget.free_bytes)
        tell(owner, &budget, true);
}

static bool has_room(const account *owner, uint64_t bytes)
{
    return observer_free_bytes(&owner->observer) >= add_or_max(bytes, DRIVER_SLACK_BYTES);
}

bool shortage_wait(const account *owner, uint64_t bytes, uint64_t *began_ns)
{
    budget_view budget;
    if (!owner || !read_budget(owner, &budget))
        return false;
    /* With room on the card at the first look, the driver had another reason. But a job with no
     * size goes on while others are still making its headroom, which may just have come. */
    if (*began_ns <= TRIED_AGAIN && has_room(owner, bytes))
        return jobs_have_no_size() && (*began_ns)++ < TRIED_AGAIN;
    if (*began_ns <= TRIED_AGAIN)
        *began_ns = clock_now_ns();
    uint64_t limit_ns = SHORT_WAIT_NS;
    while (*began_ns >= next_wait_ns && clock_now_ns() - *began_ns < limit_ns) {
        clock_sleep(POLL_NS);
        if (has_room(owner, bytes))
            return true;
        card_reading card;
        uint64_t over_bytes;
        if (open_reading(owner, &budget, &card) &&
            (find_escaped_job(&card, &over_bytes) || is_any_moving(&card)))
            limit_ns = LONG_WAIT_NS;
        close_reading(&card);
    }
    if (*began_ns >= next_wait_ns)
        next_wait_ns = clock_now_ns() + REST_NS;
    tell(owner, &budget, false);
    return false;
}
