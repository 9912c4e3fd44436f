#include "ledger/lease/refusal.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_NAMED_HOLDERS 3

static _Thread_local vrl_shortfall latest_shortfall;

static const char *kind_of(const lease_record *who, uint64_t bytes, uint64_t now_ns)
{
    if (who->state != LEASE_RESIDENT)
        return ", parked";
    if (who->hindrance)
        return ", which could not park";
    if (!lease_shrinks(who))
        return who->flags & LEASE_SERVICE ? ", a service" : "";
    if (bytes <= who->cards[0].min_bytes)
        return ", elastic, at its floor";
    return lease_is_overdue(who, now_ns)
               ? ", elastic, but not answering"
               : ", elastic: it shrinks for a job that waits and would fit";
}

static void name_lease(const lease_record *who, uint64_t bytes, uint64_t now_ns, bool names_users,
                       char *out)
{
    char user[USER_NAME_BYTES] = "";
    if (names_users)
        user_name(who->uid, user);
    text_append(out, EXPLANATION_BYTES, "%.40s (%s%s%s%s, id %" PRIu64 ")",
                who->is_damaged ? "a damaged record" : who->task, user, *user ? ", " : "",
                SIZE_TEXT(bytes), kind_of(who, bytes, now_ns), who->rank.id);
}

static void name_largest_holders(const ledger_reading *view, const lease_record *request,
                                 uint32_t key, bool names_users, char *out)
{
    struct {
        const lease_record *who;
        uint64_t bytes;
    } largest[MAX_NAMED_HOLDERS + 1] = {0};
    size_t count = 0;
    for (size_t i = 0; i < view->scan.holders.count; i++) {
        const lease_record *holder = view->scan.holders.items[i];
        const lease_card *card = lease_find_card(holder, key);
        uint64_t bytes = card ? lease_claimed_bytes(holder, card, view->scan.now_ns) : 0;
        if (bytes == 0 || holder->rank.id == request->rank.id)
            continue;
        size_t at = min_u64(count++, MAX_NAMED_HOLDERS);
        for (; at > 0 && largest[at - 1].bytes < bytes; at--)
            largest[at] = largest[at - 1];
        largest[at].who = holder;
        largest[at].bytes = bytes;
    }
    for (size_t i = 0; i < min_u64(count, MAX_NAMED_HOLDERS); i++) {
        text_append(out, EXPLANATION_BYTES, i ? ", " : "; held by ");
        name_lease(largest[i].who, largest[i].bytes, view->scan.now_ns, names_users, out);
    }
    if (count > MAX_NAMED_HOLDERS)
        text_append(out, EXPLANATION_BYTES, " and %zu more", count - MAX_NAMED_HOLDERS);
}

static void explain_capacity(const lease_card *card, char *out)
{
    if (card->parent_id)
        text_append(out, EXPLANATION_BYTES, "the enclosing job's budget is only %s",
                    SIZE_TEXT(card->capacity_bytes));
    else
        text_append(out, EXPLANATION_BYTES,
                    "the capacity is only %s, which is %s times the reserve_factor setting",
                    SIZE_TEXT(card->capacity_bytes), SIZE_TEXT(card->total_bytes));
}

/* A refusal inside a user's program must be quick, so it gives the number. That of `run` need not.
 */
static void explain_keep_free(const lease_record *request, keep_free kept, bool names_users,
                              char *out)
{
    char user[USER_NAME_BYTES];
    if (names_users ||
        (request->flags & LEASE_SUPERVISED && request->owner_pid == (uint64_t)getpid()))
        user_name(kept.uid, user);
    else
        snprintf(user, sizeof user, "user %" PRId64, kept.uid);
    text_append(out, EXPLANATION_BYTES, ", and %s is kept free by %s (see vramlet keep-free)",
                SIZE_TEXT(kept.bytes), user);
}

/* A waiter, or a job with no size. */
static void name_earlier(const ledger_reading *view, const lease_card *card,
                         const lease_record *who, bool names_users, char *out)
{
    const lease_card *its = lease_find_card(who, card->key);
    uint64_t bytes = its && lease_takes_turns(who)
                         ? max_u64(its->want_bytes, lease_resident_bytes(who, its))
                         : lease_name_of(who, true).bytes;
    name_lease(who, bytes, view->scan.now_ns, names_users, out);
}

static void explain_obstacle(const ledger_reading *view, const lease_record *request,
                             const decision *result, bool names_users, char *out)
{
    const lease_card *card = &request->cards[result->card];
    const vrl_shortfall *figures = &result->figures;
    if (figures->obstacle == VRL_OBSTACLE_CAPACITY) {
        explain_capacity(card, out);
    } else if (figures->obstacle == VRL_OBSTACLE_QUOTA || result->figures.can_never_fit) {
        text_append(out, EXPLANATION_BYTES, "the user_quota setting allows each user %s in all",
                    SIZE_TEXT(card->quota_bytes));
    } else if (figures->obstacle == VRL_OBSTACLE_DRIVER) {
        text_append(out, EXPLANATION_BYTES, "that card does not answer");
    } else if (figures->obstacle == VRL_OBSTACLE_LOAD) {
        text_append(out, EXPLANATION_BYTES,
                    "no job begins there while so many are paused or still growing");
    } else if (figures->obstacle == VRL_OBSTACLE_TURN) {
        name_earlier(view, card, result->kept_for, names_users, out);
        text_append(out, EXPLANATION_BYTES, " has the turn");
    } else if (figures->obstacle == VRL_OBSTACLE_HOST_RAM) {
        text_append(out, EXPLANATION_BYTES, "host RAM is too small for turns, so it waits for ");
        name_earlier(view, card, result->kept_for, names_users, out);
    } else if (figures->obstacle == VRL_OBSTACLE_QUEUE && result->kept_for) {
        text_append(out, EXPLANATION_BYTES, "the room is kept for the earlier %s ",
                    lease_takes_turns(result->kept_for) ? "job" : "waiter");
        name_earlier(view, card, result->kept_for, names_users, out);
    } else {
        text_append(out, EXPLANATION_BYTES, "%s of the capacity of %s is reserved",
                    SIZE_TEXT(figures->reserved_bytes), SIZE_TEXT(figures->capacity_bytes));
        keep_free kept = reading_keep_free(view, card->key);
        if (card_room_bytes(card, keep_set_aside_bytes(kept, figures->outside_bytes)) <
            card_room_bytes(card, figures->outside_bytes))
            explain_keep_free(request, kept, names_users, out);
        else if (card_room_bytes(card, figures->outside_bytes) < card->capacity_bytes)
            text_append(out, EXPLANATION_BYTES, ", and %s is in use outside the ledger",
                        SIZE_TEXT(figures->outside_bytes));
        else if (figures->available_bytes + figures->reserved_bytes < card->capacity_bytes)
            text_append(out, EXPLANATION_BYTES,
                        ", and others leave the enclosing job's range only %s",
                        SIZE_TEXT(figures->available_bytes + figures->reserved_bytes));
        text_append(out, EXPLANATION_BYTES, " (%s short)",
                    SIZE_TEXT(sub_or_zero(figures->budget_bytes, figures->available_bytes)));
    }
}

void explain(const ledger_reading *view, const lease_record *request, const decision *result,
             bool names_users, char out[EXPLANATION_BYTES])
{
    const lease_card *card = &request->cards[result->card];
    char raw[EXPLANATION_BYTES] = "";
    text_append(raw, sizeof raw, "%s was asked of %.13s, but ",
                SIZE_TEXT(result->figures.budget_bytes), card->uuid);
    explain_obstacle(view, request, result, names_users, raw);
    vrl_obstacle obstacle = result->figures.obstacle;
    if (!result->figures.can_never_fit && obstacle != VRL_OBSTACLE_TURN &&
        obstacle != VRL_OBSTACLE_HOST_RAM)
        name_largest_holders(view, request, card->key, names_users, raw);
    text_for_terminal(raw, out, EXPLANATION_BYTES);
}

vrl_status explain_holder(ledger_reading *view, const lease_rank *holder, decision *out_answer,
                          char out[EXPLANATION_BYTES])
{
    *out_answer = (decision){0};
    *out = '\0';
    const lease_plan *planned;
    vrl_status status = reading_whole_plan(view, &planned);
    for (size_t i = 0; status == VRL_OK && i < view->scan.holders.count; i++) {
        const plan_entry *request = planned->holders[i].awaited_request;
        if (request && rank_is_same(&planned->holders[i].record->rank, holder)) {
            *out_answer = request->answer;
            explain(view, request->record, out_answer, true, out);
        }
    }
    return status;
}

static vrl_status fail_with_figures(vrl_status status, const char *heading,
                                    const ledger_reading *view, const lease_record *request,
                                    const decision *result)
{
    char reason[EXPLANATION_BYTES];
    explain(view, request, result, false, reason);
    error_set("%s: %s", heading, reason);
    latest_shortfall = result->figures;
    error_attach(&latest_shortfall);
    return status;
}

vrl_status explain_refusal(const ledger_reading *view, const lease_record *request,
                           const decision *result)
{
    if (result->figures.obstacle == VRL_OBSTACLE_DRIVER && !result->figures.can_never_fit)
        return FAIL(VRL_E_DRIVER, "%s does not answer", request->cards[result->card].uuid);
    vrl_status status = VRL_E_NO_ROOM;
    if (result->figures.obstacle == VRL_OBSTACLE_QUOTA)
        status = VRL_E_QUOTA;
    else if (result->figures.obstacle == VRL_OBSTACLE_QUEUE)
        status = VRL_E_QUEUED;
    return fail_with_figures(status, vrl_status_name(status), view, request, result);
}

vrl_status explain_timeout(const ledger_reading *view, const lease_record *request,
                           const decision *result)
{
    return fail_with_figures(VRL_E_TIMEOUT, "no room came in time", view, request, result);
}

const vrl_shortfall *vrl_error_shortfall(void)
{
    return error_detail();
}
