#include "kv/tenure.h"

#include "base/arith.h"
#include "kv/table.h"

#include <string.h>

/* A ghost is a word: a tag, its uses, and when it became unused. Eight share a cache line. */
#define LINE_GHOSTS 8
#define TIME_BITS 36
#define TIME_MASK ((UINT64_C(1) << TIME_BITS) - 1)
#define TAG_SHIFT (TIME_BITS + 4)

/* Conversations come back after minutes, whatever the size of the cache. */
#define REMEMBERED_TOKENS (32 * MIB)
#define MOST_EXTRA_GHOSTS (2 * MIB)
#define MOST_GHOSTS_A_BLOCK 64
#define FEWEST_DEPARTURES_TO_LEARN 2048
#define BINS_PER_DOUBLING 4
#define PRICE_STEPS 14
#define CLEAR_GAIN 1.01

bool tenure_open(tenure *self, uint64_t blocks, uint64_t block_tokens)
{
    uint64_t extra = min_u64(REMEMBERED_TOKENS / block_tokens, MOST_EXTRA_GHOSTS);
    self->ghost_lines =
        (2 * blocks + min_u64(extra, MOST_GHOSTS_A_BLOCK * blocks)) / LINE_GHOSTS + 1;
    return (self->ghosts = table_new(tenure_bytes(self)));
}

void tenure_close(tenure *self)
{
    table_free(self->ghosts, tenure_bytes(self));
}

uint64_t tenure_bytes(const tenure *self)
{
    return self->ghost_lines * LINE_GHOSTS * sizeof *self->ghosts;
}

static unsigned bin_of(uint64_t age)
{
    age = min_u64(age + BINS_PER_DOUBLING, TIME_MASK);
    unsigned doublings = 61 - (unsigned)__builtin_clzll(age);
    return BINS_PER_DOUBLING * doublings + (unsigned)(age >> doublings) - BINS_PER_DOUBLING;
}

static uint64_t start_of(unsigned bin)
{
    return ((uint64_t)(BINS_PER_DOUBLING + bin % BINS_PER_DOUBLING) << bin / BINS_PER_DOUBLING) -
           BINS_PER_DOUBLING;
}

void tenure_note_return(tenure *self, unsigned uses, uint64_t since)
{
    self->returns[tenure_rank(uses)][bin_of((self->now - since) & TIME_MASK)]++;
}

void tenure_remember(tenure *self, uint64_t hash, unsigned uses, uint64_t since)
{
    if (!self->ghosts)
        return;
    /* The newest first, so that the oldest falls out. */
    uint64_t *line = tenure_line(self, hash);
    memmove(line + 1, line, (LINE_GHOSTS - 1) * sizeof *line);
    line[0] = hash >> TAG_SHIFT << TAG_SHIFT | (uint64_t)uses << TIME_BITS | (since & TIME_MASK);
}

unsigned tenure_recall(tenure *self, uint64_t hash)
{
    if (!self->ghosts)
        return 0;
    uint64_t *line = tenure_line(self, hash);
    for (size_t i = 0; i < LINE_GHOSTS; i++) {
        uint64_t ghost = line[i];
        if ((ghost ^ hash) >> TAG_SHIFT || !ghost)
            continue;
        memmove(line + i, line + i + 1, (LINE_GHOSTS - 1 - i) * sizeof *line);
        line[LINE_GHOSTS - 1] = 0;
        unsigned uses = ghost >> TIME_BITS & TENURE_MOST_USES;
        tenure_note_return(self, uses, ghost & TIME_MASK);
        return uses;
    }
    return 0;
}

/* For keeping one rank's blocks up to the start of each bin: the hits, and the room x time. */
typedef struct curve {
    double hits[TENURE_BINS];
    double cost[TENURE_BINS];
} curve;

static void trace_curve(const tenure *self, unsigned rank, unsigned bins, curve *out)
{
    out->hits[0] = out->cost[0] = 0;
    for (unsigned bin = 0; bin + 1 < bins; bin++) {
        double hits = self->returns[rank][bin];
        double waiting = self->departures[rank] - out->hits[bin] - hits / 2;
        out->hits[bin + 1] = out->hits[bin] + hits;
        out->cost[bin + 1] = out->cost[bin] + (waiting > 1 ? waiting : 1) *
                                                  (double)(start_of(bin + 1) - start_of(bin));
    }
}

typedef struct forecast {
    curve curves[TENURE_RANKS];
    unsigned bins;
    double affordable_cost;
} forecast;

/* Gives each rank the time that pays best at that price of room. False if they do not fit. */
static bool choose_at(const forecast *ahead, double price, uint64_t *out_keep)
{
    double cost = 0;
    unsigned best = 0;
    for (unsigned rank = 0; rank < TENURE_RANKS; rank++) {
        const curve *each = &ahead->curves[rank];
        for (unsigned bin = best + 1; bin < ahead->bins; bin++)
            if (each->hits[bin] - price * each->cost[bin] >
                each->hits[best] - price * each->cost[best])
                best = bin;
        out_keep[rank] = start_of(best);
        cost += each->cost[best];
    }
    return cost <= ahead->affordable_cost;
}

static double read_off(const double *values, unsigned bins, uint64_t age)
{
    unsigned bin = (unsigned)min_u64(bin_of(age), bins - 2);
    double part = (double)(age - start_of(bin)) / (double)(start_of(bin + 1) - start_of(bin));
    return values[bin] + (values[bin + 1] - values[bin]) * (part < 1 ? part : 1);
}

/* Eviction heeds only the differences between the times: all stretch alike until the room is full.
 */
static double hits_with(const forecast *ahead, const uint64_t *keep)
{
    double fitting_hits = 0;
    uint64_t longest = 0;
    for (uint64_t step = UINT64_C(1) << (ahead->bins / BINS_PER_DOUBLING + 2); step; step /= 2) {
        double hits = 0;
        double cost = 0;
        for (unsigned rank = 0; rank < TENURE_RANKS; rank++) {
            uint64_t age = sub_or_zero(longest + step + keep[rank], keep[TENURE_RANKS - 1]);
            hits += read_off(ahead->curves[rank].hits, ahead->bins, age);
            cost += read_off(ahead->curves[rank].cost, ahead->bins, age);
        }
        if (cost <= ahead->affordable_cost) {
            longest += step;
            fitting_hits = hits;
        }
    }
    return fitting_hits;
}

/* The times jump where returns come in a bunch, so it tries both sides of the lowest price that
 * fits. The counts are noisy, so LRU stays unless it is clearly beaten. */
static void choose(tenure *self, const forecast *ahead)
{
    uint64_t keep[TENURE_RANKS];
    double factors[PRICE_STEPS] = {1.002};
    for (unsigned i = 1; i < PRICE_STEPS; i++)
        factors[i] = factors[i - 1] * factors[i - 1];
    double price = 1;
    for (unsigned i = PRICE_STEPS; i-- > 0;)
        if (choose_at(ahead, price / factors[i], keep))
            price /= factors[i];
    memset(self->keep, 0, sizeof self->keep);
    double most_hits = CLEAR_GAIN * hits_with(ahead, self->keep);
    for (int side = 0; side < 2; side++, price /= factors[0]) {
        choose_at(ahead, price, keep);
        double hits = hits_with(ahead, keep);
        if (hits > most_hits) {
            most_hits = hits;
            memcpy(self->keep, keep, sizeof keep);
        }
    }
}

static void fade(tenure *self, double factor)
{
    for (unsigned rank = 0; rank < TENURE_RANKS; rank++) {
        self->departures[rank] *= factor;
        for (unsigned bin = 0; bin < TENURE_BINS; bin++)
            self->returns[rank][bin] =
                self->returns[rank][bin] > 1e-9 ? self->returns[rank][bin] * factor : 0;
    }
}

void tenure_learn(tenure *self, uint64_t room)
{
    uint64_t elapsed = self->now - self->learnt_at;
    if (!self->ghosts || elapsed < max_u64(room / 8, FEWEST_DEPARTURES_TO_LEARN))
        return;
    self->learnt_at = self->now;
    forecast ahead = {.bins = (unsigned)min_u64(bin_of(self->now) + 2, TENURE_BINS)};
    for (unsigned rank = 0; rank < TENURE_RANKS; rank++) {
        trace_curve(self, rank, ahead.bins, &ahead.curves[rank]);
        ahead.affordable_cost += (double)room * self->departures[rank];
    }
    choose(self, &ahead);
    double memory = 2.0 * LINE_GHOSTS * (double)self->ghost_lines;
    fade(self, memory / (memory + (double)elapsed));
}
