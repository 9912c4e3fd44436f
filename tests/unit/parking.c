/* Who parks, and how far a range may reach. */
#include "world.h"

static claim *parkable(uint64_t bytes, uint64_t idle_for_ns)
{
    claim *self = holding(wish(bytes));
    self->flags |= CLAIM_PARKABLE | CLAIM_TALLIED;
    self->idle_since_ns = idle_for_ns ? DAY - idle_for_ns : 0;
    self->cards[0].tally_bytes = bytes;
    self->cards[0].movable_bytes = bytes - 1;
    return self;
}

static bool parks(const claim *holder)
{
    bool must_park;
    assert_ok(policy_must_park(&world.in, holder, &must_park));
    return must_park;
}

static void only_those_park_that_the_waiter_needs(void **state)
{
    (void)state;
    claim *small = parkable(10, HOUR);
    claim *large = parkable(50, SECOND);
    claim *busy = parkable(20, 0);
    assert_false(parks(small) || parks(large));
    claim *waiter = waiting(wish(9));
    assert_true(parks(small) && !parks(large));
    waiter->cards[0].budget_bytes = 49;
    assert_true(!parks(small) && parks(large));
    waiter->cards[0].budget_bytes = 58;
    assert_true(parks(small) && parks(large) && !parks(busy));
    waiter->cards[0].budget_bytes = 59;
    assert_false(parks(small) || parks(large) || parks(busy));
    waiter->rank.priority = 1;
    assert_true(!parks(small) && parks(large) && parks(busy));
}

static void another_parks_in_place_of_one_that_cannot(void **state)
{
    (void)state;
    claim *first = parkable(40, HOUR);
    claim *second = parkable(40, SECOND);
    waiting(wish(30));
    assert_true(parks(first) && !parks(second));
    first->park_after_ns = DAY + 1;
    assert_true(!parks(first) && parks(second));
    first->park_after_ns = first->heartbeat_ns = 0;
    assert_true(!parks(first) && parks(second));
}

static void elastic_holders_give_first_and_a_stopped_waiter_parks_nobody(void **state)
{
    (void)state;
    claim *idle = parkable(40, HOUR);
    claim *cache = holding(wish(40));
    cache->flags |= CLAIM_ELASTIC;
    cache->floor_bytes = 10;
    claim *waiter = waiting(wish(30));
    assert_false(parks(idle));
    waiter->cards[0].budget_bytes = 31;
    assert_true(parks(idle));
    waiter->heartbeat_ns = 0;
    assert_false(parks(idle));
}

static void a_waiter_that_wants_a_parked_context_blocks_nobody(void **state)
{
    (void)state;
    claim *parked = parkable(50, 0);
    parked->flags |= CLAIM_PARKED;
    parked->cards[0].tally_bytes = 1;
    claim *greedy = impatient(wish(CAPACITY));
    assert_starts(wish(49));
    greedy->cards[0].budget_bytes = CAPACITY - 1;
    assert_held_by(wish(49), QUEUE);
}

static uint64_t reach_of(const claim *self, uint64_t held_bytes)
{
    uint64_t bytes;
    assert_ok(policy_reach(&world.in, self, self->cards, held_bytes, &bytes));
    return bytes;
}

static void a_range_reaches_what_holders_waiters_and_its_quota_leave(void **state)
{
    (void)state;
    claim *ranged = holding(wish(5));
    ranged->flags |= CLAIM_RANGED;
    ranged->floor_bytes = 5;
    ranged->ceiling_bytes = 70;
    assert_int_equal(reach_of(ranged, 5), 70);
    holding(wish(20));
    assert_int_equal(reach_of(ranged, 5), 60);
    waiting(wish(30));
    assert_int_equal(reach_of(ranged, 30), 30);
    assert_int_equal(reach_of(ranged, 31), 60);
    assert_int_equal(reach_of(of_user(7, ranged), 31), 40);
    world.outside.bytes = 60;
    assert_int_equal(reach_of(ranged, 31), 31);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start_afresh, start_afresh)
    const struct CMUnitTest tests[] = {
        TEST(only_those_park_that_the_waiter_needs),
        TEST(another_parks_in_place_of_one_that_cannot),
        TEST(elastic_holders_give_first_and_a_stopped_waiter_parks_nobody),
        TEST(a_waiter_that_wants_a_parked_context_blocks_nobody),
        TEST(a_range_reaches_what_holders_waiters_and_its_quota_leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
