/* The ledger's public API, within one process. */
#include "support.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t capacity_of(uint64_t total_bytes, double factor)
{
    vrl_ledger *ledger;
    vrl_ledger_options options = {.struct_size = sizeof options, .reserve_factor = factor};
    assert_ok(vrl_ledger_open_uuid("card", total_bytes, &options, &ledger));
    uint64_t bytes = usage_of(ledger).capacity_bytes;
    vrl_ledger_close(ledger);
    return bytes;
}

static void capacity_is_total_times_the_option_the_setting_or_the_default(void **state)
{
    (void)state;
    assert_int_equal(capacity_of(24000 * MIB, 0), 20400 * MIB);
    assert_int_equal(capacity_of(24000 * MIB, 0.85), 20400 * MIB);
    write_settings("reserve_factor = 0.5\n");
    assert_int_equal(capacity_of(24000 * MIB, 0), 12000 * MIB);
    assert_int_equal(capacity_of(24000 * MIB, 0.57), 13680 * MIB);
}

static void an_exact_fit_passes_and_one_byte_more_fails_with_the_figures(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10 * GIB, 0);
    hold(ledger, 6 * GIB);
    vrl_lease_id id = 1;
    assert_status(try_bytes(ledger, 4 * GIB + 1, &id), VRL_E_NO_ROOM);
    assert_int_equal(id, 0);
    assert_error_has("insufficient memory: 4 GiB was asked of card, but 6 GiB of the capacity of "
                     "10 GiB is reserved (1 B short)");
    const vrl_shortfall *figures = vrl_error_shortfall();
    assert_int_equal(figures->budget_bytes, 4 * GIB + 1);
    assert_int_equal(figures->reserved_bytes, 6 * GIB);
    assert_int_equal(figures->capacity_bytes, 10 * GIB);
    assert_int_equal(figures->available_bytes, 4 * GIB);

    id = hold(ledger, 4 * GIB);
    assert_int_equal(usage_of(ledger).available_bytes, 0);
    assert_ok(vrl_ledger_release(ledger, id));
    assert_int_equal(usage_of(ledger).available_bytes, 4 * GIB);
    assert_status(vrl_ledger_release(ledger, id), VRL_E_NOT_FOUND);
    assert_null(vrl_error_shortfall());
    vrl_ledger_close(ledger);
}

static void closing_releases_its_own_leases_and_leaves_no_file(void **state)
{
    (void)state;
    vrl_ledger *first = open_ledger(10, 0);
    vrl_ledger *second = open_ledger(10, 0);
    vrl_lease_id id = hold(first, 1);
    assert_ok(vrl_ledger_resize(first, id, 3));
    hold(first, 2);
    hold(second, 4);
    assert_status(vrl_ledger_release(second, id), VRL_E_NOT_FOUND);
    assert_int_equal(usage_of(second).reserved_bytes, 9);
    vrl_ledger_close(first);
    assert_int_equal(usage_of(second).reserved_bytes, 4);
    vrl_ledger_close(second);
    assert_int_equal(find_files("*", NULL), 0);
}

static void the_folder_is_made_for_every_user_whatever_the_umask(void **state)
{
    (void)state;
    mode_t mask = umask(077);
    vrl_ledger *ledger = open_ledger(10, 0);
    hold(ledger, 1);
    umask(mask);
    char path[4096];
    struct stat about;
    assert_int_equal(find_files("", path), 1);
    assert_int_equal(stat(path, &about), 0);
    assert_int_equal(about.st_mode & 07777, 01777);
    assert_int_equal(find_files("*", path), 1);
    assert_int_equal(stat(path, &about), 0);
    assert_int_equal(about.st_mode & 07777, 0644);
    vrl_ledger_close(ledger);
}

static void a_listing_has_each_field(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10 * GIB, 0);
    vrl_request request = {.struct_size = sizeof request,
                           .budget_bytes = GIB,
                           .task = "a\"\n\xff",
                           .priority = -2,
                           .flags = VRL_REQUEST_SERVICE};
    vrl_lease_id id;
    int64_t before_ns = clock_unix_ns();
    assert_ok(vrl_ledger_try_reserve(ledger, &request, &id));
    assert_ok(vrl_ledger_report_use(ledger, id, 3 * GIB));
    assert_int_equal(usage_of(ledger).reserved_bytes, 3 * GIB);
    vrl_listing *listing;
    assert_ok(vrl_ledger_list(ledger, &listing));
    vrl_ledger_close(ledger);

    assert_int_equal(vrl_listing_count(listing), 1);
    assert_null(vrl_listing_at(listing, 1));
    const vrl_reservation *shown = vrl_listing_at(listing, 0);
    assert_int_equal(shown->id, id);
    assert_string_equal(shown->task, request.task);
    assert_int_equal(shown->uid, geteuid());
    assert_true(geteuid() == 0 ? strcmp(shown->user, "root") == 0 : *shown->user);
    assert_int_equal(shown->pid, getpid());
    assert_int_equal(shown->budget_bytes, GIB);
    assert_int_equal(shown->actual_bytes, 3 * GIB);
    assert_int_equal(shown->priority, -2);
    assert_int_equal(shown->state, VRL_LEASE_OVER_BUDGET);
    assert_int_equal(shown->flags, VRL_RESERVATION_SERVICE | VRL_RESERVATION_ACTUAL_KNOWN);
    assert_in_range(shown->start_unix_ns, before_ns, clock_unix_ns());
    assert_in_range(shown->expiry_unix_ns, before_ns + DAY, clock_unix_ns() + DAY);
    vrl_listing_free(listing);
}

static void a_resize_succeeds_or_leaves_the_old_budget(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10, 0);
    vrl_lease_id id = hold(ledger, 2);
    hold(ledger, 3);
    assert_status(vrl_ledger_resize(ledger, id, 8), VRL_E_NO_ROOM);
    assert_int_equal(vrl_error_shortfall()->reserved_bytes, 3);
    assert_int_equal(usage_of(ledger).reserved_bytes, 5);
    assert_ok(vrl_ledger_resize(ledger, id, 6));
    assert_ok(vrl_ledger_resize(ledger, id, 7));
    assert_int_equal(usage_of(ledger).reserved_bytes, 10);
    assert_ok(vrl_ledger_resize(ledger, id, 1));
    assert_int_equal(usage_of(ledger).reserved_bytes, 4);
    assert_status(vrl_ledger_resize(ledger, id, 0), VRL_E_INVALID);
    vrl_ledger_close(ledger);
}

static void an_expired_lease_loses_its_promise_and_must_win_it_back(void **state)
{
    (void)state;
    vrl_ledger *brief = open_ledger(10, 400 * MILLISECOND);
    vrl_ledger *other = open_ledger(10, 0);
    vrl_lease_id id = hold(brief, 8);
    assert_ok(vrl_ledger_report_use(brief, id, 3));
    for (int i = 0; i < 6; i++) {
        clock_sleep(100 * MILLISECOND);
        assert_status(try_bytes(other, 3, NULL), VRL_E_NO_ROOM);
        assert_ok(vrl_ledger_renew(brief, id));
    }
    vrl_lease_id successor;
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = 7};
    assert_ok(vrl_ledger_reserve(other, &request, 10 * SECOND, &successor));
    assert_int_equal(usage_of(other).reserved_bytes, 10);

    assert_status(vrl_ledger_renew(brief, id), VRL_E_NO_ROOM);
    assert_int_equal(usage_of(other).reserved_bytes, 10);
    assert_ok(vrl_ledger_release(other, successor));
    assert_ok(vrl_ledger_renew(brief, id));
    assert_int_equal(usage_of(other).reserved_bytes, 8);
    vrl_ledger_close(brief);
    vrl_ledger_close(other);
}

static void a_quota_limits_reserving_and_growing(void **state)
{
    (void)state;
    write_settings("user_quota = 50%\n");
    vrl_ledger *ledger = open_ledger(10, 0);
    vrl_lease_id id = hold(ledger, 3);
    assert_status(try_bytes(ledger, 3, NULL), VRL_E_QUOTA);
    assert_error_has("user_quota");
    assert_status(try_bytes(ledger, 8, NULL), VRL_E_NO_ROOM);
    assert_status(vrl_ledger_resize(ledger, id, 6), VRL_E_QUOTA);
    assert_ok(vrl_ledger_resize(ledger, id, 5));
    vrl_ledger_close(ledger);
}

static bool give_up_at_once(void *context, const vrl_wait_progress *progress)
{
    assert_int_equal(progress->place, 1);
    assert_int_equal(progress->shortfall->reserved_bytes, 6);
    assert_non_null(strstr(progress->summary, "held by"));
    assert_int_equal(queue_length(context), 1);
    return false;
}

static void a_wait_ends_by_timeout_or_callback_or_at_once_and_leaves_nothing(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10, 0);
    hold(ledger, 6);
    vrl_lease_id id;
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = 5};
    uint64_t began_ns = clock_now_ns();
    assert_status(vrl_ledger_reserve(ledger, &request, 50 * MILLISECOND, &id), VRL_E_TIMEOUT);
    assert_true(clock_now_ns() - began_ns >= 50 * MILLISECOND);
    assert_int_equal(vrl_error_shortfall()->reserved_bytes, 6);

    request.on_wait = give_up_at_once;
    request.on_wait_context = ledger;
    assert_status(vrl_ledger_reserve(ledger, &request, VRL_WAIT_FOREVER, &id), VRL_E_CANCELLED);
    request.budget_bytes = 11;
    assert_status(vrl_ledger_reserve(ledger, &request, VRL_WAIT_FOREVER, &id), VRL_E_NO_ROOM);
    assert_true(vrl_error_shortfall()->can_never_fit);
    assert_int_equal(find_files("*", NULL), 1);
    vrl_ledger_close(ledger);
}

static void *wait_for_five(void *ledger)
{
    vrl_lease_id id;
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = 5};
    return (void *)(intptr_t)vrl_ledger_reserve(ledger, &request, 20 * SECOND, &id);
}

static void a_holder_may_grow_while_another_waits_and_a_shrink_lets_it_in(void **state)
{
    (void)state;
    write_settings("patience = 0\n");
    vrl_ledger *ledger = open_ledger(10, 0);
    vrl_lease_id id = hold(ledger, 6);
    pthread_t waiter;
    pthread_create(&waiter, NULL, wait_for_five, ledger);
    while (queue_length(ledger) == 0)
        clock_sleep(MILLISECOND);
    assert_ok(vrl_ledger_resize(ledger, id, 10));
    assert_ok(vrl_ledger_resize(ledger, id, 5));
    void *status;
    pthread_join(waiter, &status);
    assert_ok((vrl_status)(intptr_t)status);
    assert_int_equal(usage_of(ledger).reserved_bytes, 10);
    vrl_ledger_close(ledger);
}

static void the_profiler_counts_each_phase(void **state)
{
    (void)state;
    vrl_ledger *ledger;
    vrl_ledger_options options = {.struct_size = sizeof options, .flags = VRL_LEDGER_PROFILE};
    assert_ok(vrl_ledger_open(NULL, &options, &ledger));
    vrl_lease_id id = hold(ledger, GIB);
    vrl_request request = {.struct_size = sizeof request,
                           .budget_bytes = usage_of(ledger).capacity_bytes};
    assert_status(vrl_ledger_reserve(ledger, &request, 200 * MILLISECOND, &id), VRL_E_TIMEOUT);

    char report[1024];
    double shares = 0;
    vrl_phase_profile row = {.struct_size = sizeof row};
    assert_ok(vrl_ledger_profile_report(ledger, report, sizeof report));
    for (vrl_phase phase = VRL_PHASE_LOCK; phase <= VRL_PHASE_WAITING; phase++) {
        assert_ok(vrl_ledger_profile(ledger, phase, &row));
        assert_true(row.count > 0 && row.total_ns > 0);
        assert_true(row.count == 1 || (phase != VRL_PHASE_LOCK && phase != VRL_PHASE_UNLOCK));
        assert_non_null(strstr(report, row.name));
        shares += row.share;
    }
    assert_true(fabs(shares - 1) < 1e-9);
    assert_status(vrl_ledger_profile_report(ledger, report, 10), VRL_E_INVALID);
    vrl_ledger_close(ledger);

    ledger = open_ledger(10, 0);
    assert_status(vrl_ledger_profile(ledger, VRL_PHASE_LOCK, &row), VRL_E_INVALID);
    vrl_ledger_close(ledger);
}

static void structs_from_older_and_newer_callers_work(void **state)
{
    (void)state;
    vrl_ledger *ledger = open_ledger(10, 0);
    vrl_lease_id id;
    vrl_request older = {
        .struct_size = offsetof(vrl_request, task), .budget_bytes = 1, .flags = 99};
    assert_ok(vrl_ledger_try_reserve(ledger, &older, &id));
    struct {
        vrl_request request;
        uint64_t added;
    } newer = {{.struct_size = sizeof newer, .budget_bytes = 1}, 0};
    assert_ok(vrl_ledger_try_reserve(ledger, &newer.request, &id));
    newer.added = 1;
    assert_status(vrl_ledger_try_reserve(ledger, &newer.request, &id), VRL_E_INVALID);

    vrl_usage usage = {.struct_size = offsetof(vrl_usage, reserved_bytes), .reserved_bytes = 77};
    assert_ok(vrl_ledger_usage(ledger, &usage));
    assert_int_equal(usage.capacity_bytes, 10);
    assert_int_equal(usage.reserved_bytes, 77);
    assert_status(vrl_ledger_usage(ledger, &(vrl_usage){0}), VRL_E_INVALID);
    assert_error_has("sizeof(vrl_usage)");
    vrl_ledger_close(ledger);
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    vrl_ledger *ledger;
    const double factors[] = {-1, 1.01, NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        vrl_ledger_options options = {.struct_size = sizeof options, .reserve_factor = factors[i]};
        assert_status(vrl_ledger_open_uuid("card", 1, &options, &ledger), VRL_E_INVALID);
        assert_null(ledger);
    }
    assert_status(vrl_ledger_open_uuid("", 1, NULL, &ledger), VRL_E_INVALID);
    assert_status(vrl_ledger_open_uuid("a\nb", 1, NULL, &ledger), VRL_E_INVALID);
    assert_status(vrl_ledger_open_uuid("card", 0, NULL, &ledger), VRL_E_INVALID);
    vrl_ledger_options options = {.struct_size = sizeof options, .folder = "/dev/null/ledger"};
    assert_status(vrl_ledger_open_uuid("card", 1, &options, &ledger), VRL_E_SYSTEM);
    assert_error_has("/dev/null/ledger: Not a directory");

    ledger = open_ledger(10, 0);
    vrl_lease_id id;
    char long_name[VRL_MAX_TASK_BYTES + 2] = "";
    memset(long_name, 'x', sizeof long_name - 1);
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = 1, .task = long_name};
    assert_status(vrl_ledger_try_reserve(ledger, &request, &id), VRL_E_INVALID);
    request.task++;
    assert_ok(vrl_ledger_try_reserve(ledger, &request, &id));
    assert_status(try_bytes(ledger, 0, NULL), VRL_E_INVALID);
    assert_status(try_bytes(ledger, UINT64_MAX, NULL), VRL_E_INVALID);
    assert_status(try_bytes(NULL, 1, NULL), VRL_E_INVALID);
    assert_status(vrl_ledger_report_use(ledger, id, UINT64_MAX), VRL_E_INVALID);
    assert_int_equal(usage_of(ledger).reserved_bytes, 1);
    vrl_ledger_close(ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LEDGER_TEST(capacity_is_total_times_the_option_the_setting_or_the_default),
        LEDGER_TEST(an_exact_fit_passes_and_one_byte_more_fails_with_the_figures),
        LEDGER_TEST(closing_releases_its_own_leases_and_leaves_no_file),
        LEDGER_TEST(the_folder_is_made_for_every_user_whatever_the_umask),
        LEDGER_TEST(a_listing_has_each_field),
        LEDGER_TEST(a_resize_succeeds_or_leaves_the_old_budget),
        LEDGER_TEST(an_expired_lease_loses_its_promise_and_must_win_it_back),
        LEDGER_TEST(a_quota_limits_reserving_and_growing),
        LEDGER_TEST(a_wait_ends_by_timeout_or_callback_or_at_once_and_leaves_nothing),
        LEDGER_TEST(a_holder_may_grow_while_another_waits_and_a_shrink_lets_it_in),
        LEDGER_TEST(the_profiler_counts_each_phase),
        LEDGER_TEST(structs_from_older_and_newer_callers_work),
        LEDGER_TEST(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
