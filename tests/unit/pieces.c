/* What a swap copies and what it skips. A wrong skip is silent corruption, so these run on a real
 * card too. */
#include "rig.h"
#include "swapping.h"

#include "device/host/system.h"
#include "swap/fingerprint.h"
#include "swap/fingerprint_kernel.h"
#include "swap/host_space.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#pragma weak fake_fail_any_call
#pragma weak fake_disarm

#define SEGMENT (2 * MIB)
#define SEGMENTS 4
#define WHOLE (SEGMENTS * SEGMENT)
#define RESERVED (2 * PIECE_BYTES)

static const cu_segment_options on_card = {.type = CU_ALLOCATION_PINNED,
                                           .location = {CU_LOCATION_DEVICE, 0}};
static cuda_api counting;
static uint64_t bytes_out;
static cu_address base;
static uint64_t mapped_bytes;
static unsigned char *wanted; /* what the card should hold */

static cu_result count_copy(cu_address to, cu_address from, size_t bytes, cu_stream stream)
{
    bytes_out += from - base < RESERVED ? bytes : 0;
    return cuMemcpyAsync(to, from, bytes, stream);
}

/* New memory may hold anything. */
static cu_result grant_dirty(cu_address address, size_t bytes, const cu_access *access,
                             size_t count)
{
    cu_result result = cuMemSetAccess(address, bytes, access, count);
    if (result == CU_OK)
        result = cuMemsetD8Async(address, 0xa5, 4096, streams[0]);
    return result == CU_OK ? cuStreamSynchronize(streams[0]) : result;
}

static void set_available_ram(uint64_t bytes)
{
    char path[PATH_MAX];
    mkdir(system_path("/proc", path), 0700);
    int fd = creat(system_path("/proc/meminfo", path), 0600);
    assert_true(
        dprintf(fd, "MemTotal: 524288 kB\nMemAvailable: %ju kB\n", (uintmax_t)(bytes / KIB)) > 0);
    assert_int_equal(close(fd), 0);
}

/* The margin of a machine of that size. */
static void leave_ram(uint64_t bytes)
{
    set_available_ram(16 * MIB + bytes);
}

static int begin(void **state)
{
    make_folder(state);
    assert_int_equal(mkdir(ledger_folder, 0700), 0);
    system_root = ledger_folder;
    leave_ram(GIB);
    counting = *driver_table();
    counting.cuMemcpyAsync = count_copy;
    counting.cuMemSetAccess = grant_dirty;
    vmm_driver = &counting;
    bytes_out = mapped_bytes = 0;
    wanted = calloc(1, RESERVED);
    return wanted ? cuMemAddressReserve(&base, RESERVED, 0, 0, 0) : 1;
}

static int end(void **state)
{
    assert_cu(vmm_unmap(base, mapped_bytes));
    pieces_free_released();
    assert_int_equal(pieces_usage().ram_bytes | pieces_usage().disk_bytes, 0);
    free(wanted);
    system_root = "";
    remove_folder(state);
    return cuMemAddressFree(base, RESERVED);
}

static void store(uint64_t at, uint64_t bytes)
{
    assert_ok(vrl_device_write(card, (char *)(uintptr_t)base + at, wanted + at, bytes));
    assert_cu(cuCtxSynchronize());
}

static void add_segment(uint64_t bytes, bool is_zero)
{
    cu_segment handle;
    cu_access access = {on_card.location, CU_ACCESS_READ_WRITE};
    assert_cu(vmm_create_movable(&handle, bytes, &on_card, 0));
    assert_cu(vmm_map(base + mapped_bytes, bytes, 0, handle, 0));
    assert_cu(cuMemSetAccess(base + mapped_bytes, bytes, &access, 1));
    assert_cu(vmm_note_access(base + mapped_bytes, bytes, &access, 1));
    assert_cu(vmm_release(handle));
    if (!is_zero)
        fill(wanted + mapped_bytes, bytes, mapped_bytes / MIB);
    store(mapped_bytes, bytes);
    mapped_bytes += bytes;
}

static void add_segments(void)
{
    for (size_t i = 0; i < SEGMENTS; i++)
        add_segment(SEGMENT, false);
}

static void come_back(void)
{
    assert_ok(swap_in(has_room));
    assert_int_equal(vmm_usage_of(0).swapped_bytes, 0);
    assert_on_card((void *)(uintptr_t)base, wanted, mapped_bytes);
}

/* Returns how much was copied out. */
static uint64_t round_trip(uint64_t bytes)
{
    bytes_out = 0;
    assert_ok(move_out(bytes));
    assert_int_equal(vmm_usage_of(0).swapped_bytes, min_u64(bytes, mapped_bytes));
    come_back();
    return bytes_out;
}

static void flip(uint64_t bit)
{
    wanted[bit / 8] ^= (unsigned char)(1U << bit % 8);
    store(bit / 8, 1);
}

static void exchange(uint64_t first, uint64_t second, uint64_t bytes)
{
    for (uint64_t i = 0; i < bytes; i++) {
        unsigned char kept = wanted[first + i];
        wanted[first + i] = wanted[second + i];
        wanted[second + i] = kept;
    }
    store(first, bytes);
    store(second, bytes);
}

static bool is_any(const segment *self)
{
    return self;
}

static fingerprint print_of_first_piece(void)
{
    card_link link;
    window_list all = {0};
    assert_ok(card_link_open(0, &link));
    assert_ok(windows_list(0, is_any, &all));
    fingerprints_update(&link, &all);
    card_link_close(&link);
    fingerprint print = all.items[0].segment->pieces->items[0].print;
    free(all.items);
    assert_true(print.is_known);
    return print;
}

static void assert_print_has_changed(fingerprint *before)
{
    fingerprint now = print_of_first_piece();
    assert_true(now.words[0] != before->words[0] || now.words[1] != before->words[1]);
    *before = now;
}

static void only_what_has_changed_is_copied_again(void **state)
{
    (void)state;
    add_segments();
    assert_int_equal(round_trip(SWAP_ALL), WHOLE);
    assert_int_equal(round_trip(SWAP_ALL), 0);
    flip(8 * WHOLE - 1);
    assert_int_equal(round_trip(SWAP_ALL), SEGMENT);
    flip(8 * WHOLE - 1); /* back to an older content */
    assert_int_equal(round_trip(SWAP_ALL), SEGMENT);
    exchange(0, 8, 8);
    assert_int_equal(round_trip(SWAP_ALL), SEGMENT);
    exchange(0, SEGMENT, SEGMENT);
    assert_int_equal(round_trip(SWAP_ALL), 2 * SEGMENT);
    assert_int_equal(pieces_usage().ram_bytes, WHOLE);
}

/* Each place that the kernel treats in its own way: word, lane, pair, tile and block. */
static void any_flipped_bit_or_exchange_changes_the_fingerprint(void **state)
{
    (void)state;
    uint64_t bytes = is_real_card() ? PIECE_BYTES : SEGMENT;
    add_segment(bytes, false);
    fingerprint print = print_of_first_piece();
    for (uint64_t i = 0, bit = 0; i < (is_real_card() ? 5000 : 100); i++) {
        flip(i == 1 ? 8 * bytes - 1 : bit);
        assert_print_has_changed(&print);
        bit = (bit + UINT64_C(0x9e3779b97f4a7c15)) % (8 * bytes - 1);
    }
    for (uint64_t apart = 4; apart < bytes; apart *= 2) {
        exchange(0, apart, min_u64(apart, 8));
        assert_print_has_changed(&print);
        exchange(0, apart, apart);
        assert_print_has_changed(&print);
    }
}

/* With a key of zeros, a word whose partner is zero would not count. */
static void one_bit_among_zeros_counts_wherever_it_is(void **state)
{
    (void)state;
    uint64_t bytes = is_real_card() ? PIECE_BYTES : SEGMENT;
    add_segment(bytes, true);
    fingerprint print = print_of_first_piece();
    for (uint64_t bit = 63; bit < 8 * bytes; bit = 2 * bit + 1) {
        assert_true(print_of_first_piece().is_zero);
        flip(bit);
        assert_print_has_changed(&print);
        assert_false(print.is_zero);
        flip(bit);
    }
}

static void zeros_take_no_room_and_come_back_as_zeros(void **state)
{
    (void)state;
    add_segment(SEGMENT, false);
    add_segment(PIECE_BYTES + SEGMENT, true);
    assert_int_equal(round_trip(SWAP_ALL), SEGMENT);
    flip(8 * mapped_bytes - 1);
    memset(wanted, 0, SEGMENT);
    store(0, SEGMENT);
    assert_ok(move_out(SWAP_ALL));
    host_space_free_spare((host_usage){UINT64_MAX, UINT64_MAX});
    assert_int_equal(pieces_usage().ram_bytes, SEGMENT);
    come_back();
}

static void zeros_go_first_and_then_what_is_unchanged(void **state)
{
    (void)state;
    add_segments();
    assert_int_equal(round_trip(2 * SEGMENT), 2 * SEGMENT);
    add_segment(SEGMENT, true);
    assert_int_equal(round_trip(3 * SEGMENT), 0);
    for (size_t i = 0; i < SEGMENTS; i++)
        flip(8 * i * SEGMENT);
    assert_int_equal(round_trip(3 * SEGMENT), 2 * SEGMENT);
    assert_int_equal(pieces_usage().ram_bytes, 2 * SEGMENT);
}

static void a_huge_segment_stays_if_small_ones_are_enough(void **state)
{
    (void)state;
    add_segment(PIECE_BYTES + 4 * SEGMENT, true);
    add_segments();
    assert_int_equal(round_trip(SEGMENT), SEGMENT);
}

/* As when a sibling that has woken writes to memory that it shares. */
static void what_is_chosen_by_an_old_look_is_looked_at_again(void **state)
{
    (void)state;
    add_segment(SEGMENT, true);
    assert_int_equal(round_trip(SWAP_ALL), 0);
    flip(0);
    assert_ok(swap_prepare((uint64_t[MAX_ORDINALS]){SWAP_ALL}, false));
    assert_ok(swap_out(ignore_release));
    come_back();
}

static cu_result launch_nothing(cu_function function, unsigned grid_x, unsigned grid_y,
                                unsigned grid_z, unsigned block_x, unsigned block_y,
                                unsigned block_z, unsigned shared_bytes, cu_stream stream,
                                void **arguments, void **extra)
{
    return function && grid_x + grid_y + grid_z + block_x + block_y + block_z + shared_bytes &&
                   stream && !arguments && !extra
               ? CU_OK
               : CU_E_INVALID_VALUE;
}

static void where_the_kernel_does_not_run_all_is_copied(void **state)
{
    (void)state;
    add_segments();
    assert_int_equal(round_trip(SWAP_ALL), WHOLE);
    counting.cuLaunchKernel = NULL;
    assert_int_equal(round_trip(SWAP_ALL), WHOLE);
    counting.cuLaunchKernel = launch_nothing;
    assert_int_equal(round_trip(SWAP_ALL), WHOLE);
    assert_int_equal(round_trip(SWAP_ALL), WHOLE);
}

static void what_ram_cannot_hold_goes_to_disk_and_stays_there_while_unchanged(void **state)
{
    (void)state;
    add_segment(SEGMENT, false);
    add_segment(PART_BYTES + SEGMENT, false);
    leave_ram(SEGMENT);
    assert_int_equal(round_trip(SWAP_ALL), mapped_bytes);
    assert_int_equal(pieces_usage().ram_bytes, SEGMENT);
    assert_int_equal(pieces_usage().disk_bytes, PART_BYTES + SEGMENT);
    assert_int_equal(round_trip(SWAP_ALL), 0);
    flip(8 * mapped_bytes - 1);
    assert_int_equal(round_trip(SWAP_ALL), PART_BYTES + SEGMENT);
    assert_int_equal(pieces_usage().disk_bytes, PART_BYTES + SEGMENT);
}

static void ram_that_is_taken_after_the_claim_is_not_touched(void **state)
{
    (void)state;
    add_segments();
    assert_ok(swap_prepare((uint64_t[MAX_ORDINALS]){SWAP_ALL}, true));
    leave_ram(0);
    assert_ok(swap_out(ignore_release));
    assert_int_equal(pieces_usage().ram_bytes, 0);
    assert_int_equal(pieces_usage().disk_bytes, WHOLE);
    come_back();
}

static void under_pressure_spare_copies_go_and_others_spill(void **state)
{
    (void)state;
    add_segments();
    assert_ok(move_out(SWAP_ALL));
    host_space_note_running(false);
    assert_int_equal(host_space_pressure().spill_bytes, 0);
    set_available_ram(12 * MIB - SEGMENT);
    assert_int_equal(host_space_pressure().spill_bytes, SEGMENT);
    host_space_free_spare((host_usage){UINT64_MAX, UINT64_MAX});
    host_space_spill(SEGMENT);
    assert_int_equal(pieces_usage().ram_bytes, WHOLE - SEGMENT);
    assert_int_equal(pieces_usage().disk_bytes, SEGMENT);

    come_back();
    host_space_note_running(true);
    set_available_ram(64 * MIB - SEGMENT);
    host_space_free_spare(host_space_pressure().spare);
    assert_int_equal(pieces_usage().ram_bytes, WHOLE - 2 * SEGMENT);
    leave_ram(GIB);
    assert_int_equal(round_trip(SWAP_ALL), SEGMENT);
}

static unsigned grants_left;

static bool has_some_room(cu_device ordinal, uint64_t bytes)
{
    return has_room(ordinal, bytes) && grants_left && grants_left--;
}

static void what_came_back_early_leaves_again_with_no_copy(void **state)
{
    (void)state;
    add_segments();
    assert_ok(move_out(SWAP_ALL));
    grants_left = 3;
    assert_ok(swap_in(has_some_room));
    assert_int_equal(vmm_usage_of(0).swapped_bytes, SEGMENT);
    assert_int_equal(round_trip(SWAP_ALL), 0);
}

/* It may report a failure, but must leave nothing for the leak checker. */
static cu_result destroy_event(cu_event event)
{
    cu_result result = cuEventDestroy_v2(event);
    if (result != CU_OK)
        cuEventDestroy_v2(event);
    return result;
}

static void *swap_most(void *out_status)
{
    vrl_status status = move_out(4 * SEGMENT);
    *(vrl_status *)out_status = status == VRL_OK ? swap_in(has_room) : status;
    return NULL;
}

/* Among the pieces are zeros, unchanged and changed ones, and one that goes to disk. */
static void each_step_of_a_partial_swap_may_fail(void **state)
{
    (void)state;
    add_segments();
    if (is_real_card())
        skip();
    add_segment(SEGMENT, true);
    counting.cuMemSetAccess = cuMemSetAccess;
    counting.cuEventDestroy_v2 = destroy_event;
    unsigned step = 1;
    for (bool has_failed = true; has_failed; step++) {
        leave_ram(GIB);
        host_space_free_spare((host_usage){UINT64_MAX, UINT64_MAX});
        (void)round_trip(3 * SEGMENT);
        leave_ram(0);
        flip(8 * SEGMENT * (step % SEGMENTS) + step);
        fake_fail_any_call(step);
        vrl_status status;
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, swap_most, &status), 0);
        pthread_join(thread, NULL);
        has_failed = fake_disarm();
        assert_true(has_failed || status == VRL_OK);
        assert_null(table_validate(vmm_lock()));
        vmm_unlock();
        if (step % 2)
            assert_ok(move_out(SWAP_ALL));
        come_back();
    }
    assert_true(step > 40);
}

#define PIECE_TEST(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PIECE_TEST(only_what_has_changed_is_copied_again),
        PIECE_TEST(any_flipped_bit_or_exchange_changes_the_fingerprint),
        PIECE_TEST(one_bit_among_zeros_counts_wherever_it_is),
        PIECE_TEST(zeros_take_no_room_and_come_back_as_zeros),
        PIECE_TEST(zeros_go_first_and_then_what_is_unchanged),
        PIECE_TEST(a_huge_segment_stays_if_small_ones_are_enough),
        PIECE_TEST(what_is_chosen_by_an_old_look_is_looked_at_again),
        PIECE_TEST(where_the_kernel_does_not_run_all_is_copied),
        PIECE_TEST(what_ram_cannot_hold_goes_to_disk_and_stays_there_while_unchanged),
        PIECE_TEST(ram_that_is_taken_after_the_claim_is_not_touched),
        PIECE_TEST(under_pressure_spare_copies_go_and_others_spill),
        PIECE_TEST(what_came_back_early_leaves_again_with_no_copy),
        PIECE_TEST(each_step_of_a_partial_swap_may_fail),
    };
    return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
