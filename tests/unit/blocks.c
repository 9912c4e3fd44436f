/* The block pool, on the test driver or a real card. */
#include "rig.h"

#define BLOCK_BYTES (2 * MIB)

static vrl_blocks *pool;

static int end(void **state)
{
    vrl_blocks_destroy(pool);
    pool = NULL;
    return remove_folder(state);
}

#define BLOCKS_TEST(test) cmocka_unit_test_setup_teardown(test, make_folder, end)

static vrl_blocks_options of_size(uint64_t size_bytes, uint64_t block_bytes)
{
    return (vrl_blocks_options){sizeof(vrl_blocks_options), size_bytes, .block_bytes = block_bytes};
}

static vrl_blocks_stats now(void)
{
    vrl_blocks_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrl_blocks_read_stats(pool, &stats));
    return stats;
}

static void any_free_block_serves_any_request(void **state)
{
    (void)state;
    uint32_t ids[4][250];
    uint64_t free_bytes = card_free_bytes();
    vrl_blocks_options options = of_size(GIB, BLOCK_BYTES);
    assert_ok(vrl_blocks_create(card, &options, &pool));
    assert_int_equal(free_bytes - card_free_bytes(), GIB);
    for (size_t i = 0; i < 3; i++)
        assert_ok(vrl_blocks_take(pool, 150, ids[i]));
    assert_ok(vrl_blocks_free(pool, ids[0], 150));
    assert_ok(vrl_blocks_free(pool, ids[2], 150));
    assert_ok(vrl_blocks_take(pool, 250, ids[3]));
    assert_status(vrl_blocks_take(pool, 250, ids[0]), VRL_E_DEVICE_OOM);
    assert_error_has("112 of 512 are free");
    assert_true(now().used_blocks == 400 && now().peak_used_blocks == 450);
    assert_ok(vrl_blocks_take(pool, 112, ids[0]));
    for (uint32_t id = 0; id < 512; id++)
        assert_int_equal(vrl_blocks_references(pool, id), 1);
    stamp(vrl_blocks_address(pool, 511), BLOCK_BYTES, 3);
    assert_stamped(vrl_blocks_address(pool, 511), BLOCK_BYTES, 3);
    assert_null(vrl_blocks_address(pool, 512));
}

static void a_bad_list_changes_no_count(void **state)
{
    (void)state;
    uint32_t ids[4];
    vrl_blocks_options options = of_size(400, 100);
    assert_ok(vrl_blocks_create(card, &options, &pool));
    assert_ok(vrl_blocks_take(pool, 3, ids));
    assert_ok(vrl_blocks_share(pool, &ids[1], 1));
    assert_status(vrl_blocks_free(pool, (uint32_t[]){1, 2, 0, 2}, 4), VRL_E_INVALID);
    assert_error_has("block 2 is free");
    assert_status(vrl_blocks_share(pool, (uint32_t[]){0, 4}, 2), VRL_E_INVALID);
    assert_error_has("block 4 is outside");
    assert_status(vrl_blocks_share(pool, (uint32_t[]){3}, 1), VRL_E_INVALID);
    assert_true(now().used_blocks == 3 && now().shared_blocks == 1);
    assert_ok(vrl_blocks_free(pool, ids, 3));
    assert_true(now().used_blocks == 1 && now().shared_blocks == 0);
    assert_ok(vrl_blocks_take(pool, 3, ids));
    assert_int_equal(1 << ids[0] | 1 << ids[1] | 1 << ids[2], 0xd);

    vrl_blocks *other;
    vrl_blocks_options bad[] = {of_size(1, 0), of_size(1, 2), of_size(GIB, 1),
                                of_size(UINT64_MAX, UINT64_MAX)};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_status(vrl_blocks_create(card, &bad[i], &other), VRL_E_INVALID);
}

static void on_demand_it_holds_what_is_used_and_heeds_its_lease(void **state)
{
    (void)state;
    uint32_t ids[40];
    vrl_blocks_options options = of_size(128 * MIB, BLOCK_BYTES);
    assert_ok(vrl_ledger_open(card, NULL, &options.ledger));
    options.lease = hold(options.ledger, 64 * MIB);
    assert_status(vrl_blocks_create(card, &options, &pool), VRL_E_DEVICE_OOM);
    options.flags = VRL_BLOCKS_ON_DEMAND;
    assert_ok(vrl_blocks_create(card, &options, &pool));
    assert_int_equal(now().held_bytes, 0);
    assert_ok(vrl_blocks_take(pool, 3, ids));
    assert_status(vrl_blocks_take(pool, 30, ids), VRL_E_DEVICE_OOM);
    assert_true(now().used_blocks == 3 && now().held_bytes == 3 * BLOCK_BYTES);
    assert_ok(vrl_blocks_take(pool, 29, ids));
    stamp(vrl_blocks_address(pool, ids[28]), BLOCK_BYTES, 1);
    vrl_blocks_destroy(pool);
    pool = NULL;
    vrl_ledger_close(options.ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BLOCKS_TEST(any_free_block_serves_any_request),
        BLOCKS_TEST(a_bad_list_changes_no_count),
        BLOCKS_TEST(on_demand_it_holds_what_is_used_and_heeds_its_lease),
    };
    return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
