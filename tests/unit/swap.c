/* The process's table of segments and swapping, with no preload around them. */
#include "rig.h"
#include "swapping.h"

#include "vmm/exports.h"
#include "vmm/process.h"

#include <unistd.h>

#define SEGMENT (4 * MIB)
#define SLOTS 4

static const cu_segment_options on_card = {.type = CU_ALLOCATION_PINNED,
                                           .share_as = CU_SHARE_AS_DESCRIPTOR,
                                           .location = {CU_LOCATION_DEVICE, 0}};
static cu_address base;

static int reserve_addresses(void **state)
{
    (void)state;
    vmm_driver = driver_table();
    return cuMemAddressReserve(&base, SLOTS * SEGMENT, 0, 0, 0);
}

static int check_nothing_is_left(void **state)
{
    (void)state;
    vmm_usage usage = vmm_usage_of(0);
    assert_int_equal(
        usage.created_bytes | usage.movable_bytes | usage.swapped_bytes | usage.staying_bytes, 0);
    assert_int_equal(vmm_lock()->record_count, 0);
    vmm_unlock();
    return cuMemAddressFree(base, SLOTS * SEGMENT);
}

static char *slot(size_t index)
{
    return (char *)(uintptr_t)(base + index * SEGMENT);
}

static void map_at(size_t index, cu_segment handle)
{
    cu_access access = {on_card.location, CU_ACCESS_READ_WRITE};
    assert_cu(vmm_map(base + index * SEGMENT, SEGMENT, 0, handle, 0));
    assert_cu(cuMemSetAccess(base + index * SEGMENT, SEGMENT, &access, 1));
    assert_cu(vmm_note_access(base + index * SEGMENT, SEGMENT, &access, 1));
}

/* Its mapping alone keeps it. */
static void fill_slot(size_t index, __typeof__(vmm_create) *create)
{
    cu_segment handle;
    assert_cu(create(&handle, SEGMENT, &on_card, 0));
    map_at(index, handle);
    assert_cu(vmm_release(handle));
    stamp(slot(index), SEGMENT, index + 1);
}

static void assert_swapped(size_t segments)
{
    assert_int_equal(vmm_usage_of(0).swapped_bytes, segments * SEGMENT);
    assert_null(table_validate(vmm_lock()));
    vmm_unlock();
}

static void swap_out_takes_whole_segments_until_it_has_enough(void **state)
{
    (void)state;
    for (size_t i = 0; i < SLOTS; i++)
        fill_slot(i, vmm_create_movable);
    assert_ok(move_out(0));
    assert_swapped(0);
    assert_ok(move_out(SEGMENT + 1));
    assert_swapped(2);
    assert_ok(move_out(SEGMENT));
    assert_swapped(3);
    assert_int_equal(vmm_usage_of(0).movable_bytes, SEGMENT);

    assert_ok(swap_in(has_room));
    assert_swapped(0);
    for (size_t i = 0; i < SLOTS; i++)
        assert_stamped(slot(i), SEGMENT, i + 1);
    assert_cu(vmm_unmap(base, SLOTS * SEGMENT));
}

static void one_unmap_may_cover_resident_and_swapped_segments(void **state)
{
    (void)state;
    for (size_t i = 0; i < SLOTS; i++)
        fill_slot(i, i % 2 ? vmm_create_movable : vmm_create);
    assert_ok(move_out(SWAP_ALL));
    assert_swapped(SLOTS / 2);
    assert_stamped(slot(2), SEGMENT, 3);
    assert_int_equal(vmm_unmap(base + SEGMENT + SEGMENT / 2, SEGMENT / 2), CU_E_INVALID_VALUE);
    assert_cu(vmm_unmap(base, SLOTS * SEGMENT));
}

static void a_retained_handle_makes_an_alias_that_moves_with_its_segment(void **state)
{
    (void)state;
    cu_segment handle;
    fill_slot(0, vmm_create_movable);
    assert_cu(vmm_retain(&handle, slot(0) + MIB));
    map_at(1, handle);
    assert_cu(vmm_release(handle));
    assert_int_equal(vmm_release(handle), CU_E_INVALID_VALUE);
    assert_ok(move_out(SWAP_ALL));
    assert_swapped(1);
    assert_ok(swap_in(has_room));
    assert_stamped(slot(1), SEGMENT, 1);
    stamp(slot(1), SEGMENT, 9);
    assert_stamped(slot(0), SEGMENT, 9);
    assert_cu(vmm_unmap(base, 2 * SEGMENT));
}

static void an_exported_segment_stays_and_counts_until_its_descriptor_is_closed(void **state)
{
    (void)state;
    cu_segment handle;
    int fd;
    assert_cu(vmm_create_movable(&handle, SEGMENT, &on_card, 0));
    assert_cu(vmm_export(&fd, handle, CU_SHARE_AS_DESCRIPTOR, 0));
    assert_ok(move_out(SWAP_ALL));
    assert_swapped(0);
    assert_int_equal(vmm_usage_of(0).stays, STAYS_SHARED);
    assert_cu(vmm_release(handle));
    exports_sweep();
    assert_int_equal(exports_bytes(0), SEGMENT);
    close(fd);
    exports_sweep();
    assert_int_equal(exports_bytes(0), 0);
}

#define SWAP_TEST(test)                                                                            \
    cmocka_unit_test_setup_teardown(test, reserve_addresses, check_nothing_is_left)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SWAP_TEST(swap_out_takes_whole_segments_until_it_has_enough),
        SWAP_TEST(one_unmap_may_cover_resident_and_swapped_segments),
        SWAP_TEST(a_retained_handle_makes_an_alias_that_moves_with_its_segment),
        SWAP_TEST(an_exported_segment_stays_and_counts_until_its_descriptor_is_closed),
    };
    return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
