#include "jobs.h"

#include "account.h"
#include "auto/join.h"
#include "env_job.h"
#include "parking.h"
#include "refusal.h"
#include "tell.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/internal.h"

#include <stdlib.h>

/* PyTorch's first kernel launch alone takes 92 MiB on an H100. Some always stays, because other
 * growth, such as 70 MiB for its streams, may have spent the rest before that launch. */
#define HEADROOM_PPM 30000
#define MAX_HEADROOM_BYTES (256 * MIB)
#define LASTING_HEADROOM_BYTES (32 * MIB)

static job_chain chain;
static member members[MAX_JOB_DEPTH];
static bool has_told;
static bool has_given_up_waiting;
/* Why nothing at all can be granted, or empty. */
static char trouble[ERROR_MESSAGE_BYTES];

bool jobs_load(void)
{
    if (job_chain_parse(getenv(JOB_VARIABLE), &chain) != VRL_OK || env_job_load(&chain) != VRL_OK) {
        text_copy(trouble, sizeof trouble, vrl_error_message());
        job_chain_free(&chain);
        return true;
    }
    for (size_t i = 0; i < chain.count; i++)
        members[i] = member_make(&chain.items[i]);
    return chain.count > 0 || env_job_is_set();
}

vrl_status jobs_join(const char *text)
{
    job_chain joined;
    vrl_status status = job_chain_parse(text, &joined);
    job_chain_free(status == VRL_OK ? &chain : &joined);
    if (status != VRL_OK)
        return status;
    for (size_t i = 0; i < joined.count; i++)
        members[i] = member_make(&joined.items[i]);
    chain = joined;
    return VRL_OK;
}

void jobs_forget_parent(void)
{
    for (size_t i = 0; i < chain.count; i++)
        member_forget_parent(&members[i]);
    env_job_forget_parent();
    has_told = has_given_up_waiting = false;
}

member *jobs_parkable(void)
{
    for (size_t i = 0; i < chain.count; i++)
        if (lease_swaps(chain.items[i].record))
            return &members[i];
    return NULL;
}

bool jobs_have_no_size(void)
{
    const member *parkable = jobs_parkable();
    return parkable && lease_takes_turns(parkable->job->record);
}

/* A job's hold on one card. */
typedef struct job_card {
    member *member;
    unsigned card;
    env_job *env_job; /* NULL for a job of `run` */
} job_card;

typedef struct job_cards {
    job_card items[MAX_JOB_DEPTH + 1];
    size_t count;
    bool is_unknown; /* the environment's budget there could not be worked out */
} job_cards;

static job_cards jobs_on(const char *uuid)
{
    job_cards found = {.count = 0};
    for (size_t i = 0; i < chain.count; i++) {
        int card = member_card(&members[i], uuid);
        if (card >= 0)
            found.items[found.count++] = (job_card){&members[i], (unsigned)card, NULL};
    }
    env_job *own;
    found.is_unknown = env_job_find(uuid, &own) != VRL_OK;
    if (found.is_unknown)
        text_copy(trouble, sizeof trouble, vrl_error_message());
    else if (own)
        found.items[found.count++] = (job_card){env_job_member(own), 0, own};
    return found;
}

static const lease_card *card_of(job_card held)
{
    return &held.member->job->record->cards[held.card];
}

/* A job with no size keeps none: what it takes unasked lies in the margin, or would fail it alone.
 */
static uint64_t kept_of(uint64_t budget_bytes, headroom keep)
{
    if (jobs_have_no_size() && chain.count == 1)
        return 0;
    uint64_t kept = min_u64(share_of(budget_bytes, HEADROOM_PPM), MAX_HEADROOM_BYTES);
    kept -= min_u64(keep.spent_bytes, sub_or_zero(kept, LASTING_HEADROOM_BYTES));
    return keep.is_kept ? kept : 0;
}

/* How far the job can go on its promise alone. */
static uint64_t promise_of(job_card held, headroom keep)
{
    const lease_card *card = card_of(held);
    return card_has_limit(card) ? card->min_bytes - kept_of(card->min_bytes, keep) : NO_LIMIT;
}

typedef struct charge_wait {
    bool has_told;
    bool has_slept;
    uint64_t charge_bytes; /* this process's, after the latest sleep */
} charge_wait;

static bool report_wait(void *context, const vrl_wait_progress *progress)
{
    charge_wait *self = context;
    bool is_left_to_run = jobs_have_no_size() && parking_has_supervisor();
    self->has_told = self->has_told || (!is_left_to_run && tell_of_wait(progress));
    return true;
}

static void begin_sleep(void *context)
{
    (void)context;
    account_begin_wait();
}

static void end_sleep(void *context)
{
    charge_wait *self = context;
    self->charge_bytes = account_end_wait();
    self->has_slept = true;
}

/* A range that is divided has promised its inner lease all of that, so the smaller headroom is the
 * one to keep. */
static uint64_t range_kept_bytes(const job_cards *held, headroom keep)
{
    uint64_t bytes = NO_LIMIT;
    for (size_t i = 0; i < held->count; i++)
        bytes = min_u64(bytes, card_size_bytes(card_of(held->items[i])));
    return kept_of(bytes, keep);
}

static bool raise_to(const job_cards *all, job_card held, uint64_t bytes, headroom keep,
                     const wait_hooks *hooks)
{
    return member_charge(held.member, held.card, bytes, promise_of(held, keep)) ||
           (lease_is_range(held.member->job->record) &&
            member_grow(held.member, held.card, bytes - held.member->charged_bytes[held.card],
                        range_kept_bytes(all, keep), hooks));
}

/* A program that asks while it is parked must see what it would see awake. */
static uint64_t parked_bytes_of(job_card held, uint64_t use_bytes, bool *is_parked)
{
    lease_record *found = NULL;
    if (lease_swaps(held.member->job->record))
        (void)job_read_record(held.member->job, &found);
    uint64_t bytes = 0;
    if (found && found->state != LEASE_RESIDENT) {
        lease_card *card = &found->cards[held.card];
        card->counted_bytes = use_bytes;
        bytes = sub_or_zero(lease_whole_bytes(found, card), card_use_bytes(card));
        *is_parked = true;
    }
    free(found);
    return bytes;
}

/* A program that its launcher left in the background may come to the card after the lease has
 * ended. It waits its turn. One that holds memory, which others could be waiting for, waits only
 * while they give way. */
static vrl_status keep_up_member(member *self, const wait_hooks *hooks)
{
    if (!hooks)
        return member_keep_up(self);
    bool may_queue = !has_given_up_waiting && self->job->record->flags & LEASE_SUPERVISED;
    for (unsigned i = 0; i < self->job->record->count; i++)
        may_queue &= self->charged_bytes[i] == 0;
    if (!may_queue)
        return member_keep_up_or_wait(self, hooks);
    vrl_status status = member_keep_up_or_queue(self, hooks);
    has_given_up_waiting = status != VRL_OK;
    return status;
}

static bool keep_up(job_card held, const wait_hooks *hooks)
{
    *trouble = '\0';
    if (held.env_job && env_job_join(held.env_job, hooks) != VRL_OK) {
        text_append(trouble, sizeof trouble, "it has no lease for %s (%s)",
                    env_job_variable(held.env_job), vrl_error_message());
        return false;
    }
    bool is_promised = keep_up_member(held.member, hooks) == VRL_OK;
    if (!is_promised)
        text_append(trouble, sizeof trouble, "its lease has lapsed and cannot be taken again (%s)",
                    vrl_error_message());
    return is_promised;
}

void jobs_keep_up(const char *uuid)
{
    job_cards held = jobs_on(uuid);
    for (size_t i = 0; i < held.count; i++)
        keep_up(held.items[i], NULL);
}

void jobs_force(const char *uuid, uint64_t bytes)
{
    job_cards held = jobs_on(uuid);
    for (size_t i = 0; i < held.count; i++)
        member_charge(held.items[i].member, held.items[i].card, bytes, NO_LIMIT);
}

bool jobs_charge(const char *uuid, uint64_t old_bytes, uint64_t bytes, headroom keep)
{
    job_cards held = jobs_on(uuid);
    if (held.is_unknown)
        return false;
    uint64_t more_bytes = bytes - old_bytes;
    charge_wait wait = {0};
    const wait_hooks waiting = {report_wait, begin_sleep, end_sleep, &wait};
    const wait_hooks *hooks = account_may_wait() ? &waiting : NULL;
    for (size_t i = 0; i < held.count;) {
        wait.has_slept = false;
        bool is_granted =
            keep_up(held.items[i], hooks) &&
            (wait.has_slept || raise_to(&held, held.items[i], old_bytes + more_bytes, keep, hooks));
        /* Other threads have changed the charges meanwhile, so all jobs are gone through again. */
        old_bytes = wait.has_slept ? wait.charge_bytes : old_bytes;
        i = wait.has_slept ? 0 : i + 1;
        if (!is_granted) {
            jobs_force(uuid, old_bytes);
            return false;
        }
    }
    if (held.count > 0)
        refusal_note_grant(more_bytes);
    /* The environment may leave some cards alone; a job of `run` has only its own. */
    return held.count > 0 || (chain.count == 0 && env_job_is_set()) || auto_job_has_joined();
}

void jobs_note_peak(const char *uuid)
{
    job_cards held = jobs_on(uuid);
    for (size_t i = 0; i < held.count; i++)
        member_note_peak(held.items[i].member, held.items[i].card);
}

void jobs_show_pid(const char *uuid, uint32_t pid)
{
    job_cards held = jobs_on(uuid);
    for (size_t i = 0; i < held.count; i++)
        member_show_pid(held.items[i].member, pid);
}

bool jobs_view(const char *uuid, headroom keep, budget_view *out)
{
    job_cards held = jobs_on(uuid);
    *out = (budget_view){.total_bytes = UINT64_MAX, .free_bytes = UINT64_MAX};
    for (size_t i = 0; i < held.count; i++) {
        job_card each = held.items[i];
        const lease_card *card = card_of(each);
        uint64_t limit = promise_of(each, keep);
        if (limit == NO_LIMIT)
            continue;
        if (each.env_job)
            env_job_look(each.env_job);
        uint64_t used =
            member_others_bytes(each.member, each.card) + each.member->charged_bytes[each.card];
        used += parked_bytes_of(each, used, &out->is_parked);
        range_reach reach = lease_is_range(each.member->job->record)
                                ? member_reach(each.member, each.card)
                                : (range_reach){.bytes = card->max_bytes};
        limit = max_u64(limit, sub_or_zero(reach.bytes, kept_of(card->max_bytes, keep)));
        if (card->max_bytes < out->total_bytes)
            out->is_whole_card = lease_takes_turns(each.member->job->record) && !card->parent_id;
        out->total_bytes = min_u64(out->total_bytes, card->max_bytes);
        out->giving_way_bytes = max_u64(out->giving_way_bytes, reach.giving_way_bytes);
        out->is_exceeded |= used > limit;
        if (sub_or_zero(limit, used) <= out->free_bytes) {
            out->free_bytes = sub_or_zero(limit, used);
            out->used_bytes = used;
            out->budget_bytes = max_u64(card->min_bytes, reach.bytes);
            out->is_crowded = reach.bytes < card->max_bytes;
            out->job = each.member->job;
            out->key = card->key;
            out->origin = each.env_job ? env_job_variable(each.env_job) : "--vram";
        }
    }
    return out->job != NULL;
}

static void describe_limit(const budget_view *view, uint64_t asked_bytes, char *text,
                           size_t text_bytes)
{
    const lease_card *card = lease_find_card(view->job->record, view->key);
    uint64_t bytes = add_or_max(view->used_bytes, asked_bytes);
    if (!lease_takes_turns(view->job->record))
        text_append(text, text_bytes, "%s %s (see %s)",
                    view->is_crowded ? "others leave its range only" : "its budget is",
                    SIZE_TEXT(view->budget_bytes), view->origin);
    else if (card_has_quota(card) && bytes > card->quota_bytes)
        text_append(text, text_bytes, "the user_quota setting allows each user %s",
                    SIZE_TEXT(card->quota_bytes));
    else if (bytes > card->total_bytes)
        text_append(text, text_bytes, "the %s has only %s",
                    card->parent_id ? "enclosing job" : "card", SIZE_TEXT(card->total_bytes));
    else
        text_append(text, text_bytes,
                    "that will never fit beside what cannot leave the card (see vramlet status)");
}

void jobs_note_refusal(const char *uuid, uint64_t asked_bytes)
{
    char text[ERROR_MESSAGE_BYTES] = "";
    budget_view view;
    if (!*trouble && jobs_view(uuid, (headroom){0}, &view)) {
        text_append(text, sizeof text, "out of memory: \"%.60s\" asked for %s with %s in use, and ",
                    view.job->record->task, SIZE_TEXT(asked_bytes), SIZE_TEXT(view.used_bytes));
        describe_limit(&view, asked_bytes, text, sizeof text);
        refusal_note(chain.count ? &members[chain.count - 1] : NULL, asked_bytes, text);
        return;
    }
    if (*trouble)
        text_append(text, sizeof text, "the job gets no more memory, because %s", trouble);
    else
        text_append(text, sizeof text,
                    "the job has no budget on %s; choose cards with --gpu and --gpus, and leave "
                    "CUDA_VISIBLE_DEVICES as it is",
                    uuid);
    if (!has_told)
        tell_user(text);
    has_told = true;
}
