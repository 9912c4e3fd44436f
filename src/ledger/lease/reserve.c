#include "ledger/lease/reserve.h"

#include "base/error.h"
#include "base/sized.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/lease/held.h"
#include "ledger/lease/refusal.h"
#include "ledger/policy/batch.h"
#include "ledger/policy/placement.h"
#include "ledger/store/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* What a job that swaps is taken to leave on a card, until it has been measured: one context. */
#define ESTIMATED_FIXED_BYTES (512 * MIB)

uint64_t own_pid_namespace(void)
{
    struct stat about;
    return stat("/proc/self/ns/pid", &about) == 0 ? about.st_ino & INT64_MAX : 0;
}

static vrl_status check_options(const vrl_ledger *ledger, const lease_options *asked)
{
    const vrl_request *request = &asked->request;
    for (unsigned i = 0; i < ledger->count && asked->gives_way != GIVES_WAY_IN_TURNS; i++) {
        vrl_status status = lease_check_budget(asked->min_bytes[i]);
        if (status != VRL_OK)
            return status;
    }
    if (request->flags & ~(uint32_t)VRL_REQUEST_SERVICE)
        return FAIL(VRL_E_INVALID, "vrl_request has an unknown flag");
    if (request->ceiling_bytes > VRL_MAX_BYTES || request->step_bytes > VRL_MAX_BYTES)
        return FAIL(VRL_E_INVALID, "a ceiling or a step is over the limit of 128 TiB");
    if ((request->ceiling_bytes || request->step_bytes) &&
        request->ceiling_bytes < asked->min_bytes[0])
        return FAIL(VRL_E_INVALID, "the ceiling of %s is below the floor of %s",
                    SIZE_TEXT(request->ceiling_bytes), SIZE_TEXT(asked->min_bytes[0]));
    if (request->task && strnlen(request->task, VRL_MAX_TASK_BYTES + 1) > VRL_MAX_TASK_BYTES)
        return FAIL(VRL_E_INVALID, "the task's name is too long: the limit is %d bytes",
                    VRL_MAX_TASK_BYTES);
    return ledger_check_priority(&ledger->settings, request->priority);
}

vrl_status ledger_check_priority(const settings *given, int32_t priority)
{
    if (priority > VRL_MAX_PRIORITY || priority < -VRL_MAX_PRIORITY)
        return FAIL(VRL_E_INVALID, "a priority is from -%d to %d", VRL_MAX_PRIORITY,
                    VRL_MAX_PRIORITY);
    if (priority > given->max_priority && geteuid() != 0)
        return FAIL(VRL_E_PERMISSION,
                    "priority %" PRId32 " is for root only: the max_priority setting is %" PRId64,
                    priority, given->max_priority);
    return VRL_OK;
}

lease_record *ledger_make_request(const vrl_ledger *ledger, const lease_options *asked)
{
    const vrl_request *given = &asked->request;
    lease_record *request = lease_new(ledger->count);
    if (!request)
        return NULL;
    request->rank =
        (lease_rank){.priority = given->priority,
                     .id = asked->id,
                     .arrival_ns = asked->arrival_ns ? asked->arrival_ns : clock_now_ns()};
    request->flags = asked->lease_flags | (given->flags & VRL_REQUEST_SERVICE ? LEASE_SERVICE : 0);
    request->flags |= ledger->has_no_device ? LEASE_HAS_NO_DEVICE : 0;
    request->gives_way = asked->gives_way;
    request->clock = asked->clock;
    request->estimate_bytes = asked->estimate_bytes;
    request->step_bytes = given->step_bytes;
    request->pid = request->owner_pid = (uint64_t)getpid();
    request->pid_namespace = own_pid_namespace();
    request->uid = geteuid();
    request->lease_ns = ledger->lease_ns;
    request->start_unix_ns = (uint64_t)clock_unix_ns();
    request->need = asked->need;
    text_copy(request->task, sizeof request->task,
              given->task ? given->task : program_invocation_short_name);
    for (unsigned i = 0; i < ledger->count; i++) {
        lease_card *card = &request->cards[i];
        *card = ledger->cards[i];
        card->want_bytes = card->min_bytes = asked->min_bytes[i];
        card->max_bytes =
            asked->has_no_limit ? NO_LIMIT : max_u64(given->ceiling_bytes, card->min_bytes);
        card->fixed_bytes = lease_swaps(request) ? ESTIMATED_FIXED_BYTES : 0;
        request->flags |= ledger->drivers[i] ? LEASE_WATCHES_DRIVER : 0;
    }
    return request;
}

/* It is promised nothing, and asks for a context's room when it first wants the card. */
static void begin_with_nothing(lease_record *own, const ledger_reading *view)
{
    uint64_t min_bytes = ESTIMATED_FIXED_BYTES;
    for (unsigned i = 0; i < own->count; i++)
        min_bytes = min_u64(min_bytes, own->cards[i].quota_bytes / 2);
    for (lease_card *card = own->cards; card < own->cards + own->count; card++) {
        bool is_on_demand = own->flags & LEASE_ON_DEMAND && card != own->cards;
        card->min_bytes = card->charge_bytes =
            is_on_demand ? ON_DEMAND_MIN_BYTES : max_u64(min_bytes, 1);
        card->max_bytes = max_u64(card->total_bytes, 2);
        card->fixed_bytes = card->want_bytes = 0;
        card->outside_bytes = reading_outside_bytes(view, card->key);
    }
    own->state = LEASE_SWAPPED;
    own->heartbeat_ns = own->idle_since_ns = clock_now_ns();
    lease_start_term(own);
}

static vrl_status refuse_batch_job(const lease_record *request, batch_obstacle obstacle)
{
    switch (obstacle) {
    case BATCH_LOAD:
        return FAIL(VRL_E_BUSY, "%d batch jobs are starting, growing or paused", BATCH_MOST_LOAD);
    case BATCH_CROWD:
        return FAIL(VRL_E_BUSY, "%d batch jobs are running without the card", BATCH_MOST_OFF_CARD);
    case BATCH_ESTIMATE:
        return FAIL(VRL_E_BUSY, "it last needed %s, which does not fit beside the jobs that run",
                    SIZE_TEXT(request->estimate_bytes));
    default:
        return FAIL(VRL_E_BUSY,
                    "this card cannot swap, so a batch job with no estimate runs alone");
    }
}

/* The cards on which it may start now. */
static vrl_status admit(const policy_snapshot *in, const lease_record *request, uint32_t *out_cards)
{
    batch_obstacle obstacle = BATCH_FREE;
    *out_cards =
        request->flags & LEASE_BATCH ? policy_admit_batch(in, request, &obstacle) : ALL_CARDS;
    return *out_cards ? VRL_OK : refuse_batch_job(request, obstacle);
}

/* The folder's lock only spreads jobs that start together over the cards, and over time. */
static vrl_status enter_without_charge(charge_op *first)
{
    ledger_reading *view = &first->view;
    vrl_status status = reading_take(view, SCAN_RECORDS);
    if (status != VRL_OK)
        return status;
    folder_lock(view->folder_fd);
    status = reading_refresh(view, SCAN_RECORDS);
    charge_choose_id(first);
    policy_snapshot in = reading_snapshot(view);
    const lease_record *request = first->request.record;
    uint32_t cards = 0;
    if (status == VRL_OK)
        status = admit(&in, request, &cards);
    lease_record *own =
        status == VRL_OK ? lease_copy(request, policy_place(&in, request, cards)) : NULL;
    if (own) {
        begin_with_nothing(own, view);
        *first->lease = lease_file_make(own, ROLE_OWNER);
        status = lease_file_publish(first->lease, view->folder_fd);
    } else if (status == VRL_OK) {
        status = FAIL_HOST_OOM();
    }
    folder_unlock(view->folder_fd);
    if (own && status != VRL_OK)
        lease_file_withdraw(first->lease, view->ledger->folder);
    if (status == VRL_OK)
        lease_set_marks(view->ledger, first->lease, 0);
    return status;
}

/* For a batch job that cannot be swapped. */
static vrl_status check_admission(charge_op *first)
{
    uint32_t cards;
    vrl_status status = reading_take(&first->view, SCAN_RECORDS);
    policy_snapshot in = reading_snapshot(&first->view);
    return status == VRL_OK ? admit(&in, first->request.record, &cards) : status;
}

static vrl_status keep(vrl_ledger *ledger, charge_op *granted, vrl_lease_id *out_id)
{
    ledger_lock(ledger);
    bool is_kept = ARRAY_PUSH(&ledger->leases, *granted->lease);
    if (is_kept)
        *out_id = granted->lease->record->rank.id;
    ledger_unlock(ledger);
    if (is_kept)
        return VRL_OK;
    charge_revoke(granted);
    return FAIL_HOST_OOM();
}

vrl_status ledger_reserve(vrl_ledger *ledger, const lease_options *asked, vrl_lease_id *out_id)
{
    *out_id = 0;
    vrl_status status = check_options(ledger, asked);
    if (status != VRL_OK)
        return status;
    lease_record *request = ledger_make_request(ledger, asked);
    if (!request)
        return FAIL_HOST_OOM();

    lease_file lease = {0};
    charge_op first =
        charge_make(ledger, &lease, request, asked->waits ? CHARGE_IN_QUEUE : CHARGE_IF_READY);
    first.hooks = asked->hooks;
    if (request->flags & LEASE_BATCH && !lease_takes_turns(request))
        status = check_admission(&first);
    if (status == VRL_OK)
        status = lease_takes_turns(request) ? enter_without_charge(&first)
                                            : lease_charge(&first, asked->timeout_ns);
    if (status == VRL_OK)
        status = keep(ledger, &first, out_id);
    charge_end(&first);
    return status;
}

vrl_status ledger_check_request(vrl_ledger *ledger, const lease_options *asked)
{
    vrl_status status = check_options(ledger, asked);
    if (status != VRL_OK || asked->gives_way == GIVES_WAY_IN_TURNS)
        return status;
    lease_record *request = ledger_make_request(ledger, asked);
    ledger_reading view = reading_make(ledger);
    lease_plan planned = {0};
    status = request ? reading_take(&view, SCAN_RECORDS) : FAIL_HOST_OOM();
    if (status == VRL_OK) {
        policy_snapshot in = reading_snapshot(&view);
        in.request = request;
        status = reading_plan(&view, &in, &planned);
    }
    if (status == VRL_OK && planned.request->answer.figures.can_never_fit)
        status = explain_refusal(&view, request, &planned.request->answer);
    plan_free(&planned);
    reading_free(&view);
    free(request);
    return status;
}

static vrl_status reserve_one(vrl_ledger *ledger, const vrl_request *request, lease_options asked,
                              vrl_lease_id *out_id)
{
    if (out_id)
        *out_id = 0;
    if (!ledger || !request || !out_id)
        return FAIL(VRL_E_INVALID,
                    "a reservation needs a ledger, a request and a place for its id");
    vrl_status status = sized_read(request, &asked.request, sizeof asked.request, "vrl_request");
    asked.min_bytes[0] = asked.request.budget_bytes;
    asked.gives_way = asked.request.ceiling_bytes ? GIVES_WAY_BY_SHRINKING : GIVES_WAY_NEVER;
    asked.hooks =
        (wait_hooks){.on_wait = asked.request.on_wait, .context = asked.request.on_wait_context};
    asked.need = 1;
    return status == VRL_OK ? ledger_reserve(ledger, &asked, out_id) : status;
}

vrl_status vrl_ledger_try_reserve(vrl_ledger *ledger, const vrl_request *request,
                                  vrl_lease_id *out_id)
{
    return reserve_one(ledger, request, (lease_options){.waits = false}, out_id);
}

vrl_status vrl_ledger_reserve(vrl_ledger *ledger, const vrl_request *request, uint64_t timeout_ns,
                              vrl_lease_id *out_id)
{
    return reserve_one(ledger, request, (lease_options){.waits = true, .timeout_ns = timeout_ns},
                       out_id);
}
