/* The admission policy, on made-up books. */
#include "world.h"

#include "ledger/ranking.h"

static void every_sum_is_granted_exactly_when_it_fits(void **state)
{
    for (uint64_t held = 0; held <= CAPACITY; held += 4) {
        for (uint64_t outside = 0; outside <= TOTAL; outside += 5) {
            for (uint64_t budget = 1; budget <= CAPACITY + 2; budget++) {
                start_afresh(state);
                holding(wish(held));
                world.outside.bytes = outside;
                verdict result = decide(wish(budget));
                assert_int_equal(result.chosen != 0,
                                 held + budget <= CAPACITY && held + budget + outside <= TOTAL);
                assert_int_equal(result.figures.can_never_fit, budget > CAPACITY);
            }
        }
    }
}

static void a_lease_is_charged_its_budget_or_use_and_once_expired_only_its_use(void **state)
{
    (void)state;
    claim *holder = holding(wish(30));
    holder->cards[0].reported_bytes = 50;
    assert_int_equal(decide(wish(31)).figures.reserved_bytes, 50);
    holder->cards[0].reported_bytes = 10;
    assert_int_equal(decide(wish(51)).figures.reserved_bytes, 30);
    holder->expiry_ns = DAY;
    assert_starts(wish(70));
    assert_held_by(wish(71), LEASES);
}

static void a_bid_counts_until_it_goes_stale(void **state)
{
    (void)state;
    claim *bidder = holding(wish(0));
    bidder->cards[0].bid_bytes = 60;
    assert_held_by(wish(21), LEASES);
    bidder->heartbeat_ns = DAY - BID_NS - 1;
    assert_starts(wish(80));
}

static void a_waiter_that_fits_goes_before_later_claims_but_not_before_priority(void **state)
{
    (void)state;
    const claim *first = waiting(wish(50));
    claim *later = wish(40);
    assert_held_by(later, QUEUE);
    assert_ptr_equal(decide(later).kept_for, first);
    assert_int_equal(decide(later).place, 2);
    assert_starts(wish(30));
    later->rank.priority = 1;
    assert_starts(later);
}

static void small_jobs_fill_gaps_until_the_first_waiter_runs_out_of_patience(void **state)
{
    (void)state;
    holding(wish(40));
    claim *large = impatient(wish(60));
    holding(wish(10));
    large->first_since_ns++;
    assert_starts(wish(30));
    large->first_since_ns--;
    assert_starts(wish(10));
    assert_held_by(wish(11), QUEUE);
}

static void only_the_first_waiter_is_protected(void **state)
{
    (void)state;
    holding(wish(40));
    const claim *first = waiting(wish(50));
    const claim *second = impatient(wish(80));
    assert_true(decide(first).is_first);
    assert_false(decide(second).is_first);
    assert_starts(wish(40));
}

static void a_silent_waiter_blocks_nobody(void **state)
{
    (void)state;
    claim *stopped = impatient(wish(80));
    stopped->heartbeat_ns = DAY - SILENCE_NS;
    assert_held_by(wish(1), QUEUE);
    stopped->heartbeat_ns--;
    assert_starts(wish(80));
}

static void a_waiter_that_cannot_fit_beside_a_service_blocks_nobody(void **state)
{
    (void)state;
    claim *holder = holding(wish(30));
    const claim *large = impatient(wish(60));
    assert_held_by(wish(50), QUEUE);
    holder->flags |= CLAIM_SERVICE;
    assert_held_by(large, SERVICES);
    assert_starts(wish(50));
}

static void memory_on_its_way_back_does_not_cost_a_waiter_its_protection(void **state)
{
    (void)state;
    claim *large = impatient(wish(70));
    world.outside.bytes = 50;
    assert_true(decide(large).is_crowded_out);
    large->crowded_since_ns = DAY - 2 * SECOND;
    assert_held_by(wish(20), QUEUE);
    large->crowded_since_ns = DAY - CROWDED_GRACE_NS - 1;
    assert_starts(wish(20));
}

static void a_quota_binds_its_user_alone(void **state)
{
    (void)state;
    holding(of_user(1, wish(30)));
    assert_starts(of_user(1, wish(10)));
    assert_held_by(of_user(1, wish(11)), QUOTA);
    assert_true(decide(of_user(2, wish(41))).figures.can_never_fit);
    impatient(of_user(1, wish(40)));
    assert_held_by(of_user(1, wish(10)), QUEUE);
    holding(of_user(2, wish(20)));
    assert_starts(of_user(3, wish(30)));
}

static void several_cards_are_taken_all_or_none_and_the_emptiest_first(void **state)
{
    (void)state;
    holding(wish(30));
    assert_int_equal(decide(wish_on(CARD_A | CARD_B, 1, 10)).chosen, 2);
    assert_int_equal(decide(wish_on(CARD_A | CARD_B, 2, 50)).chosen, 3);
    assert_held_by(wish_on(CARD_A | CARD_B, 2, 51), LEASES);
    claim *both = waiting(wish_on(CARD_A | CARD_B, 2, 60));
    assert_starts(wish_on(CARD_B, 1, 80));
    both->first_since_ns = DAY - PATIENCE_NS;
    assert_held_by(wish_on(CARD_B, 1, 21), QUEUE);
}

static void a_waiter_for_any_card_keeps_only_one(void **state)
{
    (void)state;
    holding(wish(40));
    holding(wish_on(CARD_B, 1, 40));
    impatient(wish_on(CARD_A | CARD_B, 1, 80));
    assert_starts(wish(20));
    holding(wish(20));
    assert_starts(wish(20));
    assert_held_by(wish_on(CARD_B, 1, 20), QUEUE);
}

static void a_long_queue_is_judged_by_its_names(void **state)
{
    (void)state;
    holding(wish(70));
    for (int i = 0; i < 300; i++)
        waiting(wish(20));
    const claim *last = wish(20);
    world.opened = 0;
    assert_int_equal(decide(last).place, 301);
    assert_int_equal(world.opened, 1);
}

static void a_waiter_sleeps_behind_one_that_must_start_first(void **state)
{
    (void)state;
    for (uint64_t bytes = 80; bytes > 72; bytes--) {
        assert_null(policy_lookout(&world.in, wish(bytes)).leader);
        waiting(wish(bytes));
    }
    lookout same = policy_lookout(&world.in, wish(75));
    assert_ptr_equal(same.leader, &world.waiters[7]);
    assert_false(same.must_poll);
    assert_true(policy_lookout(&world.in, wish(1)).must_poll);
    assert_null(policy_lookout(&world.in, wish_on(CARD_B, 1, 80)).leader);
    world.waiters[7].claim->heartbeat_ns = 0;
    assert_ptr_equal(policy_lookout(&world.in, wish(75)).leader, &world.waiters[6]);
}

static uint64_t outside_at(uint64_t driver_used_bytes)
{
    return policy_outside_bytes(world.holders, world.in.holder_count, CARD_A, driver_used_bytes);
}

static void a_lease_of_unknown_use_is_credited_only_with_growth_since_its_grant(void **state)
{
    (void)state;
    claim *known = holding(wish(30));
    known->flags |= CLAIM_REPORTS_USE;
    known->cards[0].reported_bytes = 10;
    assert_int_equal(outside_at(35), 25);
    holding(wish(20))->cards[0].outside_bytes = 25;
    assert_int_equal(outside_at(30), 20);
    assert_int_equal(outside_at(35), 25);
    assert_int_equal(outside_at(50), 25);
    assert_int_equal(outside_at(60), 30);
}

/* Few values of each size, so that ranks often agree in some of their parts. */
static uint64_t draw_bits(unsigned *seed)
{
    uint64_t bits = (uint64_t)rand_r(seed) % 4;
    return bits << rand_r(seed) % 63;
}

static void claims_are_sorted_as_their_ranks_compare(void **state)
{
    (void)state;
    static const int32_t priorities[] = {INT32_MIN, -256, -1, 0, 1, 255, 256, INT32_MAX};
    claim *claims[500];
    for (unsigned count = 0, seed = 1; count <= COUNT_OF(claims); count += 1 + count / 4) {
        for (unsigned i = 0; i < count; i++) {
            claims[i] = claim_new(1);
            claims[i]->pid = i;
            claims[i]->rank.priority = priorities[rand_r(&seed) % (1 + count % 8)];
            claims[i]->rank.arrival_ns = draw_bits(&seed);
            claims[i]->rank.id = draw_bits(&seed);
        }
        assert_int_equal(ranking_sort(claims, count), VRL_OK);
        for (unsigned i = 1; i < count; i++) {
            int order = rank_compare(&claims[i - 1]->rank, &claims[i]->rank);
            assert_true(order < 0 || (order == 0 && claims[i - 1]->pid < claims[i]->pid));
        }
        for (unsigned i = 0; i < count; i++)
            free(claims[i]);
    }
}

int main(void)
{
#define TEST(test) cmocka_unit_test_setup_teardown(test, start_afresh, start_afresh)
    const struct CMUnitTest tests[] = {
        TEST(every_sum_is_granted_exactly_when_it_fits),
        TEST(a_lease_is_charged_its_budget_or_use_and_once_expired_only_its_use),
        TEST(a_bid_counts_until_it_goes_stale),
        TEST(a_waiter_that_fits_goes_before_later_claims_but_not_before_priority),
        TEST(small_jobs_fill_gaps_until_the_first_waiter_runs_out_of_patience),
        TEST(only_the_first_waiter_is_protected),
        TEST(claims_are_sorted_as_their_ranks_compare),
        TEST(a_silent_waiter_blocks_nobody),
        TEST(a_waiter_that_cannot_fit_beside_a_service_blocks_nobody),
        TEST(memory_on_its_way_back_does_not_cost_a_waiter_its_protection),
        TEST(a_quota_binds_its_user_alone),
        TEST(several_cards_are_taken_all_or_none_and_the_emptiest_first),
        TEST(a_waiter_for_any_card_keeps_only_one),
        TEST(a_long_queue_is_judged_by_its_names),
        TEST(a_waiter_sleeps_behind_one_that_must_start_first),
        TEST(a_lease_of_unknown_use_is_credited_only_with_growth_since_its_grant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
