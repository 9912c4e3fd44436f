#include "ledger/explain.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>

#define MAX_NAMED_HOLDERS 3

static _Thread_local vrl_shortfall latest_shortfall;

void user_name(int64_t uid, char out[USER_NAME_BYTES])
{
    struct passwd entry;
    struct passwd *found = NULL;
    char storage[4096];
    if (uid < 0)
        text_copy(out, USER_NAME_BYTES, "?");
    else if (getpwuid_r((uid_t)uid, &entry, storage, sizeof storage, &found) == 0 && found)
        text_copy(out, USER_NAME_BYTES, found->pw_name);
    else
        snprintf(out, USER_NAME_BYTES, "%" PRId64, uid);
}

static const char *kind_of(const claim *who, uint64_t bytes, uint64_t now_ns)
{
    if (who->flags & CLAIM_PARKED)
        return ", parked";
    if (who->flags & CLAIM_PARKABLE && who->hindrance)
        return ", which could not park";
    if (!(who->flags & CLAIM_ELASTIC))
        return who->flags & CLAIM_SERVICE ? ", a service" : "";
    if (bytes <= who->floor_bytes)
        return ", elastic, at its floor";
    return claim_yields(who, now_ns) ? ", elastic: it shrinks for a claim that waits and would fit"
                                     : ", elastic, but not answering";
}

static void name_claim(const claim *who, uint64_t bytes, uint64_t now_ns, bool names_users,
                       char *out)
{
    char user[USER_NAME_BYTES] = "";
    if (names_users)
        user_name(who->uid, user);
    text_append(out, EXPLANATION_BYTES, "%.40s (%s%s%s%s, id %" PRIu64 ")",
                who->is_damaged ? "a damaged record" : who->task, user, *user ? ", " : "",
                SIZE_TEXT(bytes), kind_of(who, bytes, now_ns), who->rank.id);
}

static void name_largest_holders(const survey *view, const claim *wish, uint32_t key,
                                 bool names_users, char *out)
{
    struct {
        const claim *who;
        uint64_t bytes;
    } largest[MAX_NAMED_HOLDERS + 1] = {0};
    size_t count = 0;
    for (size_t i = 0; i < view->scan.holders.count; i++) {
        const claim *holder = view->scan.holders.items[i];
        const claim_card *card = claim_find_card(holder, key);
        uint64_t bytes = card ? claim_charge_bytes(holder, card, view->scan.now_ns) : 0;
        if (bytes == 0 || holder->rank.id == wish->rank.id)
            continue;
        size_t at = min_u64(count++, MAX_NAMED_HOLDERS);
        for (; at > 0 && largest[at - 1].bytes < bytes; at--)
            largest[at] = largest[at - 1];
        largest[at].who = holder;
        largest[at].bytes = bytes;
    }
    for (size_t i = 0; i < min_u64(count, MAX_NAMED_HOLDERS); i++) {
        text_append(out, EXPLANATION_BYTES, i ? ", " : "; held by ");
        name_claim(largest[i].who, largest[i].bytes, view->scan.now_ns, names_users, out);
    }
    if (count > MAX_NAMED_HOLDERS)
        text_append(out, EXPLANATION_BYTES, " and %zu more", count - MAX_NAMED_HOLDERS);
}

static void explain_capacity(const claim_card *card, char *out)
{
    if (card->parent_id)
        text_append(out, EXPLANATION_BYTES, "the enclosing job's budget is only %s",
                    SIZE_TEXT(card->capacity_bytes));
    else
        text_append(out, EXPLANATION_BYTES,
                    "the capacity is only %s, which is %s times the reserve_factor setting",
                    SIZE_TEXT(card->capacity_bytes), SIZE_TEXT(card->total_bytes));
}

static void explain_obstacle(const survey *view, const claim_card *card, const verdict *result,
                             bool names_users, char *out)
{
    const vrl_shortfall *figures = &result->figures;
    if (figures->obstacle == VRL_OBSTACLE_CAPACITY) {
        explain_capacity(card, out);
    } else if (figures->obstacle == VRL_OBSTACLE_QUOTA || result->figures.can_never_fit) {
        text_append(out, EXPLANATION_BYTES, "the user_quota setting allows each user %s in all",
                    SIZE_TEXT(card->quota_bytes));
    } else if (figures->obstacle == VRL_OBSTACLE_QUEUE && result->kept_for) {
        text_append(out, EXPLANATION_BYTES, "the room is kept for the earlier waiter ");
        name_claim(result->kept_for, claim_find_card(result->kept_for, card->key)->budget_bytes,
                   view->scan.now_ns, names_users, out);
    } else {
        text_append(out, EXPLANATION_BYTES, "%s of the capacity of %s is reserved",
                    SIZE_TEXT(figures->reserved_bytes), SIZE_TEXT(figures->capacity_bytes));
        keep_free kept = survey_keep_free(view, card->key);
        if (card_room_bytes(card, keep_set_aside_bytes(kept)) <
            card_room_bytes(card, figures->outside_bytes))
            text_append(out, EXPLANATION_BYTES, ", and %s is kept free (see vramlet keep-free)",
                        SIZE_TEXT(kept.bytes));
        else if (card_room_bytes(card, figures->outside_bytes) < card->capacity_bytes)
            text_append(out, EXPLANATION_BYTES, ", and %s is in use outside the ledger",
                        SIZE_TEXT(figures->outside_bytes));
        text_append(out, EXPLANATION_BYTES, " (%s short)",
                    SIZE_TEXT(sub_or_zero(figures->budget_bytes, figures->available_bytes)));
    }
}

void explain(const survey *view, const claim *wish, const verdict *result, bool names_users,
             char out[EXPLANATION_BYTES])
{
    const claim_card *card = &wish->cards[result->card];
    char raw[EXPLANATION_BYTES] = "";
    text_append(raw, sizeof raw, "%s was asked of %.13s, but ",
                SIZE_TEXT(result->figures.budget_bytes), card->uuid);
    explain_obstacle(view, card, result, names_users, raw);
    if (!result->figures.can_never_fit)
        name_largest_holders(view, wish, card->key, names_users, raw);
    text_for_terminal(raw, out, EXPLANATION_BYTES);
}

static vrl_status fail_with_figures(vrl_status status, const char *heading, const survey *view,
                                    const claim *wish, const verdict *result)
{
    char reason[EXPLANATION_BYTES];
    explain(view, wish, result, false, reason);
    error_set("%s: %s", heading, reason);
    latest_shortfall = result->figures;
    error_attach(&latest_shortfall);
    return status;
}

vrl_status explain_refusal(const survey *view, const claim *wish, const verdict *result)
{
    vrl_status status = VRL_E_NO_ROOM;
    if (result->figures.obstacle == VRL_OBSTACLE_QUOTA)
        status = VRL_E_QUOTA;
    else if (result->figures.obstacle == VRL_OBSTACLE_QUEUE)
        status = VRL_E_QUEUED;
    return fail_with_figures(status, vrl_status_name(status), view, wish, result);
}

vrl_status explain_timeout(const survey *view, const claim *wish, const verdict *result)
{
    return fail_with_figures(VRL_E_TIMEOUT, "no room came in time", view, wish, result);
}

const vrl_shortfall *vrl_error_shortfall(void)
{
    return error_detail();
}
