/* Four times the blocks cost about four times the work. The allocators are compiled into this test
 * with a call in each basic block, so work is counted and not timed. */
#include "rig.h"

#include "device/host/pages.h"
#include "heap/heap.h"

#include <sys/mman.h>

#define LAYOUTS 10
#define SPACER_BYTES (32 * GIB) /* more than a run uses, so that no two share addresses */
#define MOST_BLOCKS 16000

static uint64_t work;
static void *blocks[MOST_BLOCKS];
static uint64_t random_state;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void)
{
    work++;
}

void *__real_memmove(void *to, const void *from, size_t bytes);
void *__wrap_memmove(void *to, const void *from, size_t bytes);
void *__wrap_memmove(void *to, const void *from, size_t bytes)
{
    work += bytes / 64;
    return __real_memmove(to, from, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static uint64_t between(uint64_t least, uint64_t most)
{
    random_state = random_state * UINT64_C(6364136223846793005) + 1;
    return least + (random_state >> 33) % (most - least + 1);
}

static void make_holes(size_t count, uint64_t least_bytes, uint64_t most_bytes, cu_stream stream)
{
    for (size_t i = 0; i < count; i++)
        blocks[i] = take(between(least_bytes, most_bytes), stream);
    for (size_t i = 0; i < count; i += 2)
        give(blocks[i]);
}

static void grow_by(size_t count, uint64_t least_bytes, uint64_t most_bytes, cu_stream stream)
{
    for (size_t i = 0; i < count; i++)
        take(between(least_bytes, most_bytes), stream);
}

static void statistics_among_holes_of_nearly_one_size(size_t count)
{
    make_holes(count, 500000, 520000, NULL);
    for (size_t i = 0; i < count / 2; i++) {
        take(between(500000, 520000), NULL);
        assert_true(heap_stats().live_blocks > i);
    }
}

static void holes_just_too_small(size_t count)
{
    make_holes(count, 128 * KIB, 128 * KIB, NULL);
    grow_by(count / 2, 129 * KIB, 129 * KIB, NULL);
}

static void holes_just_too_small_on_another_stream(size_t count)
{
    make_holes(count, 512 * KIB, 512 * KIB, streams[0]);
    for (size_t i = 0; i < count / 4; i++) {
        give(take(512, streams[0]));
        grow_by(1, 513 * KIB, 513 * KIB, streams[0]);
        grow_by(1, 513 * KIB, 513 * KIB, streams[1]);
    }
}

static void holes_on_a_busy_stream(size_t count)
{
    stall busy;
    stall_begin(&busy, streams[0]);
    make_holes(count, 500000, 520000, streams[0]);
    grow_by(count / 2, 500000, 520000, streams[1]);
    stall_end(&busy);
}

static void holes_that_are_not_aligned(size_t count)
{
    take(512, NULL);
    make_holes(count, 4 * KIB, 4 * KIB, NULL);
    for (size_t i = 0; i < count / 2; i++) {
        vrl_block_request request = {
            .struct_size = sizeof request, .bytes = 4 * KIB, .alignment = 4 * KIB};
        assert_ok(vrl_heap_alloc_with(heap, &request, &blocks[0]));
    }
}

static void gaps_after_a_trim(size_t count)
{
    count /= 4;
    make_holes(count, 2 * MIB, 2 * MIB, NULL);
    assert_ok(vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER));
    grow_by(count / 4, 3 * MIB, 3 * MIB, NULL);
}

static void large_holes_that_must_be_joined(size_t count)
{
    count /= 16;
    make_holes(count, 12 * MIB, 12 * MIB, NULL);
    grow_by(count / 8, 13 * MIB, 13 * MIB, NULL);
}

static void pinned_buffers(size_t count)
{
    assert_ok(vrl_pinned_pool_create(card, NULL, &pinned_pool));
    for (size_t i = 0; i < count; i++)
        blocks[i] = pin(between(1, 4000));
    for (size_t i = 0; i < count; i += 2)
        assert_ok(vrl_pinned_free(pinned_pool, blocks[i]));
    for (size_t i = 0; i < count; i += 2)
        blocks[i] = pin(between(1, 4000));
    for (size_t i = 0; i < count; i++)
        assert_ok(vrl_pinned_free(pinned_pool, blocks[i]));
    vrl_pinned_pool_destroy(pinned_pool);
}

static void a_region_segment_by_segment(size_t count)
{
    vrl_region *region;
    count /= 4;
    vrl_region_options options = {.struct_size = sizeof options, .size_bytes = count * 2 * MIB};
    assert_ok(vrl_region_create(card, &options, &region));
    for (size_t i = 0; i < count; i++)
        assert_ok(vrl_region_back(region, i * 2 * MIB, 2 * MIB));
    for (size_t i = count; i-- > 0;)
        assert_ok(vrl_region_release(region, i * 2 * MIB, 2 * MIB, NULL));
    vrl_region_destroy(region);
}

/* With no room to grow, every hole must be found, however many are in front of it. */
static void the_searches_that_save_time_lose_no_hole(void **state)
{
    (void)state;
    const size_t count = 2048;
    for (size_t i = 0; i < count; i++)
        blocks[i] = take(i % 2 ? 512 : 64 * KIB + between(0, 7) * 512, streams[0]);
    assert_ok(vrl_heap_set_limit(heap, heap_stats().held_bytes));
    for (void *rest; vrl_heap_alloc(heap, 512, streams[0], &rest) == VRL_OK;)
        continue;
    size_t of_size[8] = {0};
    for (size_t i = 0; i < count; i += 2) {
        vrl_block_info info = {.struct_size = sizeof info};
        assert_ok(vrl_heap_find(heap, blocks[i], &info));
        of_size[info.bytes % (64 * KIB) / 512]++;
        give(blocks[i]);
    }
    for (size_t size = COUNT_OF(of_size); size-- > 1;) {
        for (size_t i = 0; i < of_size[size]; i++) {
            assert_int_equal(heap_stats().largest_hole_bytes, 64 * KIB + size * 512);
            take(64 * KIB + size * 512, streams[i % 2]);
        }
        assert_null(heap_find_fault(heap));
    }
    size_t taken = 0;
    vrl_block_request request = {
        .struct_size = sizeof request, .bytes = 512, .alignment = 64 * KIB};
    while (vrl_heap_alloc_with(heap, &request, &blocks[0]) == VRL_OK)
        taken++;
    assert_int_equal(taken, of_size[0]); /* a hole of 64 KiB has one such address */
}

typedef void shape(size_t count);

/* A tree's shape follows from the addresses. Where most work is on a few of its paths, one layout's
 * can be a third off, so that is summed over several. */
static uint64_t work_of(shape *run, size_t count)
{
    void *spacers[LAYOUTS];
    size_t layouts =
        run == gaps_after_a_trim || run == large_holes_that_must_be_joined ? LAYOUTS : 1;
    uint64_t counted = 0;
    for (size_t i = 0; i < layouts; i++) {
        void *folder = NULL;
        spacers[i] = pages_reserve(SPACER_BYTES);
        assert_non_null(spacers[i]);
        make_heap(&folder);
        random_state = work = 0;
        run(count);
        counted += work;
        end_heap(&folder);
    }
    for (size_t i = 0; i < layouts; i++)
        munmap(spacers[i], SPACER_BYTES);
    return counted;
}

/* Quadratic work would be 16 times as much. Seven leaves room for a logarithm, and for scans that
 * are cut short only when they grow long. */
static void is_linear(void **state)
{
    shape *run = (shape *)*state;
    uint64_t for_a_quarter = work_of(run, MOST_BLOCKS / 4);
    uint64_t for_all = work_of(run, MOST_BLOCKS);
    print_message("%llu and %llu steps\n", (unsigned long long)for_a_quarter,
                  (unsigned long long)for_all);
    assert_in_range(for_all, 2 * for_a_quarter, 7 * for_a_quarter);
}

#define SHAPE(run) {#run, is_linear, NULL, NULL, (void *)(run)}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HEAP_TEST(the_searches_that_save_time_lose_no_hole),
        SHAPE(statistics_among_holes_of_nearly_one_size),
        SHAPE(holes_just_too_small),
        SHAPE(holes_just_too_small_on_another_stream),
        SHAPE(holes_on_a_busy_stream),
        SHAPE(holes_that_are_not_aligned),
        SHAPE(gaps_after_a_trim),
        SHAPE(large_holes_that_must_be_joined),
        SHAPE(pinned_buffers),
        SHAPE(a_region_segment_by_segment),
    };
    return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
