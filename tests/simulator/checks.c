/* What must hold in every history. */
#include "simulator.h"

#include <stdio.h>

/* A job may swap for a waiter, and again if a holder that it was counted with proves overdue. */
#define MOST_SWAPS_PER_EVENT 2
/* Long enough for a few holders in turn to be found overdue, and for the moves that follow. */
#define SETTLING_NS (45 * SECOND)

void note_change(history *self, const job *who, const char *what)
{
    self->change_ns = self->now_ns;
    if (self->is_traced && what)
        printf("%8.1f s: job %td %s\n", (double)(self->now_ns - HOUR) / (double)SECOND,
               who - self->jobs, what);
}

void note_event(history *self, const job *who, const char *what)
{
    self->event_ns = self->now_ns;
    for (unsigned i = 0; i < self->job_count; i++)
        self->jobs[i].swaps = 0;
    note_change(self, who, what);
}

void note_move(history *self, const job *who, const char *what)
{
    if (self->now_ns - self->event_ns > SETTLING_NS)
        self->violation = "a steady state has a move";
    note_change(self, who, what);
}

void note_swap(history *self, job *who)
{
    self->swaps++;
    note_move(self, who, "swaps out");
    if (++who->swaps > MOST_SWAPS_PER_EVENT)
        self->violation = "a job swaps again and again for one event";
}

static uint64_t left_bytes(const history *self, uint32_t key)
{
    uint64_t kept_bytes = key == self->kept.key ? self->kept.bytes : 0;
    return TOTAL - max_u64(self->outside[key].bytes, kept_bytes);
}

static uint64_t room_bytes(const history *self, uint32_t key)
{
    return min_u64(CAPACITY, left_bytes(self, key));
}

/* A quota of the whole capacity is none. */
static bool is_within_quota(const history *self, uint64_t bytes)
{
    return self->quota_bytes == CAPACITY || bytes <= self->quota_bytes;
}

/* From the jobs' own state, with none of the policy's arithmetic. */
void check_room(history *self)
{
    uint64_t bytes[MOST_CARDS][USERS] = {{0}};
    uint64_t context_bytes[MOST_CARDS] = {0}; /* of jobs that are swapped out */
    bool has_woken[MOST_CARDS] = {false};
    unsigned resident[MOST_CARDS] = {0};
    unsigned beyond_context[MOST_CARDS] = {0};
    bool has_no_size[MOST_CARDS] = {false};
    uint64_t contexts = 0;
    unsigned unlimited[MOST_CARDS] = {0};
    for (const job *each = self->jobs; each < self->jobs + self->job_count; each++) {
        for (unsigned i = 0; each->lease && i < each->lease->count; i++) {
            const lease_card *card = &each->lease->cards[i];
            uint64_t promised =
                each->phase == SWAPPED_OUT || each->phase == MOVING_OUT ? 0 : card->charge_bytes;
            bytes[card->key][each->script.uid] += max_u64(promised, each->allocated_bytes[i]);
            bool is_bare =
                job_takes_turns(each) && max_u64(promised, each->allocated_bytes[i]) <= CONTEXT;
            contexts += each->allocated_bytes[i] > 0;
            beyond_context[card->key] +=
                !is_bare && (promised || each->allocated_bytes[i] > CONTEXT);
            has_no_size[card->key] |= job_takes_turns(each) && !is_bare;
            promised = is_bare ? 0 : promised;
            context_bytes[card->key] += promised ? 0 : min_u64(each->allocated_bytes[i], CONTEXT);
            has_woken[card->key] |= job_takes_turns(each);
            has_woken[card->key] |=
                (promised || each->allocated_bytes[i] > CONTEXT) && each->has_woken;
            resident[card->key] += promised > 0;
            unlimited[card->key] += promised > 0 && card->max_bytes == NO_LIMIT;
        }
    }
    self->most_contexts = max_u64(self->most_contexts, contexts);
    for (uint32_t key = 0; key < self->card_count; key++) {
        uint64_t all_bytes = bytes[key][0] + bytes[key][1];
        bool is_alone = has_no_size[key] && beyond_context[key] == 1;
        if (!is_alone &&
            all_bytes - (has_woken[key] ? context_bytes[key] : 0) > room_bytes(self, key))
            self->violation = "the charges pass the room";
        if (all_bytes > left_bytes(self, key))
            self->violation = "the charges and the contexts pass the card";
        if (unlimited[key] && resident[key] > 1)
            self->violation = "a job with no limit shares its card";
        if (!is_within_quota(self, max_u64(bytes[key][0], bytes[key][1])))
            self->violation = "a user's charges pass the quota";
    }
}

/* The most that an endless job may keep from `waiter` for ever. */
static uint64_t lasting_bytes(const history *self, const job_script *endless,
                              const job_script *waiter)
{
    /* Where turns have stopped, one that never rests never gives way to a later one. Nor does one
     * that has no room for another context. */
    if (endless->size_bytes && (self->ram_bytes < VRL_MAX_BYTES ||
                                endless->size_bytes + (uint64_t)self->job_count * CONTEXT > TOTAL))
        return TOTAL;
    if (self->ram_bytes + self->disk_bytes < VRL_MAX_BYTES &&
        endless->gives_way >= GIVES_WAY_BY_SWAPPING)
        return endless->size_bytes ? endless->size_bytes : min_u64(endless->max_bytes, CAPACITY);
    if (endless->gives_way >= GIVES_WAY_WHEN_IDLE ||
        (endless->gives_way == GIVES_WAY_BY_SWAPPING && endless->priority < waiter->priority))
        return CONTEXT;
    if (endless->gives_way == GIVES_WAY_BY_SHRINKING)
        return endless->min_bytes; /* nobody waits for a floor to end */
    if (endless->ending == IS_STREAM)
        return endless->gives_way == GIVES_WAY_BY_SWAPPING ? CONTEXT : 0;
    return min_u64(endless->max_bytes, CAPACITY);
}

static bool fits_card(const history *self, const job *who, uint32_t key)
{
    const lease_record *growth = who->deferred ? who->deferred : who->request;
    uint64_t own_bytes = max_u64(max_u64(who->script.min_bytes, who->resident_bytes),
                                 job_takes_turns(who) && growth ? growth->cards[0].want_bytes : 0);
    uint64_t bytes = own_bytes;
    uint64_t users_bytes = bytes;
    uint64_t context_bytes = 0; /* for a wake they need not fit in the capacity */
    for (const job *each = self->jobs; each < self->jobs + self->job_count; each++) {
        if (each == who || each->phase == ENDED || !(each->script.cards >> key & 1))
            continue;
        uint64_t lasting = each->script.ending != ENDS
                               ? lasting_bytes(self, &each->script, &who->script)
                           : each->phase == SWAPPED_OUT ? CONTEXT
                                                        : 0;
        if (who->script.max_bytes == NO_LIMIT && lasting == CONTEXT)
            continue;
        bytes += lasting;
        context_bytes +=
            (who->phase == SWAPPED_OUT || job_takes_turns(who)) && lasting == CONTEXT ? CONTEXT : 0;
        users_bytes += each->script.uid == who->script.uid ? lasting : 0;
    }
    bool is_alone = job_takes_turns(who) && bytes - context_bytes == own_bytes;
    return (is_alone || bytes - context_bytes <= CAPACITY) && bytes <= left_bytes(self, key) &&
           is_within_quota(self, users_bytes);
}

static bool can_fit(const history *self, const job *who)
{
    unsigned count = 0;
    for (uint32_t key = 0; key < self->card_count; key++) {
        bool is_its = who->lease && who->phase != QUEUED ? lease_find_card(who->lease, key) != NULL
                                                         : who->script.cards >> key & 1;
        count += is_its && fits_card(self, who, key);
    }
    return count >= who->script.need;
}

/* It errs towards the plan: any context may stay, and so may whoever has found the host full. */
void check_refusal(history *self, const job *who)
{
    self->refusals++;
    bool would_fit = true;
    uint64_t want_bytes = who->request->cards[0].want_bytes;
    for (const lease_card *card = who->lease->cards; card < who->lease->cards + who->lease->count;
         card++) {
        uint64_t promised_bytes = 0;
        uint64_t context_bytes = 0;
        for (const job *each = self->jobs; each < self->jobs + self->job_count; each++) {
            const lease_card *its =
                each != who && each->lease ? lease_find_card(each->lease, card->key) : NULL;
            const job_script *script = &each->script;
            if (!its)
                continue;
            if (script->gives_way == GIVES_WAY_BY_SHRINKING)
                promised_bytes += script->min_bytes;
            else if ((script->ending == NEVER_ENDS && script->gives_way < GIVES_WAY_WHEN_IDLE) ||
                     each->lease->hindrance == VRL_HINDRANCE_HOST_RAM)
                promised_bytes += lease_claimed_bytes(each->lease, its, self->now_ns);
            else if (lease_swaps(each->lease))
                context_bytes += CONTEXT;
        }
        uint64_t bytes = want_bytes + promised_bytes;
        would_fit &=
            (!promised_bytes || bytes <= CAPACITY) &&
            is_within_quota(self, bytes + context_bytes) &&
            bytes + context_bytes + min_u64(self->outside[card->key].bytes, TOTAL - CAPACITY) <=
                TOTAL;
    }
    if (would_fit)
        self->violation = "a job with no size is refused memory that it could have had";
}

bool has_work_left(const history *self)
{
    for (const job *each = self->jobs; each < self->jobs + self->job_count; each++) {
        bool is_waiting = each->phase == QUEUED || each->phase == SWAPPED_OUT ||
                          (job_takes_turns(each) && each->request);
        if (each->script.ending == ENDS && each->phase != ENDED &&
            (!is_waiting || can_fit(self, each)))
            return true;
    }
    return false;
}
