/* Who swaps out, who comes back, and how far a range may grow. */
#include "world.h"

/* It leaves one byte on the card. */
static lease_record *parkable(uint64_t bytes, uint64_t idle_for_ns)
{
    lease_record *self = holding(request(bytes));
    self->gives_way = idle_for_ns ? GIVES_WAY_WHEN_IDLE : GIVES_WAY_BY_SWAPPING;
    self->idle_since_ns = idle_for_ns ? DAY - idle_for_ns : 0;
    self->cards[0].counted_bytes = bytes;
    self->cards[0].fixed_bytes = 1;
    return self;
}

static lease_record *busy_server(uint64_t bytes)
{
    lease_record *self = parkable(bytes, 0);
    self->gives_way = GIVES_WAY_WHEN_IDLE;
    return self;
}

static lease_record *swapped(lease_record *self)
{
    self->state = LEASE_SWAPPED;
    self->idle_since_ns = 0;
    self->cards[0].counted_bytes = 1;
    return self;
}

static lease_record *range(uint64_t floor_bytes, uint64_t use_bytes, uint64_t ceiling_bytes)
{
    lease_record *self = holding(request(floor_bytes));
    self->cards[0].max_bytes = ceiling_bytes;
    self->cards[0].counted_bytes = use_bytes;
    return self;
}

static bool swaps(const lease_record *holder)
{
    return planned(holder)->must_swap;
}

static void only_those_swap_that_the_waiter_needs(void **state)
{
    (void)state;
    lease_record *small = parkable(10, HOUR);
    lease_record *large = parkable(50, SECOND);
    lease_record *busy = parkable(20, 0);
    assert_false(swaps(small) || swaps(large));
    lease_record *waiter = waiting(request(9));
    assert_true(swaps(small) && !swaps(large));
    waiter->cards[0].want_bytes = 49;
    assert_true(!swaps(small) && swaps(large));
    waiter->cards[0].want_bytes = 58;
    assert_true(swaps(small) && swaps(large) && !swaps(busy));
    waiter->cards[0].want_bytes = 59;
    assert_false(swaps(small) || swaps(large) || swaps(busy));
    world.waiters[0].name.rank.priority = waiter->rank.priority = 1;
    assert_true(!swaps(small) && swaps(large) && swaps(busy));
}

static lease_record *partly_out(lease_record *self, uint64_t use_bytes)
{
    lease_card *card = &self->cards[0];
    self->state = LEASE_SWAPPED;
    card->swapped_bytes = card->counted_bytes - use_bytes;
    card->counted_bytes = use_bytes;
    card->movable_bytes = use_bytes - card->fixed_bytes;
    return self;
}

static void only_the_shortfall_moves_and_the_target_holds_while_it_does(void **state)
{
    (void)state;
    lease_record *server = parkable(50, SECOND);
    const lease_record *waiter = waiting(request(45));
    assert_true(swaps(server) && target(server) == 35);
    partly_out(server, 50)->flags |= LEASE_MOVING;
    for (; server->cards[0].counted_bytes > 35; server->cards[0].counted_bytes--)
        assert_true(swaps(server) && target(server) == 35 && !decide(waiter).is_ready);
    assert_false(swaps(server));
    assert_starts(waiter);
}

static void remainders_go_before_anyone_pauses_and_the_longest_idle_first(void **state)
{
    (void)state;
    lease_record *recent = partly_out(parkable(40, SECOND), 20);
    lease_record *paused = partly_out(parkable(40, 0), 20);
    lease_record *old = partly_out(parkable(40, HOUR), 20);
    lease_record *idle = parkable(20, DAY - 1);
    assert_false(swaps(recent) || swaps(paused) || swaps(old));
    lease_record *waiter = waiting(request(5));
    assert_true(target(old) == 15 && !swaps(recent) && !swaps(paused));
    waiter->cards[0].want_bytes = 25;
    assert_true(target(old) == 1 && target(recent) == 14 && !swaps(paused));
    waiter->cards[0].want_bytes = 57;
    assert_true(target(recent) == 1 && target(paused) == 1 && !swaps(idle));
}

static void a_remainder_that_cannot_go_counts_as_fixed_but_is_still_asked(void **state)
{
    (void)state;
    lease_record *stuck = partly_out(parkable(60, HOUR), 50);
    lease_record *good = parkable(30, SECOND);
    const lease_record *waiter = waiting(request(60));
    stuck->hindrance = VRL_HINDRANCE_HOST_RAM;
    stuck->retry_ns = DAY + 1;
    assert_false(decide(waiter).chosen || swaps(stuck) || swaps(good));
    stuck->retry_ns = DAY;
    assert_true(swaps(stuck) && !swaps(good));
}

static void a_chosen_wake_fills_the_room_as_it_comes_free(void **state)
{
    (void)state;
    lease_record *leaving = partly_out(parkable(50, SECOND), 50);
    lease_record *coming = partly_out(parkable(50, HOUR), 30);
    assert_int_equal(planned(coming)->cards[0].fill_bytes, 0);
    waiting(request_by(coming, 50));
    for (uint64_t bytes = 50; bytes >= 30; bytes--) {
        leaving->cards[0].counted_bytes = bytes;
        assert_int_equal(planned(coming)->cards[0].fill_bytes, 80 - bytes);
        assert_true(target(leaving) == 30 && !swaps(coming));
        coming->cards[0].counted_bytes = 80 - bytes;
    }
}

static void one_that_is_out_stays_out_while_another_still_swaps(void **state)
{
    (void)state;
    lease_record *quick = parkable(35, 0);
    lease_record *slow = parkable(35, 0);
    const lease_record *urgent = waiting(at_priority(1, request(60)));
    assert_true(swaps(quick) && swaps(slow));
    const lease_record *wake = waiting(request_by(swapped(quick), 35));
    for (; slow->cards[0].counted_bytes > 0; slow->cards[0].counted_bytes--)
        assert_true(!decide(wake).chosen && swaps(slow) && !decide(urgent).is_ready);
    assert_ptr_equal(decide(wake).kept_for, urgent);
    swapped(slow);
    assert_starts(urgent);
}

static void another_swaps_in_place_of_one_that_cannot(void **state)
{
    (void)state;
    lease_record *first = parkable(40, HOUR);
    lease_record *second = parkable(40, SECOND);
    waiting(request(30));
    assert_true(swaps(first) && !swaps(second));
    first->hindrance = VRL_HINDRANCE_BUSY;
    assert_true(!swaps(first) && swaps(second));
    first->hindrance = first->heartbeat_ns = 0;
    assert_true(!swaps(first) && swaps(second));
}

static void one_that_could_not_swap_tries_again_alone(void **state)
{
    (void)state;
    lease_record *stuck = parkable(40, 0);
    lease_record *good = parkable(40, 0);
    waiting(at_priority(1, request(70)));
    stuck->hindrance = VRL_HINDRANCE_BUSY;
    stuck->retry_ns = DAY + 1;
    assert_false(swaps(stuck) || swaps(good));
    stuck->retry_ns = DAY;
    assert_true(swaps(stuck) && !swaps(good));
}

static void nobody_swaps_beside_a_cache_that_cannot_shrink_and_that_is_still_asked(void **state)
{
    (void)state;
    lease_record *cache = elastic(5, 40, 40, 1);
    lease_record *training = parkable(40, 0);
    waiting(at_priority(1, request(60)));
    assert_true(target(training) == 15 && target(cache) == 5);
    cache->asked_since_ns = DAY - SILENCE_NS - 1;
    assert_true(!swaps(training) && target(cache) == 5);
}

static void elastic_holders_give_first_and_a_stopped_waiter_swaps_nobody(void **state)
{
    (void)state;
    lease_record *idle = parkable(40, HOUR);
    elastic(10, 40, 40, 1);
    lease_record *waiter = waiting(request(30));
    assert_false(swaps(idle));
    waiter->cards[0].want_bytes = 31;
    assert_true(swaps(idle));
    waiter->heartbeat_ns = 0;
    assert_false(swaps(idle));
}

static void outside_use_alone_swaps_nobody_and_keep_free_only_the_idle(void **state)
{
    (void)state;
    lease_record *idle = parkable(40, HOUR);
    lease_record *busy = parkable(40, 0);
    world.outside.bytes = 90;
    assert_false(swaps(idle) || swaps(busy));
    world.in.keeps = &(keep_free){.key = CARD_A, .bytes = 90};
    world.in.keep_count = 1;
    assert_true(swaps(idle) && !swaps(busy));
}

static void a_waiter_that_wants_a_swapped_context_blocks_nobody(void **state)
{
    (void)state;
    lease_record *job = swapped(parkable(20, 0));
    lease_record *greedy = impatient(request(CAPACITY));
    assert_starts(request(49));
    job->state = LEASE_RESIDENT;
    assert_held_by(request(49), QUEUE);
    job->queued_ns = job->rank.arrival_ns + 1; /* it has woken, and may swap again */
    assert_starts(request(49));
    swapped(job);
    greedy->cards[0].want_bytes = CAPACITY - 1;
    assert_held_by(request(49), QUEUE);
}

static void a_job_with_no_limit_takes_the_card_less_the_contexts(void **state)
{
    (void)state;
    lease_record *server = parkable(20, HOUR);
    lease_record *all = waiting(request(CAPACITY));
    all->cards[0].max_bytes = NO_LIMIT;
    assert_true(swaps(server));
    swapped(server);
    assert_starts(all);
    assert_int_equal(world.plan.request->cards[0].target_bytes, CAPACITY - 1);
    holding(request(1));
    assert_false(decide(all).chosen);
}

static void a_later_server_uses_a_protected_waiters_room_and_gives_way_even_when_busy(void **state)
{
    (void)state;
    lease_record *earlier = holding(request(35));
    lease_record *server = swapped(busy_server(30));
    lease_record *large = impatient(request(70));
    const lease_record *wake = request_by(server, 30);
    assert_starts(wake);
    assert_held_by(request(30), QUEUE);
    server->state = LEASE_RESIDENT;
    server->queued_ns = wake->rank.arrival_ns;
    assert_false(swaps(server));
    earlier->cards[0].charge_bytes = 1;
    assert_true(swaps(server));
    large->first_since_ns++;
    assert_false(swaps(server));
}

static void a_request_cannot_speak_for_another_users_lease(void **state)
{
    (void)state;
    lease_record *idle = parkable(50, HOUR);
    lease_record *forged = waiting(request_by(idle, 50));
    assert_false(swaps(idle));
    forged->uid = 7;
    assert_true(swaps(idle));
}

static uint64_t reach_of(const lease_record *self)
{
    return make_plan(request_by(self, self->cards[0].max_bytes), false)
        ->request->cards[0]
        .reach_bytes;
}

static void a_range_reaches_what_holders_waiters_and_its_quota_leave(void **state)
{
    (void)state;
    lease_record *grower = range(5, 5, 100);
    assert_int_equal(reach_of(grower), 80);
    holding(request(20));
    assert_int_equal(reach_of(grower), 60);
    waiting(request(30));
    assert_int_equal(reach_of(grower), 30);
    grower->cards[0].counted_bytes = 31;
    assert_int_equal(reach_of(grower), 60);
    assert_int_equal(reach_of(of_user(7, grower)), 40);
}

static void a_range_grows_into_caches_and_lower_priorities_and_else_is_refused(void **state)
{
    (void)state;
    lease_record *grower = range(5, 5, 100);
    lease_record *equal = parkable(10, 0);
    lease_record *cache = elastic(5, 35, 100, 1);
    lease_record *lower = at_priority(-1, parkable(30, 0));
    lease_record *growth = waiting(request_by(grower, 35));
    assert_true(target(cache) == 5 && !swaps(lower));
    growth->cards[0].want_bytes = 64;
    assert_true(target(cache) == 5 && swaps(lower) && !swaps(equal));
    growth->cards[0].want_bytes = 65;
    assert_true(!decide(growth).chosen && target(cache) == 35 && !swaps(lower));
}

static lease_record *inside(const lease_record *job, uint64_t bytes)
{
    lease_record *self = request(bytes);
    lease_card *card = &self->cards[0];
    card->parent_id = job->rank.id;
    card->key = card_key("", job->rank.id);
    card->total_bytes = card->capacity_bytes = card->quota_bytes = job->cards[0].max_bytes;
    return self;
}

static void set_implied(void)
{
    leases_set_implied(world.holders, world.in.holder_count, DAY);
}

static void a_lease_inside_a_range_needs_room_on_the_card_and_keeps_it(void **state)
{
    (void)state;
    lease_record *job = range(5, 0, 70);
    holding(request(20));
    lease_record *cache = elastic(10, 30, 100, 1);
    assert_starts(inside(job, 30));
    lease_record *inner = waiting(inside(job, 45));
    assert_held_by(inner, LEASES);
    assert_int_equal(target(cache), 15);
    cache->cards[0].charge_bytes = cache->cards[0].reported_bytes = 15;
    assert_starts(inner);
    world.in.waiter_count = 0;
    holding(inner);
    set_implied();
    assert_held_by(request(1), LEASES);
    assert_starts(request_by(job, 45));
}

static void a_range_wakes_only_with_room_for_the_leases_inside_it(void **state)
{
    (void)state;
    lease_record *job = range(5, 5, 70);
    job->gives_way = GIVES_WAY_BY_SWAPPING;
    holding(inside(job, 45));
    set_implied();
    const lease_record *wake = request_by(swapped(job), 5);
    holding(request(35));
    assert_starts(wake);
    holding(request(1));
    assert_held_by(wake, LEASES);
}

static void a_growth_takes_nothing_while_its_job_is_swapped_out(void **state)
{
    (void)state;
    lease_record *job = range(5, 5, 70);
    job->gives_way = GIVES_WAY_BY_SWAPPING;
    const lease_record *cache = elastic(5, 75, 100, 1);
    waiting(request_by(job, 50));
    assert_int_equal(target(cache), 30);
    swapped(job);
    assert_int_equal(target(cache), 79);
}

static lease_record *range_inside(const lease_record *job, uint64_t ceiling_bytes)
{
    lease_record *self = holding(inside(job, 5));
    self->cards[0].max_bytes = ceiling_bytes;
    return self;
}

static void an_allocation_in_two_ranges_counts_once_and_beside_promises(void **state)
{
    (void)state;
    lease_record *job = range(5, 40, 70); /* it has been charged already */
    holding(request(30));
    lease_record *inner = range_inside(job, 60);
    set_implied();
    assert_starts(request_by(inner, 40));
    lease_record *sibling = holding(inside(job, 10));
    set_implied();
    assert_starts(request_by(inner, 40));
    sibling->cards[0].outside_bytes = 1;
    set_implied();
    assert_false(decide(request_by(inner, 40)).chosen);
    sibling->cards[0].outside_bytes = 0;
    job->cards[0].counted_bytes++;
    set_implied();
    assert_false(decide(request_by(inner, 40)).chosen);
}

static void a_growth_inside_a_range_waits_for_a_cache_outside(void **state)
{
    (void)state;
    lease_record *job = range(5, 20, 70);
    lease_record *inner = range_inside(job, 60);
    holding(inside(job, 30));
    const lease_record *cache = elastic(5, 45, 100, 1);
    set_implied();
    decision answer = decide(waiting(request_by(inner, 20)));
    assert_true(answer.chosen && !answer.is_ready);
    assert_int_equal(target(cache), 30);
}

static void a_range_grows_for_the_first_waiter_that_it_can_serve(void **state)
{
    (void)state;
    lease_record *job = range(5, 0, 70);
    holding(inside(job, 20));
    holding(request(20));
    const lease_record *cache = elastic(5, 40, 100, 1);
    set_implied();
    waiting(inside(job, 51)); /* too large for the range */
    waiting(inside(job, 36)); /* and for the card */
    assert_int_equal(target(cache), 40);
    waiting(inside(job, 10));
    waiting(inside(job, 15));
    assert_int_equal(target(cache), 30);
}

static void a_range_grows_for_a_waiter_that_needs_an_idle_siblings_room_too(void **state)
{
    (void)state;
    lease_record *job = range(5, 20, 50);
    lease_record *sibling = holding(inside(job, 20));
    sibling->gives_way = GIVES_WAY_WHEN_IDLE;
    sibling->cards[0].counted_bytes = 20;
    sibling->cards[0].fixed_bytes = 1;
    const lease_record *cache = elastic(5, 60, 100, 1);
    set_implied();
    waiting(inside(job, 40));
    assert_int_equal(target(cache), 60);
    sibling->idle_since_ns = DAY - HOUR;
    assert_int_equal(target(cache), 39);
    sibling->hindrance = VRL_HINDRANCE_BUSY;
    assert_int_equal(target(cache), 60);
}

static void a_wake_inside_a_range_counts_its_context_once(void **state)
{
    (void)state;
    lease_record *job = range(5, 1, 50);
    lease_record *inner = holding(inside(job, 50));
    inner->gives_way = GIVES_WAY_BY_SWAPPING;
    waiting(request_by(swapped(inner), 50));
    const lease_record *cache = elastic(5, 75, 100, 1);
    set_implied();
    assert_int_equal(target(cache), 30);
}

static void a_growth_is_passed_on_to_each_range_around_it(void **state)
{
    (void)state;
    const lease_record *job = range(5, 0, 70);
    for (unsigned depth = 1; depth < MAX_JOB_DEPTH; depth++)
        job = range_inside(job, 70 - depth);
    lease_record *cache = elastic(5, 75, 100, 1);
    set_implied();
    const lease_record *inner = waiting(inside(job, 30));
    assert_held_by(inner, LEASES);
    assert_int_equal(target(cache), 50);
    cache->cards[0].charge_bytes = cache->cards[0].reported_bytes = 50;
    assert_starts(inner);
}

static void a_swapped_range_takes_the_leases_that_it_could_wake_with(void **state)
{
    (void)state;
    lease_record *job = range(5, 0, 100);
    job->gives_way = GIVES_WAY_BY_SWAPPING;
    swapped(job)->cards[0].swapped_bytes = 9;
    elastic(5, 79, 100, 1);
    set_implied();
    assert_starts(inside(job, 65));
    assert_held_by(inside(job, 66), LEASES);
    lease_record *inner_cache = holding(inside(job, 5));
    inner_cache->gives_way = GIVES_WAY_BY_SHRINKING;
    inner_cache->cards[0].max_bytes = 50;
    assert_int_equal(target(inner_cache), 5);
    assert_false(make_plan(request_by(inner_cache, 6), true)->request->answer.is_ready);
}

static void a_lease_must_fit_in_the_pending_charge_of_a_range_that_wakes(void **state)
{
    (void)state;
    lease_record *job = range(5, 0, 70);
    job->gives_way = GIVES_WAY_BY_SWAPPING;
    swapped(job)->cards[0].pending_bytes = 20;
    set_implied();
    assert_starts(inside(job, 19));
    assert_held_by(inside(job, 20), LEASES);
    job->heartbeat_ns -= 2 * PENDING_NS;
    assert_starts(inside(job, 20));
}

static void an_expired_range_gives_only_what_is_free_on_the_card(void **state)
{
    (void)state;
    lease_record *job = range(30, 0, 70);
    job->expiry_ns = DAY;
    holding(request(70));
    assert_starts(inside(job, 10));
    assert_held_by(inside(job, 11), LEASES);
}

static void the_context_of_a_job_that_runs_or_wakes_stays_within_the_capacity(void **state)
{
    (void)state;
    lease_record *wake = request_by(swapped(parkable(51, 0)), 51);
    lease_record *other = parkable(30, 0);
    other->flags |= LEASE_SERVICE;
    waiting(wake);
    assert_starts(request(49)); /* no room is kept for a wake that cannot be ready */
    world.in.waiter_count = 0;
    swapped(other)->cards[0].pending_bytes = 30;
    assert_held_by(wake, LEASES);
}

static void only_a_wake_may_leave_contexts_beyond_the_capacity(void **state)
{
    (void)state;
    lease_record *wake = request_by(swapped(parkable(CAPACITY, 0)), CAPACITY);
    lease_record *server = parkable(20, HOUR);
    assert_held_by(wake, LEASES);
    waiting(wake);
    assert_true(swaps(server));
    world.in.waiter_count = 0;
    swapped(server);
    assert_starts(wake);
    assert_held_by(request(CAPACITY - 1), SERVICES);
    server->cards[0].counted_bytes = TOTAL - CAPACITY;
    assert_starts(wake);
    server->cards[0].counted_bytes++;
    assert_held_by(wake, SERVICES);
    server->cards[0].counted_bytes = 1;
    holding(request(1));
    assert_held_by(wake, LEASES);
}

static void whether_a_wake_is_first_does_not_depend_on_where_a_busy_server_is(void **state)
{
    (void)state;
    holding(request(10));
    lease_record *wake = impatient(request_by(swapped(parkable(CAPACITY, 0)), CAPACITY));
    lease_record *server = busy_server(20);
    server->queued_ns = server->rank.arrival_ns + 1; /* it has woken once */
    assert_true(decide(wake).is_first);
    swapped(server);
    assert_true(decide(wake).is_first);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start_afresh, start_afresh)
    const struct CMUnitTest tests[] = {
        TEST(only_those_swap_that_the_waiter_needs),
        TEST(only_the_shortfall_moves_and_the_target_holds_while_it_does),
        TEST(remainders_go_before_anyone_pauses_and_the_longest_idle_first),
        TEST(a_remainder_that_cannot_go_counts_as_fixed_but_is_still_asked),
        TEST(a_chosen_wake_fills_the_room_as_it_comes_free),
        TEST(one_that_is_out_stays_out_while_another_still_swaps),
        TEST(another_swaps_in_place_of_one_that_cannot),
        TEST(one_that_could_not_swap_tries_again_alone),
        TEST(nobody_swaps_beside_a_cache_that_cannot_shrink_and_that_is_still_asked),
        TEST(elastic_holders_give_first_and_a_stopped_waiter_swaps_nobody),
        TEST(outside_use_alone_swaps_nobody_and_keep_free_only_the_idle),
        TEST(a_waiter_that_wants_a_swapped_context_blocks_nobody),
        TEST(a_job_with_no_limit_takes_the_card_less_the_contexts),
        TEST(a_later_server_uses_a_protected_waiters_room_and_gives_way_even_when_busy),
        TEST(a_request_cannot_speak_for_another_users_lease),
        TEST(a_range_reaches_what_holders_waiters_and_its_quota_leave),
        TEST(a_range_grows_into_caches_and_lower_priorities_and_else_is_refused),
        TEST(a_lease_inside_a_range_needs_room_on_the_card_and_keeps_it),
        TEST(a_range_wakes_only_with_room_for_the_leases_inside_it),
        TEST(a_growth_takes_nothing_while_its_job_is_swapped_out),
        TEST(an_allocation_in_two_ranges_counts_once_and_beside_promises),
        TEST(a_growth_inside_a_range_waits_for_a_cache_outside),
        TEST(a_range_grows_for_the_first_waiter_that_it_can_serve),
        TEST(a_range_grows_for_a_waiter_that_needs_an_idle_siblings_room_too),
        TEST(a_wake_inside_a_range_counts_its_context_once),
        TEST(a_growth_is_passed_on_to_each_range_around_it),
        TEST(a_swapped_range_takes_the_leases_that_it_could_wake_with),
        TEST(a_lease_must_fit_in_the_pending_charge_of_a_range_that_wakes),
        TEST(an_expired_range_gives_only_what_is_free_on_the_card),
        TEST(the_context_of_a_job_that_runs_or_wakes_stays_within_the_capacity),
        TEST(whether_a_wake_is_first_does_not_depend_on_where_a_busy_server_is),
        TEST(only_a_wake_may_leave_contexts_beyond_the_capacity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
