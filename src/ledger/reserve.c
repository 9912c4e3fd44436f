#include "ledger/reserve.h"

#include "base/error.h"
#include "base/sized.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/admit.h"
#include "ledger/explain.h"
#include "ledger/lease.h"
#include "ledger/wait.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t own_pid_namespace(void)
{
    struct stat about;
    return stat("/proc/self/ns/pid", &about) == 0 ? about.st_ino & INT64_MAX : 0;
}

static vrl_status check_demand(const vrl_ledger *ledger, const demand *asked)
{
    const vrl_request *request = &asked->request;
    for (unsigned i = 0; i < ledger->count; i++) {
        vrl_status status = lease_check_budget(asked->budget_bytes[i]);
        if (status != VRL_OK)
            return status;
    }
    if (request->flags & ~(uint32_t)VRL_REQUEST_SERVICE)
        return FAIL(VRL_E_INVALID, "vrl_request has an unknown flag");
    if (request->ceiling_bytes > VRL_MAX_BYTES || request->step_bytes > VRL_MAX_BYTES)
        return FAIL(VRL_E_INVALID, "a ceiling or a step is over the limit of 128 TiB");
    if ((request->ceiling_bytes || request->step_bytes) &&
        request->ceiling_bytes < asked->budget_bytes[0])
        return FAIL(VRL_E_INVALID, "the ceiling of %s is below the floor of %s",
                    SIZE_TEXT(request->ceiling_bytes), SIZE_TEXT(asked->budget_bytes[0]));
    if (request->task && strnlen(request->task, VRL_MAX_TASK_BYTES + 1) > VRL_MAX_TASK_BYTES)
        return FAIL(VRL_E_INVALID, "the task's name is too long: the limit is %d bytes",
                    VRL_MAX_TASK_BYTES);
    if (request->priority > VRL_MAX_PRIORITY || request->priority < -VRL_MAX_PRIORITY)
        return FAIL(VRL_E_INVALID, "a priority is from -%d to %d", VRL_MAX_PRIORITY,
                    VRL_MAX_PRIORITY);
    if (request->priority > ledger->settings.max_priority && geteuid() != 0)
        return FAIL(VRL_E_PERMISSION,
                    "priority %" PRId32 " is for root only: the max_priority setting is %" PRId64,
                    request->priority, ledger->settings.max_priority);
    return VRL_OK;
}

claim *ledger_make_wish(const vrl_ledger *ledger, const demand *asked)
{
    const vrl_request *request = &asked->request;
    claim *wish = claim_new(ledger->count);
    if (!wish)
        return NULL;
    wish->rank = (claim_rank){.priority = request->priority,
                              .id = asked->id,
                              .arrival_ns = asked->arrival_ns ? asked->arrival_ns : clock_now_ns()};
    wish->flags = asked->claim_flags | (request->flags & VRL_REQUEST_SERVICE ? CLAIM_SERVICE : 0);
    wish->flags |= ledger->has_no_device ? CLAIM_HAS_NO_DEVICE : 0;
    if (request->ceiling_bytes) {
        wish->flags |= wish->flags & CLAIM_RANGED ? 0 : CLAIM_ELASTIC;
        wish->floor_bytes = asked->budget_bytes[0];
        wish->ceiling_bytes = request->ceiling_bytes;
        wish->step_bytes = request->step_bytes;
    }
    wish->pid = wish->keeper_pid = (uint64_t)getpid();
    wish->pid_namespace = own_pid_namespace();
    wish->uid = geteuid();
    wish->lease_ns = ledger->lease_ns;
    wish->start_unix_ns = (uint64_t)clock_unix_ns();
    wish->need = asked->need;
    text_copy(wish->task, sizeof wish->task,
              request->task ? request->task : program_invocation_short_name);
    for (unsigned i = 0; i < ledger->count; i++) {
        wish->cards[i] = ledger->cards[i];
        wish->cards[i].budget_bytes = asked->budget_bytes[i];
        wish->flags |= ledger->drivers[i] ? CLAIM_WATCHES_DRIVER : 0;
    }
    return wish;
}

static vrl_status try_once(survey *view, claim *wish, holding *lease)
{
    verdict result;
    vrl_status status = admit_new(view, wish, false, lease, &result);
    if (status == VRL_OK && !result.chosen)
        status = explain_refusal(view, wish, &result);
    free(wish);
    return status;
}

static vrl_status keep(vrl_ledger *ledger, int folder_fd, holding *lease, vrl_lease_id *out_id)
{
    ledger_lock(ledger);
    bool is_kept = ARRAY_PUSH(&ledger->leases, *lease);
    if (is_kept) {
        *out_id = lease->claim->rank.id;
        ledger_mark(ledger, folder_fd, lease->claim);
    } else {
        holding_withdraw(lease, ledger->folder);
    }
    ledger_unlock(ledger);
    return is_kept ? VRL_OK : FAIL_HOST_OOM();
}

vrl_status ledger_reserve(vrl_ledger *ledger, const demand *asked, vrl_lease_id *out_id)
{
    *out_id = 0;
    vrl_status status = check_demand(ledger, asked);
    if (status != VRL_OK)
        return status;
    claim *wish = ledger_make_wish(ledger, asked);
    if (!wish)
        return FAIL_HOST_OOM();

    survey view = survey_make(ledger);
    holding lease;
    wait_terms terms = {asked->timeout_ns, asked->request.on_wait, asked->request.on_wait_context};
    status =
        asked->waits ? wait_for_lease(&view, wish, &terms, &lease) : try_once(&view, wish, &lease);
    if (status == VRL_OK)
        status = keep(ledger, view.folder_fd, &lease, out_id);
    survey_free(&view);
    return status;
}

static vrl_status reserve_one(vrl_ledger *ledger, const vrl_request *request, demand asked,
                              vrl_lease_id *out_id)
{
    if (out_id)
        *out_id = 0;
    if (!ledger || !request || !out_id)
        return FAIL(VRL_E_INVALID,
                    "a reservation needs a ledger, a request and a place for its id");
    vrl_status status = sized_read(request, &asked.request, sizeof asked.request, "vrl_request");
    asked.budget_bytes[0] = asked.request.budget_bytes;
    asked.need = 1;
    return status == VRL_OK ? ledger_reserve(ledger, &asked, out_id) : status;
}

vrl_status vrl_ledger_try_reserve(vrl_ledger *ledger, const vrl_request *request,
                                  vrl_lease_id *out_id)
{
    return reserve_one(ledger, request, (demand){.waits = false}, out_id);
}

vrl_status vrl_ledger_reserve(vrl_ledger *ledger, const vrl_request *request, uint64_t timeout_ns,
                              vrl_lease_id *out_id)
{
    return reserve_one(ledger, request, (demand){.waits = true, .timeout_ns = timeout_ns}, out_id);
}
