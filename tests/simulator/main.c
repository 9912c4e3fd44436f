/* simulator SEED COUNT [--trace] [--old-waking] [--no-size]
 * simulator --rules [--trace]
 *
 * Plays COUNT histories from SEED on, and fails if any has a violation. --trace prints the jobs and
 * all that they do. --old-waking takes out the rule against livelock. --no-size adds jobs with no
 * size, and hosts with little RAM or disk. --rules shows that each rule is needed. */
#include "simulator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The jobs that end have only so much work. So all of them end, unless none works for this long. */
#define STARVATION_NS (30 * MINUTE)
#define OUTSIDERS_STAY_NS (10 * MINUTE)
#define MOST_SHOWN 10

static void show_jobs(const history *self)
{
    printf("RAM %" PRId64 ", disk %" PRId64 ", turn %" PRIu64 " s, ", (int64_t)self->ram_bytes,
           (int64_t)self->disk_bytes, self->turn_ns / SECOND);
    printf("quota %" PRIu64 ", patience %" PRIu64 " ms, kept free %" PRIu64 ", outside",
           self->quota_bytes, self->patience_ns / MILLISECOND, self->kept.bytes);
    for (unsigned i = 0; i < self->card_count; i++)
        printf(" %" PRIu64, self->outside[i].bytes);
    for (const job *each = self->jobs; each < self->jobs + self->job_count; each++) {
        const job_script *script = &each->script;
        printf("\njob %td: %" PRIu64 "..%" PRId64
               ", gives way %d, priority %d, user %d, %u of cards %#x, ending %d, phase %d",
               each - self->jobs, script->min_bytes,
               (int64_t)(job_takes_turns(each) ? script->size_bytes : script->max_bytes),
               script->gives_way, script->priority, (int)script->uid, script->need, script->cards,
               script->ending, each->phase);
        if (each->lease)
            printf("; has %" PRIu64 ", wants %" PRIu64 ", hindrance %d", each->allocated_bytes[0],
                   each->request ? each->request->cards[0].want_bytes : 0,
                   (int)each->lease->hindrance);
    }
    printf("\n");
}

void history_tick(history *self)
{
    /* While nothing happens, time passes in larger steps. */
    uint64_t elapsed_ns = self->now_ns - self->change_ns > SECOND ? 5 * TICK_NS : TICK_NS;
    self->now_ns += elapsed_ns;
    /* A job with no size waits for these, and others may wait for it to end. */
    if (self->has_no_sizes && has_come(self, HOUR + OUTSIDERS_STAY_NS, elapsed_ns)) {
        for (unsigned i = 0; i < self->card_count; i++)
            self->outside[i].bytes = 0;
        self->kept.bytes = 0;
        note_event(self, self->jobs, NULL);
    }
    for (unsigned i = 0; i < self->job_count; i++)
        job_live(self, &self->jobs[i], elapsed_ns);
    sighting seen;
    sighting_take(self, NULL, false, &seen);
    unsigned first = (unsigned)random_below(self, self->job_count);
    for (unsigned i = 0; i < self->job_count; i++) {
        job_act(self, &self->jobs[(first + i) % self->job_count], &seen);
        check_room(self);
    }
    plan_free(&seen.plan);
}

static bool has_unfinished_job(const history *self)
{
    for (const job *each = self->jobs; each < self->jobs + self->job_count; each++)
        if (each->script.ending == ENDS && each->phase != ENDED)
            return true;
    return false;
}

static void play(history *self)
{
    history_make_up(self);
    /* Jobs with no size that cannot end must still not go in circles. */
    while (!self->violation && self->now_ns - self->progress_ns <= STARVATION_NS &&
           (has_work_left(self) || (self->has_no_sizes && has_unfinished_job(self))))
        history_tick(self);
    if (!self->violation && has_work_left(self))
        self->violation = "a job that can fit never runs to its end";
    if (self->is_traced)
        show_jobs(self);
    for (unsigned i = 0; i < self->job_count; i++)
        job_clear(&self->jobs[i]);
}

int main(int argc, char **argv)
{
    if (argc >= 2 && strcmp(argv[1], "--rules") == 0)
        return !rules_are_all_needed(argc > 2);
    history options = {0};
    bool is_understood = argc >= 3;
    for (int i = 3; i < argc; i++) {
        bool *flag = strcmp(argv[i], "--trace") == 0        ? &options.is_traced
                     : strcmp(argv[i], "--old-waking") == 0 ? &options.wakes_by_old_rule
                     : strcmp(argv[i], "--no-size") == 0    ? &options.has_no_sizes
                                                            : NULL;
        is_understood &= flag != NULL;
        if (flag)
            *flag = true;
    }
    if (!is_understood) {
        fputs("Usage: simulator SEED COUNT [--trace] [--old-waking] [--no-size] | --rules\n",
              stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[1], NULL, 10);
    uint64_t count = strtoull(argv[2], NULL, 10);
    uint64_t violations = 0;
    uint64_t swaps = 0;
    uint64_t fills = 0;
    uint64_t refusals = 0;
    uint64_t full_disks = 0;
    for (uint64_t seed = first; seed - first < count; seed++) {
        history each = options;
        each.seed = seed;
        play(&each);
        swaps += each.swaps;
        fills += each.fills;
        refusals += each.refusals;
        full_disks += each.full_disks;
        if (each.violation && ++violations <= MOST_SHOWN)
            printf("seed %" PRIu64 ": %s\n", seed, each.violation);
    }
    printf("%" PRIu64 " histories, %" PRIu64 " swaps, %" PRIu64 " fills, %" PRIu64
           " refusals, %" PRIu64 " full_disks, %" PRIu64 " violations\n",
           count, swaps, fills, refusals, full_disks, violations);
    return violations > 0;
}
