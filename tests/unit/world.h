/* Made-up books for the policy. Cards hold 100 bytes, of which 80 may be leased. */
#ifndef VRL_TESTS_UNIT_WORLD_H
#define VRL_TESTS_UNIT_WORLD_H

#include "support.h"

#include "ledger/policy.h"

#include <stdlib.h>

#define TOTAL 100
#define CAPACITY 80
#define PATIENCE_NS (10 * MINUTE)
#define MAX_CLAIMS 512
#define CARD_A 1U
#define CARD_B 2U

/* Claims are ranked in the order that they are made. */
static struct {
    claim *made[MAX_CLAIMS];
    size_t made_count;
    claim *holders[MAX_CLAIMS];
    queue_entry waiters[MAX_CLAIMS];
    outside_use outside;
    unsigned opened;
    books in;
} world;

static inline const claim *open_waiter(void *context, size_t index)
{
    (void)context;
    world.opened++;
    return world.waiters[index].claim;
}

static inline int start_afresh(void **state)
{
    (void)state;
    while (world.made_count > 0)
        free(world.made[--world.made_count]);
    world.outside = (outside_use){CARD_A, 0};
    world.in = (books){.holders = world.holders,
                       .waiters = world.waiters,
                       .open_waiter = open_waiter,
                       .outside = &world.outside,
                       .outside_count = 1,
                       .now_ns = DAY,
                       .patience_ns = PATIENCE_NS};
    return 0;
}

static inline claim *wish_on(unsigned cards, unsigned need, uint64_t bytes)
{
    claim *self = world.made[world.made_count++] = claim_new(2);
    *self = (claim){.rank = {.arrival_ns = world.made_count, .id = world.made_count},
                    .flags = CLAIM_WATCHES_DRIVER,
                    .expiry_ns = 2 * DAY,
                    .heartbeat_ns = DAY,
                    .need = need};
    for (uint32_t key = CARD_A; key <= CARD_B; key++)
        if (cards & key)
            self->cards[self->count++] = (claim_card){.key = key,
                                                      .total_bytes = TOTAL,
                                                      .capacity_bytes = CAPACITY,
                                                      .quota_bytes = CAPACITY,
                                                      .budget_bytes = bytes};
    return self;
}

static inline claim *wish(uint64_t bytes)
{
    return wish_on(CARD_A, 1, bytes);
}

static inline claim *holding(claim *self)
{
    return world.holders[world.in.holder_count++] = self;
}

static inline claim *waiting(claim *self)
{
    world.waiters[world.in.waiter_count++] =
        (queue_entry){.name = claim_name_of(self, true), .claim = self};
    return self;
}

static inline claim *impatient(claim *self)
{
    self->first_since_ns = DAY - PATIENCE_NS;
    return waiting(self);
}

static inline claim *of_user(int64_t uid, claim *self)
{
    self->uid = uid;
    self->cards[0].quota_bytes = 40;
    return self;
}

static inline verdict decide(const claim *self)
{
    verdict result;
    assert_ok(policy_decide(&world.in, self, &result));
    assert_int_equal(result.chosen != 0, result.figures.obstacle == VRL_OBSTACLE_NONE);
    return result;
}

#define assert_starts(self) assert_int_not_equal(decide(self).chosen, 0)
#define assert_held_by(self, what)                                                                 \
    assert_int_equal(decide(self).figures.obstacle, VRL_OBSTACLE_##what)

#endif
