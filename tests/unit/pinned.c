/* Pinned pools and unified memory, on the test driver or a real card. */
#include "rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define NOBODY 65534

static vrl_copier *copier;
static cuda_api whole_driver;
static char *on_card;

static void make_pool(uint64_t limit_bytes)
{
    vrl_pinned_options options = {sizeof options, limit_bytes, copier, 0};
    vrl_pinned_pool_destroy(pinned_pool);
    assert_ok(vrl_pinned_pool_create(card, &options, &pinned_pool));
}

static int begin(void **state)
{
    whole_driver = *driver_table();
    assert_ok(vrl_copier_create(card, NULL, &copier));
    make_pool(0);
    on_card = card_alloc(16 * MIB);
    return make_folder(state);
}

static int end(void **state)
{
    *driver_table() = whole_driver;
    vrl_pinned_pool_destroy(pinned_pool);
    pinned_pool = NULL;
    vrl_copier_destroy(copier);
    card_free(on_card);
    return remove_folder(state);
}

#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, begin, end)

static vrl_pinned_stats stats(void)
{
    vrl_pinned_stats figures = {.struct_size = sizeof figures};
    assert_ok(vrl_pinned_read_stats(pinned_pool, &figures));
    return figures;
}

static void unpin(void *buffer)
{
    assert_ok(vrl_pinned_free(pinned_pool, buffer));
}

static void it_pins_once_and_does_not_round_to_powers_of_two(void **state)
{
    (void)state;
    char *first = pin(275 * MIB + 1);
    assert_int_equal(stats().held_bytes, 276 * MIB);
    assert_int_equal(stats().live_bytes, 275 * MIB + 512);
    unpin(first);
    char *parts[] = {pin(100 * MIB), pin(1), pin(175 * MIB)};
    assert_ptr_equal(parts[2], first + 100 * MIB + 512);
    unpin(parts[0]);
    unpin(parts[2]);
    assert_ok(vrl_pinned_trim(pinned_pool, 0));
    assert_int_equal(stats().held_bytes, 276 * MIB);
    unpin(parts[1]);
    assert_ptr_equal(pin(276 * MIB), first);
    assert_int_equal(stats().pins, 1);
    unpin(first);
    assert_ok(vrl_pinned_trim(pinned_pool, 0));
    assert_int_equal(stats().held_bytes, 0);
    assert_int_equal(stats().peak_held_bytes, 276 * MIB);
}

static void buffers_that_keep_growing_do_not_pile_up(void **state)
{
    (void)state;
    for (uint64_t bytes = 20 * MIB; bytes <= 60 * MIB; bytes += 2 * MIB)
        unpin(pin(bytes));
    assert_in_range(stats().peak_held_bytes, 60 * MIB, 184 * MIB);
}

static void bad_frees_and_requests_are_named(void **state)
{
    (void)state;
    void *buffer = &buffer;
    assert_ok(vrl_pinned_alloc(pinned_pool, 0, &buffer));
    assert_null(buffer);
    assert_status(vrl_pinned_alloc(pinned_pool, UINT64_MAX, &buffer), VRL_E_INVALID);
    char *live = pin(4096);
    assert_status(vrl_pinned_free(pinned_pool, live + 512), VRL_E_INVALID);
    assert_status(vrl_pinned_free(pinned_pool, &buffer), VRL_E_INVALID);
    unpin(live);
    assert_status(vrl_pinned_free(pinned_pool, live), VRL_E_INVALID);
    assert_error_has("is no live buffer");
    assert_status(vrl_pinned_mark_used(pinned_pool, live, streams[0]), VRL_E_INVALID);
    unpin(NULL);
}

static void the_limit_holds_and_idle_slabs_make_way(void **state)
{
    (void)state;
    void *buffer;
    make_pool(64 * MIB);
    char *first = pin(40 * MIB);
    assert_status(vrl_pinned_alloc(pinned_pool, 30 * MIB, &buffer), VRL_E_HOST_OOM);
    assert_error_has("limit of 64 MiB: it holds 40 MiB, of which 40 MiB is live");
    unpin(first);
    assert_status(vrl_pinned_alloc(pinned_pool, 65 * MIB, &buffer), VRL_E_HOST_OOM);
    assert_int_equal(stats().held_bytes, 40 * MIB);
    pin(64 * MIB);
    assert_int_equal(stats().peak_held_bytes, 64 * MIB);

    make_pool(VRL_MAX_BYTES);
    assert_status(vrl_pinned_alloc(pinned_pool, 64 * KIB * GIB, &buffer), VRL_E_HOST_OOM);
    assert_error_has("64 TiB more would pass the m");
}

static void a_freed_buffer_waits_for_whatever_uses_it(void **state)
{
    (void)state;
    static char wanted[4 * MIB];
    for (uint64_t way = 0; way < 3; way++) {
        stall busy;
        make_pool(0);
        char *buffer = pin(4 * MIB);
        char *spare = pin(4 * MIB);
        fill(buffer, 4 * MIB, way);
        fill(wanted, 4 * MIB, way);
        stall_begin(&busy, streams[0]);
        if (way == 0) {
            vrl_copy halves[] = {{on_card + 2 * MIB, buffer + 2 * MIB, 2 * MIB},
                                 {on_card, buffer, 2 * MIB}};
            assert_ok(vrl_copy_start(copier, VRL_TO_DEVICE, halves, 2, streams[0], NULL));
        } else {
            assert_cu(cuMemcpyAsync((uintptr_t)on_card, (uintptr_t)buffer, 4 * MIB, streams[0]));
            assert_ok(vrl_pinned_mark_used(pinned_pool, buffer + 9,
                                           way == 1 ? streams[0] : VRL_EVERY_STREAM));
        }
        unpin(buffer);
        unpin(spare);
        assert_ptr_equal(pin(4 * MIB), spare);
        memset(pin(4 * MIB), 0, 4 * MIB);
        assert_int_equal(stats().pins, 3);
        stall_end(&busy);
        assert_on_card(on_card, wanted, 4 * MIB);
        assert_cu(cuCtxSynchronize());
        assert_ptr_equal(pin(4 * MIB), buffer);
    }
}

static void neighbours_that_are_copied_as_one_both_wait(void **state)
{
    (void)state;
    stall busy;
    char *first = pin(MIB);
    char *second = pin(MIB);
    assert_ptr_equal(second, first + MIB);
    vrl_copy both[] = {{first, on_card, MIB}, {second, on_card + MIB, MIB}};
    stall_begin(&busy, streams[0]);
    assert_ok(vrl_copy_start(copier, VRL_TO_HOST, both, 2, streams[0], NULL));
    unpin(second);
    assert_ptr_not_equal(pin(MIB), second);
    stall_end(&busy);
}

static void at_its_limit_it_waits_for_a_copy_rather_than_fail(void **state)
{
    (void)state;
    for (int is_old_driver = 0; is_old_driver < 2; is_old_driver++) {
        make_pool(4 * MIB);
        if (is_old_driver)
            driver_table()->cuCtxRecordEvent = NULL;
        char *buffer = pin(4 * MIB);
        assert_cu(cuLaunchHostFunc(streams[0], nap, NULL));
        assert_ok(vrl_pinned_mark_used(pinned_pool, buffer, VRL_EVERY_STREAM));
        unpin(buffer);
        assert_ptr_equal(pin(4 * MIB), buffer);
        assert_cu(cuStreamQuery(streams[0]));
    }
}

static cu_result refuse_to_register(void *start, size_t bytes, unsigned flags)
{
    return start && bytes && flags ? CU_E_NOT_SUPPORTED : CU_E_INVALID_VALUE;
}

static cu_result refuse_to_pin(void **start, size_t bytes, unsigned flags)
{
    return start && bytes && flags ? CU_E_OUT_OF_MEMORY : CU_E_INVALID_VALUE;
}

static void where_registering_is_refused_the_driver_pins(void **state)
{
    (void)state;
    static char ordinary[16 * MIB];
    void *none;
    driver_table()->cuMemHostRegister_v2 = refuse_to_register;
    char *buffer = pin(16 * MIB);
    assert_int_equal(stats().fallback_pins, 1);
    fill(buffer, 16 * MIB, 3);
    assert_ok(vrl_copy_to_device(copier, on_card, buffer, 16 * MIB, NULL));
    assert_ok(vrl_copy_to_host(copier, ordinary, on_card, 16 * MIB, NULL));
    assert_int_equal(memcmp(ordinary, buffer, 16 * MIB), 0);
    vrl_copier_stats ways = {.struct_size = sizeof ways};
    assert_ok(vrl_copier_read_stats(copier, &ways));
    assert_true(ways.direct_bytes == 16 * MIB && ways.staged_bytes == 16 * MIB);

    driver_table()->cuMemHostAlloc = refuse_to_pin;
    assert_status(vrl_pinned_alloc(pinned_pool, 8 * MIB, &none), VRL_E_HOST_OOM);
    assert_error_has("the driver would not pin 8 MiB");
    assert_int_equal(stats().held_bytes, 16 * MIB);
}

static void *churn(void *argument)
{
    vrl_stream stream = streams[(uintptr_t)argument % 3];
    char *place = on_card + (uintptr_t)argument * 2 * MIB;
    for (int round = 0; round < 300; round++) {
        uint64_t bytes = 1 + random_u64() % (MIB >> round % 12);
        char mark = (char)random_u64();
        void *sent;
        void *seen;
        if (vrl_pinned_alloc(pinned_pool, bytes, &sent) != VRL_OK)
            return "no buffer";
        vrl_copy inward = {place, memset(sent, mark, bytes), bytes};
        if (vrl_copy_start(copier, VRL_TO_DEVICE, &inward, 1, stream, NULL) != VRL_OK ||
            vrl_pinned_free(pinned_pool, sent) != VRL_OK ||
            vrl_pinned_alloc(pinned_pool, bytes, &seen) != VRL_OK ||
            vrl_copy_to_host(copier, memset(seen, ~mark, bytes), place, bytes, stream) != VRL_OK)
            return "a call failed";
        if (*(char *)seen != mark || memcmp(seen, (char *)seen + 1, bytes - 1) != 0)
            return "wrong bytes";
        if (vrl_pinned_free(pinned_pool, seen) != VRL_OK ||
            (round % 100 == 0 && vrl_pinned_trim(pinned_pool, 0) != VRL_OK))
            return "a call failed";
    }
    return "right";
}

static void threads_never_get_each_others_buffers(void **state)
{
    (void)state;
    pthread_t threads[6];
    for (uintptr_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, (void *)i), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *verdict;
        pthread_join(threads[i], &verdict);
        assert_string_equal(verdict, "right");
    }
    assert_ok(vrl_pinned_trim(pinned_pool, 0));
    assert_int_equal(stats().held_bytes + stats().live_bytes, 0);
}

/* Root may lock any amount, so this is another user for the while. */
static void the_lock_limit_binds_the_host_device_and_not_a_card(void **state)
{
    (void)state;
    vrl_device *host;
    vrl_pinned_pool *locked;
    vrl_pinned_pool *unlocked;
    void *buffer;
    struct rlimit before;
    uid_t user = geteuid();
    vrl_pinned_options no_lock = {sizeof no_lock, .flags = VRL_PINNED_NO_MLOCK};
    assert_ok(vrl_device_open("host:1G", &host));
    assert_ok(vrl_pinned_pool_create(host, NULL, &locked));
    assert_ok(vrl_pinned_pool_create(host, &no_lock, &unlocked));
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){5 * MIB, before.rlim_max}), 0);
    assert_true(user != 0 || seteuid(NOBODY) == 0);

    vrl_status within = vrl_pinned_alloc(locked, 4 * MIB, &buffer);
    vrl_status without = vrl_pinned_alloc(unlocked, 64 * MIB, &buffer);
    vrl_status for_card = vrl_pinned_alloc(pinned_pool, 64 * MIB, &buffer);
    vrl_status beyond = vrl_pinned_alloc(locked, 2 * MIB, &buffer);
    assert_int_equal(seteuid(user) | setrlimit(RLIMIT_MEMLOCK, &before), 0);
    assert_int_equal(within | without | for_card, VRL_OK);
    assert_status(beyond, VRL_E_HOST_OOM);
    assert_error_has("2 MiB more would pass the lock limit of 5 MiB (ulimit -l), of which 4 MiB");
    assert_int_equal(stats().fallback_pins, 0);
    vrl_pinned_pool_destroy(locked);
    vrl_pinned_pool_destroy(unlocked);
    vrl_device_close(host);
}

static vrl_status make_unified(uint64_t bytes, vrl_ledger *ledger, vrl_lease_id lease,
                               vrl_unified **out)
{
    vrl_unified_options options = {sizeof options, bytes, ledger, lease};
    return vrl_unified_create(card, &options, out);
}

static int range_says(const char *start, int name)
{
    int answer;
    assert_cu(cuMemRangeGetAttribute(&answer, sizeof answer, name, (uintptr_t)start, 4 * MIB));
    return answer;
}

static void unified_memory_moves_takes_advice_and_keeps_its_bytes(void **state)
{
    (void)state;
    static char wanted[8 * MIB];
    vrl_unified *memory;
    assert_ok(make_unified(8 * MIB, NULL, 0, &memory));
    char *start = vrl_unified_address(memory);
    fill(start, 8 * MIB, 1);
    fill(wanted, 8 * MIB, 1);
    assert_ok(vrl_unified_prefetch(memory, 0, 8 * MIB, VRL_TO_DEVICE, streams[0]));
    assert_cu(cuStreamSynchronize(streams[0]));
    assert_int_equal(range_says(start, CU_RANGE_PREFETCHED_TO), 0);
    assert_on_card(start, wanted, 8 * MIB);
    assert_ok(vrl_unified_prefetch(memory, 4 * MIB, 4 * MIB, VRL_TO_HOST, NULL));
    assert_cu(cuCtxSynchronize());
    assert_int_equal(range_says(start + 4 * MIB, CU_RANGE_PREFETCHED_TO), CU_THE_HOST);

    assert_ok(vrl_unified_advise(memory, 0, 4 * MIB, VRL_ADVICE_PREFER_HOST));
    assert_int_equal(range_says(start, CU_RANGE_PLACE), CU_THE_HOST);
    for (vrl_advice advice = VRL_ADVICE_USED_BY_DEVICE; advice > VRL_ADVICE_NONE; advice--)
        assert_ok(vrl_unified_advise(memory, 0, 4 * MIB, advice));
    assert_int_equal(range_says(start, CU_RANGE_READ_MOSTLY), 1);
    assert_int_equal(range_says(start, CU_RANGE_PLACE) | range_says(start, CU_RANGE_USED_BY), 0);
    assert_ok(vrl_unified_advise(memory, 0, 4 * MIB, VRL_ADVICE_NONE));
    assert_int_equal(range_says(start, CU_RANGE_READ_MOSTLY), 0);
    assert_int_equal(range_says(start, CU_RANGE_PLACE), CU_NOWHERE);
    assert_int_equal(range_says(start, CU_RANGE_USED_BY), CU_NOWHERE);
    assert_int_equal(memcmp(start, wanted, 8 * MIB), 0);

    assert_status(vrl_unified_advise(memory, 0, 8, 5), VRL_E_INVALID);
    assert_status(vrl_unified_prefetch(memory, 1, 8 * MIB, VRL_TO_HOST, NULL), VRL_E_INVALID);
    assert_status(vrl_unified_prefetch(memory, UINT64_MAX, 2, VRL_TO_HOST, NULL), VRL_E_INVALID);
    vrl_unified_destroy(memory);
}

static void unified_memory_is_charged_to_its_lease(void **state)
{
    (void)state;
    vrl_ledger *ledger;
    vrl_unified *first;
    vrl_unified *second;
    assert_ok(vrl_ledger_open(card, NULL, &ledger));
    vrl_lease_id lease = hold(ledger, 64 * MIB);
    assert_ok(make_unified(40 * MIB, ledger, lease, &first));
    assert_status(make_unified(40 * MIB, ledger, lease, &second), VRL_E_DEVICE_OOM);
    assert_error_has("the lease of 64 MiB has 24 MiB left");
    assert_null(second);
    assert_status(make_unified(MIB, ledger, lease + 1, &second), VRL_E_NOT_FOUND);
    vrl_unified_destroy(first);
    assert_ok(make_unified(64 * MIB, ledger, lease, &second));
    vrl_unified_destroy(second);
    vrl_ledger_close(ledger);
}

static cu_result must_not_be_asked(cu_address *address, size_t bytes, unsigned flags)
{
    fail_msg("the driver was asked for %zu bytes with flags %u at %p", bytes, flags,
             (void *)address);
    return CU_E_OUT_OF_MEMORY;
}

/* The driver's call is taken out, so that even a faulty check cannot ask a real card for it. */
static void more_unified_memory_than_is_free_is_never_asked_for(void **state)
{
    (void)state;
    vrl_unified *first;
    vrl_unified *second;
    assert_ok(make_unified(256 * MIB, NULL, 0, &first));
    driver_table()->cuMemAllocManaged = must_not_be_asked;
    assert_status(make_unified(card_free_bytes() + 64 * MIB, NULL, 0, &second), VRL_E_DEVICE_OOM);
    assert_status(make_unified(card_free_bytes() - 128 * MIB, NULL, 0, &second), VRL_E_DEVICE_OOM);
    assert_error_has("less this process's other 256 MiB");
    assert_status(make_unified(0, NULL, 0, &second), VRL_E_INVALID);

    driver_table()->cuMemPrefetchAsync = NULL;
    char *rest = card_alloc(card_free_bytes() - 128 * MIB);
    assert_status(vrl_unified_prefetch(first, 0, 256 * MIB, VRL_TO_DEVICE, NULL), VRL_E_DEVICE_OOM);
    card_free(rest);
    vrl_unified_destroy(first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(it_pins_once_and_does_not_round_to_powers_of_two),
        POOL_TEST(buffers_that_keep_growing_do_not_pile_up),
        POOL_TEST(bad_frees_and_requests_are_named),
        POOL_TEST(the_limit_holds_and_idle_slabs_make_way),
        POOL_TEST(a_freed_buffer_waits_for_whatever_uses_it),
        POOL_TEST(neighbours_that_are_copied_as_one_both_wait),
        POOL_TEST(at_its_limit_it_waits_for_a_copy_rather_than_fail),
        POOL_TEST(where_registering_is_refused_the_driver_pins),
        POOL_TEST(threads_never_get_each_others_buffers),
        POOL_TEST(the_lock_limit_binds_the_host_device_and_not_a_card),
        POOL_TEST(unified_memory_moves_takes_advice_and_keeps_its_bytes),
        POOL_TEST(unified_memory_is_charged_to_its_lease),
        POOL_TEST(more_unified_memory_than_is_free_is_never_asked_for),
    };
    return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
