/* A wall clock that is set forward and back. The machine's is left alone: the linker shifts what
 * the library reads of it. */
#include "faults/calls.h"
#include "support.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALL_THE_ROOM (10 * GIB)
#define YEAR_SECONDS (365L * 24 * 3600)

static const time_t jumps[] = {10 * YEAR_SECONDS, -10 * YEAR_SECONDS};
static time_t shift_seconds;
static void (*amid_next_draft)(void);
static vrl_ledger *ledger;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
WRAPPER(clock_gettime, int, (clockid_t clock, struct timespec *out))
{
    int result = __real_clock_gettime(clock, out);
    out->tv_sec += clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE ? shift_seconds : 0;
    return result;
}

WRAPPER(time, time_t, (time_t *out))
{
    time_t now = __real_time(NULL) + shift_seconds;
    return out ? *out = now : now;
}

/* The last call before a new record gets its name. */
WRAPPER(fchmod, int, (int fd, mode_t mode))
{
    void (*interlude)(void) = amid_next_draft;
    amid_next_draft = NULL;
    if (interlude)
        interlude();
    return __real_fchmod(fd, mode);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void jump_by(time_t seconds)
{
    shift_seconds = 0;
    int64_t before_ns = clock_unix_ns();
    shift_seconds = seconds;
    assert_true(llabs((clock_unix_ns() - before_ns) / (int64_t)SECOND - seconds) < 600);
}

static void a_lease_neither_ends_early_nor_lasts_longer(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        jump_by(0);
        vrl_ledger *brief = open_ledger(ALL_THE_ROOM, 20 * MILLISECOND);
        vrl_lease_id id = hold(ledger, 6 * GIB);
        hold(brief, 4 * GIB);
        jump_by(jumps[i]);
        clock_sleep(30 * MILLISECOND);
        assert_int_equal(usage_of(ledger).reserved_bytes, 6 * GIB);
        assert_status(try_bytes(brief, 5 * GIB, NULL), VRL_E_NO_ROOM);
        vrl_ledger_close(brief);
        assert_int_equal(only_lease(ledger).state, VRL_LEASE_RUNNING);
        assert_ok(vrl_ledger_renew(ledger, id));
        assert_in_range(only_lease(ledger).expiry_unix_ns - clock_unix_ns(), DAY - HOUR, DAY);
        assert_ok(vrl_ledger_release(ledger, id));
    }
}

static bool jump_while_waiting(void *context, const vrl_wait_progress *progress)
{
    jump_by(*(const time_t *)context);
    assert_int_equal(queue_length(ledger), 1);
    return progress->waited_ns < MINUTE;
}

static void a_wait_takes_its_own_time(void **state)
{
    (void)state;
    hold(ledger, ALL_THE_ROOM);
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        vrl_lease_id id;
        vrl_request request = {sizeof request, GIB, .on_wait = jump_while_waiting,
                               .on_wait_context = (void *)&jumps[i]};
        jump_by(0);
        uint64_t began_ns = clock_now_ns();
        assert_status(vrl_ledger_reserve(ledger, &request, SECOND / 2, &id), VRL_E_TIMEOUT);
        assert_true(clock_now_ns() - began_ns >= SECOND / 2);
        assert_int_equal(shift_seconds, jumps[i]);
    }
}

static void arrival_keeps_its_order(void **state)
{
    (void)state;
    vrl_lease_id ids[COUNT_OF(jumps)];
    vrl_listing *leases;
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        jump_by(jumps[i]);
        ids[i] = hold(ledger, GIB);
    }
    assert_ok(vrl_ledger_list(ledger, &leases));
    for (size_t i = 0; i < COUNT_OF(jumps); i++)
        assert_int_equal(vrl_listing_at(leases, i)->id, ids[i]);
    vrl_listing_free(leases);
}

static void an_elastic_holder_is_not_taken_for_silent(void **state)
{
    (void)state;
    vrl_lease_id id;
    uint64_t target_bytes;
    vrl_request request = {sizeof request, GIB, .ceiling_bytes = 8 * GIB};
    assert_ok(vrl_ledger_try_reserve(ledger, &request, &id));
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        jump_by(jumps[i]);
        assert_ok(vrl_ledger_target(ledger, id, &target_bytes));
        assert_int_equal(target_bytes, 8 * GIB);
        assert_int_equal(only_lease(ledger).target_bytes, 8 * GIB);
    }
}

/* It outlives a reboot, so its end is a date. */
static void only_keep_free_with_an_end_follows_the_wall_clock(void **state)
{
    (void)state;
    vrl_ledger *whole;
    setenv("VRAMLET_DEVICE", "host:10G", 1);
    assert_ok(vrl_ledger_open(NULL, NULL, &whole));
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        for (uint64_t duration_ns = 0; duration_ns <= HOUR; duration_ns += HOUR) {
            jump_by(0);
            assert_ok(vrl_ledger_keep_free(whole, GIB, duration_ns));
            jump_by(jumps[i]);
            assert_int_equal(usage_of(whole).keep_free_bytes,
                             duration_ns && jumps[i] > 0 ? 0 : GIB);
        }
    }
    vrl_ledger_close(whole);
}

static void jump_and_scan(void)
{
    assert_int_equal(find_files("new.*", NULL), 1);
    jump_by(jumps[0]);
    usage_of(ledger);
}

static void a_record_that_is_being_written_is_not_cleared_away(void **state)
{
    (void)state;
    amid_next_draft = jump_and_scan;
    hold(ledger, GIB);
    assert_int_equal(shift_seconds, jumps[0]);
}

static void one_that_was_abandoned_is(void **state)
{
    (void)state;
    char path[4096];
    snprintf(path, sizeof path, "%s/new.1", ledger_folder);
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        jump_by(0);
        assert_int_equal(mknod(path, S_IFREG | 0600, 0), 0);
        usage_of(ledger);
        assert_int_equal(find_files("new.*", NULL), 1);
        jump_by(jumps[i]);
        usage_of(ledger);
        assert_int_equal(find_files("new.*", NULL), 0);
    }
}

static int start(void **state)
{
    shift_seconds = 0;
    make_folder(state);
    ledger = open_ledger(ALL_THE_ROOM, 0);
    return 0;
}

static int end(void **state)
{
    vrl_ledger_close(ledger);
    return remove_folder(state);
}

#define CLOCK_TEST(test) cmocka_unit_test_setup_teardown(test, start, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CLOCK_TEST(a_lease_neither_ends_early_nor_lasts_longer),
        CLOCK_TEST(a_wait_takes_its_own_time),
        CLOCK_TEST(arrival_keeps_its_order),
        CLOCK_TEST(an_elastic_holder_is_not_taken_for_silent),
        CLOCK_TEST(only_keep_free_with_an_end_follows_the_wall_clock),
        CLOCK_TEST(a_record_that_is_being_written_is_not_cleared_away),
        CLOCK_TEST(one_that_was_abandoned_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
