#include "jobs.h"

#include "allotted.h"
#include "tell.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <stdlib.h>

/* PyTorch's first kernel launch alone takes 92 MiB on an H100. Some always stays, because other
 * growth, such as 70 MiB for its streams, may have spent the rest before that launch. */
#define HEADROOM_PPM 30000
#define MAX_HEADROOM_BYTES (256 * MIB)
#define LASTING_HEADROOM_BYTES (32 * MIB)

static job_chain chain;
static member members[MAX_JOB_DEPTH];
static bool has_told;
/* Why nothing at all can be granted, or empty. */
static char trouble[ERROR_MESSAGE_BYTES];

bool jobs_load(void)
{
    if (job_chain_parse(getenv(JOB_VARIABLE), &chain) != VRL_OK ||
        allotted_load(&chain) != VRL_OK) {
        text_copy(trouble, sizeof trouble, vrl_error_message());
        job_chain_free(&chain);
        return true;
    }
    for (size_t i = 0; i < chain.count; i++)
        members[i] = member_make(&chain.items[i]);
    return chain.count > 0 || allotted_is_set();
}

void jobs_forget_parent(void)
{
    for (size_t i = 0; i < chain.count; i++)
        member_forget_parent(&members[i]);
    allotted_forget_parent();
    has_told = false;
}

member *jobs_parkable(void)
{
    for (size_t i = 0; i < chain.count; i++)
        if (chain.items[i].claim->flags & CLAIM_PARKABLE)
            return &members[i];
    return NULL;
}

/* A job's hold on one card. */
typedef struct stake {
    member *member;
    unsigned card;
    allotted *allotted; /* NULL for a job of `run` */
} stake;

typedef struct stakes {
    stake items[MAX_JOB_DEPTH + 1];
    size_t count;
    bool is_unknown; /* the environment's budget there could not be worked out */
} stakes;

static stakes stakes_in(const char *uuid)
{
    stakes found = {.count = 0};
    for (size_t i = 0; i < chain.count; i++) {
        int card = member_card(&members[i], uuid);
        if (card >= 0)
            found.items[found.count++] = (stake){&members[i], (unsigned)card, NULL};
    }
    allotted *own;
    found.is_unknown = allotted_find(uuid, &own) != VRL_OK;
    if (found.is_unknown)
        text_copy(trouble, sizeof trouble, vrl_error_message());
    else if (own)
        found.items[found.count++] = (stake){allotted_member(own), 0, own};
    return found;
}

static uint64_t budget_of(stake held)
{
    return held.member->job->claim->cards[held.card].budget_bytes;
}

/* 0 unless the job has a range. */
static uint64_t ceiling_of(stake held)
{
    return held.member->job->claim->ceiling_bytes;
}

static uint64_t kept_of(uint64_t budget_bytes, headroom keep)
{
    uint64_t kept = min_u64(share_of(budget_bytes, HEADROOM_PPM), MAX_HEADROOM_BYTES);
    kept -= min_u64(keep.spent_bytes, sub_or_zero(kept, LASTING_HEADROOM_BYTES));
    return keep.is_kept ? kept : 0;
}

static uint64_t limit_of(stake held, headroom keep)
{
    if (held.member->job->claim->flags & CLAIM_UNCAPPED)
        return UINT64_MAX;
    return budget_of(held) - kept_of(budget_of(held), keep);
}

static bool charge(stake held, uint64_t bytes, headroom keep)
{
    return member_charge(held.member, held.card, bytes, limit_of(held, keep)) ||
           (ceiling_of(held) &&
            member_borrow(held.member, held.card, bytes, kept_of(ceiling_of(held), keep)));
}

/* A program that asks while it is parked must see what it would see awake. */
static uint64_t parked_bytes_of(stake held)
{
    claim *found = NULL;
    if (held.member->job->claim->flags & CLAIM_PARKABLE)
        (void)job_read_claim(held.member->job, &found);
    uint64_t bytes =
        found && found->flags & CLAIM_PARKED ? found->cards[held.card].parked_bytes : 0;
    free(found);
    return bytes;
}

static bool keep_up(stake held)
{
    *trouble = '\0';
    if (held.allotted && allotted_join(held.allotted) != VRL_OK) {
        text_append(trouble, sizeof trouble, "it has no lease for %s (%s)",
                    allotted_variable(held.allotted), vrl_error_message());
        return false;
    }
    bool is_promised = member_keep_up(held.member) == VRL_OK;
    if (!is_promised)
        text_append(trouble, sizeof trouble, "its lease has lapsed and cannot be taken again (%s)",
                    vrl_error_message());
    return is_promised;
}

void jobs_keep_up(const char *uuid)
{
    stakes held = stakes_in(uuid);
    for (size_t i = 0; i < held.count; i++)
        keep_up(held.items[i]);
}

void jobs_force(const char *uuid, uint64_t bytes)
{
    stakes held = stakes_in(uuid);
    for (size_t i = 0; i < held.count; i++)
        member_charge(held.items[i].member, held.items[i].card, bytes, UINT64_MAX);
}

bool jobs_charge(const char *uuid, uint64_t old_bytes, uint64_t bytes, headroom keep)
{
    stakes held = stakes_in(uuid);
    if (held.is_unknown)
        return false;
    for (size_t i = 0; i < held.count; i++) {
        stake each = held.items[i];
        if (!keep_up(each) || !charge(each, bytes, keep)) {
            jobs_force(uuid, old_bytes);
            return false;
        }
    }
    /* The environment may limit some cards and leave others alone; a job of `run` has only its own.
     */
    return held.count > 0 || (chain.count == 0 && allotted_is_set());
}

void jobs_note_peak(const char *uuid)
{
    stakes held = stakes_in(uuid);
    for (size_t i = 0; i < held.count; i++)
        member_note_peak(held.items[i].member, held.items[i].card);
}

bool jobs_view(const char *uuid, headroom keep, budget_view *out)
{
    stakes held = stakes_in(uuid);
    *out = (budget_view){.total_bytes = UINT64_MAX, .free_bytes = UINT64_MAX};
    for (size_t i = 0; i < held.count; i++) {
        stake each = held.items[i];
        uint64_t limit = limit_of(each, keep);
        if (limit == UINT64_MAX)
            continue;
        if (each.allotted)
            allotted_look(each.allotted);
        uint64_t used = member_others_bytes(each.member, each.card) +
                        each.member->charged_bytes[each.card] + parked_bytes_of(each);
        uint64_t reach = ceiling_of(each) ? member_reach_bytes(each.member, each.card) : 0;
        limit = max_u64(limit, sub_or_zero(reach, kept_of(ceiling_of(each), keep)));
        out->total_bytes = min_u64(out->total_bytes, max_u64(budget_of(each), ceiling_of(each)));
        out->is_exceeded |= used > limit;
        if (sub_or_zero(limit, used) <= out->free_bytes) {
            out->free_bytes = sub_or_zero(limit, used);
            out->used_bytes = used;
            out->budget_bytes = max_u64(budget_of(each), reach);
            out->is_crowded = reach < ceiling_of(each);
            out->task = each.member->job->claim->task;
            out->origin = each.allotted ? allotted_variable(each.allotted) : "--vram";
        }
    }
    return out->task != NULL;
}

void jobs_tell_refusal(const char *uuid, uint64_t asked_bytes)
{
    if (has_told)
        return;
    has_told = true;
    char raw[ERROR_MESSAGE_BYTES] = "out of memory: ";
    budget_view view;
    if (*trouble)
        text_append(raw, sizeof raw, "the job gets no more, because %s", trouble);
    else if (jobs_view(uuid, (headroom){0}, &view))
        text_append(raw, sizeof raw, "\"%.60s\" asked for %s with %s in use, and %s %s (see %s)",
                    view.task, SIZE_TEXT(asked_bytes), SIZE_TEXT(view.used_bytes),
                    view.is_crowded ? "others leave its range only" : "its budget is",
                    SIZE_TEXT(view.budget_bytes), view.origin);
    else
        text_append(raw, sizeof raw,
                    "the job has no budget on %s; choose cards with --gpu and --gpus, and leave "
                    "CUDA_VISIBLE_DEVICES as it is",
                    uuid);
    tell_user(raw);
}
