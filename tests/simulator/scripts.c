/* Random machines, and random jobs for them. */
#include "simulator.h"

static bool one_in(history *self, uint64_t count)
{
    return random_below(self, count) == 0;
}

static uint64_t seconds(history *self, uint64_t low, uint64_t high)
{
    return low * SECOND + random_below(self, (high - low) * 10 + 1) * TICK_NS;
}

static void choose_size(history *self, job_script *out)
{
    static const gives_way ways[] = {GIVES_WAY_NEVER,        GIVES_WAY_NEVER,
                                     GIVES_WAY_BY_SHRINKING, GIVES_WAY_BY_SWAPPING,
                                     GIVES_WAY_BY_SWAPPING,  GIVES_WAY_WHEN_IDLE};
    out->gives_way = ways[random_below(self, COUNT_OF(ways))];
    out->min_bytes = out->max_bytes = 50 + random_below(self, self->quota_bytes * 3 / 4);
    if (out->gives_way == GIVES_WAY_BY_SHRINKING || one_in(self, 4)) {
        out->min_bytes = 20 + out->min_bytes / 6;
        out->max_bytes = out->min_bytes + 1 + random_below(self, CAPACITY);
        out->step_bytes = 1 + random_below(self, 40);
    } else if (self->quota_bytes == CAPACITY && one_in(self, 8)) {
        out->min_bytes = CAPACITY;
        out->max_bytes = NO_LIMIT;
    } else if (one_in(self, 10)) { /* a context or two decide whether it fits */
        out->min_bytes = out->max_bytes = self->quota_bytes - random_below(self, 3) * CONTEXT;
    }
}

static void choose_no_size(history *self, job_script *out)
{
    out->gives_way = GIVES_WAY_IN_TURNS;
    out->min_bytes = CONTEXT;
    out->max_bytes = TOTAL;
    out->size_bytes = one_in(self, 10) ? TOTAL - random_below(self, TOTAL - CAPACITY + 30)
                                       : 50 + random_below(self, self->quota_bytes * 3 / 4);
    out->growth_steps = (unsigned)random_below(self, 6);
}

static void choose_cards(history *self, job_script *out)
{
    bool has_one = out->gives_way == GIVES_WAY_BY_SHRINKING || one_in(self, 2);
    out->cards =
        has_one ? 1U << random_below(self, self->card_count) : (1U << self->card_count) - 1;
    out->need =
        has_one || !one_in(self, 3) ? 1 : 1 + (unsigned)random_below(self, self->card_count);
}

static void choose_fault(history *self, job_script *out)
{
    uint64_t when_ns = out->arrival_ns + seconds(self, 0, 40);
    out->death_ns = out->hang_ns = out->thaw_ns = NEVER;
    switch (out->ending == IS_STREAM ? 0 : random_below(self, 10)) {
    case 1:
        out->death_ns = when_ns;
        break;
    case 2:
        out->hang_ns = when_ns;
        out->thaw_ns = when_ns + seconds(self, 1, 60);
        break;
    case 3:
        out->stuck_until_ns = when_ns + seconds(self, 1, 200);
        out->sticks_when_out = out->stuck_until_ns && random_below(self, 2);
        break;
    default:
        break;
    }
}

/* Endless jobs have the lowest priority, since a higher one may starve the others by right. */
static void add_job(history *self, ending how)
{
    job_script *out = &self->jobs[self->job_count++].script;
    out->ending = how;
    if (self->has_no_sizes && one_in(self, 2))
        choose_no_size(self, out);
    else
        choose_size(self, out);
    out->is_batch = out->gives_way == GIVES_WAY_IN_TURNS && how != NEVER_ENDS &&
                    (self->seed + self->job_count) % 4 < self->seed % 5;
    choose_cards(self, out);
    out->priority = how == ENDS && one_in(self, 3) ? 1 + (int32_t)random_below(self, 2) : 0;
    out->uid = (int64_t)random_below(self, USERS);
    out->arrival_ns = self->now_ns + seconds(self, 0, 30);
    out->work_ns = how == NEVER_ENDS                ? NEVER
                   : how == ENDS && one_in(self, 8) ? seconds(self, 80, 200)
                                                    : seconds(self, 2, 20);
    out->burst_ns = one_in(self, 2) ? TICK_NS * 5 : seconds(self, 1, 8);
    out->pause_ns = seconds(self, 2, 20);
    if (out->gives_way == GIVES_WAY_IN_TURNS && !one_in(self, 3))
        out->burst_ns = 0;
    out->lateness = 1 + (unsigned)random_below(self, 5);
    choose_fault(self, out);
}

void history_begin(history *self)
{
    self->random = self->seed * UINT64_C(0x9E3779B97F4A7C15);
    self->now_ns = self->event_ns = self->progress_ns = HOUR;
    self->card_count = 1;
    self->quota_bytes = CAPACITY;
    self->ram_bytes = self->disk_bytes = VRL_MAX_BYTES;
}

static void choose_host(history *self)
{
    self->turn_ns = seconds(self, 10, 40);
    if (one_in(self, 3))
        self->ram_bytes = random_below(self, UINT64_C(2) * CAPACITY);
    if (one_in(self, 2))
        self->disk_bytes = random_below(self, CAPACITY);
}

void history_make_up(history *self)
{
    history_begin(self);
    if (self->has_no_sizes)
        choose_host(self);
    self->card_count = one_in(self, 2) ? 1 : 1 + (unsigned)random_below(self, MOST_CARDS);
    self->quota_bytes = one_in(self, 4) ? CAPACITY * 6 / 10 : CAPACITY;
    self->patience_ns = one_in(self, 6) ? 0 : seconds(self, 5, 30);
    for (unsigned i = 0; i < self->card_count; i++)
        self->outside[i] = (outside_use){i, one_in(self, 4) ? random_below(self, 400) : 0};
    self->kept = (keep_free){.bytes = one_in(self, 8) ? random_below(self, 500) : 0};
    for (uint64_t count = 2 + random_below(self, 7); count > 0; count--)
        add_job(self, ENDS);
    for (uint64_t count = one_in(self, 2) ? 0 : 1 + random_below(self, 4); count > 0; count--)
        add_job(self, one_in(self, 2) ? IS_STREAM : NEVER_ENDS);
}
