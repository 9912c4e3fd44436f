/* Copiers and pinned pools, when each step that can fail does. */
#include "faults/calls.h"
#include "rig.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define COPY_BYTES (10 * MIB)
#define BLOCKS 40

static char source[COPY_BYTES];
static char back[COPY_BYTES];
static char *on_card;

/* Each step is tried again once, and must then work. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        if ((call) != VRL_OK)                                                                      \
            assert_ok(call);                                                                       \
    } while (0)

static void use_everything(uint64_t seed)
{
    vrl_copier *copier;
    vrl_pinned_pool *pool;
    vrl_unified *unified;
    void *pinned;
    vrl_ticket ticket;
    vrl_copy blocks[BLOCKS];
    uint64_t free_bytes = card_free_bytes();
    STEP(vrl_copier_create(card, &(vrl_copier_options){sizeof(vrl_copier_options), 2, 0}, &copier));
    STEP(vrl_pinned_pool_create(card, NULL, &pool));
    STEP(vrl_pinned_alloc(pool, COPY_BYTES, &pinned));
    STEP(vrl_unified_create(
        card, &(vrl_unified_options){sizeof(vrl_unified_options), .size_bytes = MIB}, &unified));
    fill(source, COPY_BYTES, seed);
    memcpy(pinned, source, COPY_BYTES);
    for (uint64_t i = 0; i < BLOCKS; i++) {
        uint64_t at = (BLOCKS - 1 - i) * (COPY_BYTES / BLOCKS);
        blocks[i] =
            (vrl_copy){on_card + at, (i % 2 ? (char *)pinned : source) + at, COPY_BYTES / BLOCKS};
    }
    STEP(vrl_copy_start(copier, VRL_TO_DEVICE, blocks, BLOCKS, streams[0], &ticket));
    STEP(vrl_pinned_mark_used(pool, pinned, VRL_EVERY_STREAM));
    assert_ok(vrl_pinned_free(pool, pinned));
    STEP(vrl_pinned_alloc(pool, COPY_BYTES, &pinned));
    memset(pinned, 0, COPY_BYTES);
    STEP(vrl_copy_to_host(copier, back, on_card, COPY_BYTES, streams[0]));
    assert_int_equal(memcmp(back, source, COPY_BYTES), 0);
    assert_ok(vrl_copy_wait(copier, ticket, VRL_WAIT_FOREVER));
    vrl_unified_destroy(unified);
    vrl_pinned_pool_destroy(pool);
    vrl_copier_destroy(copier);
    assert_int_equal(fake_pinned_bytes(), 0);
    assert_int_equal(card_free_bytes(), free_bytes);
}

static void a_failed_allocation_loses_nothing(void **state)
{
    (void)state;
    unsigned n = 0;
    do {
        fault_arm((fault){.kinds = FAULT_MEMORY, .nth = ++n});
        use_everything(n);
    } while (fault_disarm());
    assert_in_range(n, 15, 100);
}

static void a_failed_driver_call_loses_nothing(void **state)
{
    (void)state;
    unsigned n = 0;
    do {
        fake_fail_call(++n);
        use_everything(n);
    } while (fake_disarm());
    assert_in_range(n, 12, 200);
}

static cu_result has_crashed(cu_event event)
{
    return event ? 700 : CU_E_INVALID_VALUE;
}

/* The stall stands for a kernel that has crashed, behind which nothing ever runs. */
static void a_crashed_card_ends_the_wait_and_frees_the_workers(void **state)
{
    (void)state;
    vrl_copier *copier;
    vrl_ticket ticket;
    stall crashed;
    cuda_api whole_driver = *driver_table();
    assert_ok(vrl_copier_create(card, NULL, &copier));
    stall_begin(&crashed, streams[0]);
    memset(back, 0, COPY_BYTES);
    vrl_copy outward = {back, on_card, COPY_BYTES};
    assert_ok(vrl_copy_start(copier, VRL_TO_HOST, &outward, 1, streams[0], &ticket));
    driver_table()->cuEventQuery = has_crashed;
    assert_status(vrl_copy_batch(copier, VRL_TO_HOST, &outward, 1, streams[0]), VRL_E_DRIVER);
    assert_error_has("(700)");
    assert_status(vrl_copy_wait(copier, ticket, VRL_WAIT_FOREVER), VRL_E_DRIVER);
    *driver_table() = whole_driver;
    stall_end(&crashed);
    vrl_copier_destroy(copier);
    assert_true(!back[0] && memcmp(back, back + 1, COPY_BYTES - 1) == 0);
}

static cu_result refuse_to_unpin(void *start)
{
    (void)start;
    return 999;
}

static bool is_mapped(void *start)
{
    return msync(start, MIB, MS_ASYNC) == 0;
}

/* Other memory there would pass for pinned, and copies would reach the old pages in its place. */
static void addresses_that_stay_pinned_are_never_used_again(void **state)
{
    (void)state;
    cuda_api whole_driver = *driver_table();
    assert_ok(vrl_pinned_pool_create(card, NULL, &pinned_pool));
    char *pinned = pin(COPY_BYTES);
    driver_table()->cuMemHostUnregister = refuse_to_unpin;
    vrl_pinned_pool_destroy(pinned_pool);
    *driver_table() = whole_driver;
    assert_true(is_mapped(pinned));
    assert_cu(cuMemHostUnregister(pinned));
}

/* As after cudaDeviceReset. */
static void addresses_that_the_driver_has_forgotten_are_freed(void **state)
{
    (void)state;
    assert_ok(vrl_pinned_pool_create(card, NULL, &pinned_pool));
    char *pinned = pin(COPY_BYTES);
    assert_cu(cuMemHostUnregister(pinned));
    vrl_pinned_pool_destroy(pinned_pool);
    assert_false(is_mapped(pinned));
}

static int start(void **state)
{
    rig_start(state);
    on_card = card_alloc(COPY_BYTES);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_allocation_loses_nothing),
        cmocka_unit_test(a_failed_driver_call_loses_nothing),
        cmocka_unit_test(a_crashed_card_ends_the_wait_and_frees_the_workers),
        cmocka_unit_test(addresses_that_stay_pinned_are_never_used_again),
        cmocka_unit_test(addresses_that_the_driver_has_forgotten_are_freed),
    };
    return cmocka_run_group_tests(tests, start, rig_stop);
}
