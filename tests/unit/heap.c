/* The heap on one stream, on the test driver or a real card. */
#include "rig.h"

#include "heap/trace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void any_size_and_alignment_is_served(void **state)
{
    (void)state;
    const uint64_t sizes[] = {8, 513, MIB, MIB + 8, 37 * MIB};
    void *blocks[COUNT_OF(sizes)][34];
    uint64_t live_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (unsigned bit = 0; bit < 34; bit += 3) {
            vrl_block_request request = {
                .struct_size = sizeof request, .bytes = sizes[i], .alignment = UINT64_C(1) << bit};
            assert_ok(vrl_heap_alloc_with(heap, &request, &blocks[i][bit]));
            assert_int_equal((uintptr_t)blocks[i][bit] % max_u64(request.alignment, 512), 0);
            stamp(blocks[i][bit], sizes[i], i * 64 + bit);
            live_bytes += sizes[i];
        }
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (unsigned bit = 0; bit < 34; bit += 3)
            assert_stamped(blocks[i][bit], sizes[i], i * 64 + bit);
    assert_int_equal(heap_stats().live_bytes, live_bytes);
    assert_true(heap_stats().held_bytes < live_bytes + 128 * MIB);
    assert_null(take(0, NULL));
    give(NULL);
}

static void a_double_or_foreign_free_is_an_error_that_changes_nothing(void **state)
{
    (void)state;
    int foreign;
    char *kept = take(3 * MIB, NULL);
    void *freed = take(100, NULL);
    give(freed);
    void *wrong[] = {freed, kept + 512, kept + 1, &foreign};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_status(vrl_heap_free(heap, wrong[i], NULL), VRL_E_INVALID);
        assert_error_has("freed already, or is not from this heap");
        assert_status(vrl_heap_mark_used(heap, wrong[i], NULL, streams[0]), VRL_E_INVALID);
    }
    assert_int_equal(heap_stats().live_bytes, 3 * MIB);
    assert_int_equal(heap_stats().live_blocks, 1);
}

static void bad_requests_are_named(void **state)
{
    (void)state;
    void *address = &address;
    assert_status(vrl_heap_alloc(heap, UINT64_MAX, NULL, &address), VRL_E_DEVICE_OOM);
    assert_error_has("more than the whole device");
    assert_null(address);
    assert_status(vrl_heap_alloc(NULL, 1, NULL, &address), VRL_E_INVALID);
    assert_status(vrl_heap_alloc(heap, 1, NULL, NULL), VRL_E_INVALID);
    assert_status(vrl_heap_alloc(heap, 1, VRL_STREAM_OF_BLOCK, &address), VRL_E_INVALID);
    vrl_block_request request = {.struct_size = sizeof request, .bytes = 1, .alignment = 768};
    assert_status(vrl_heap_alloc_with(heap, &request, &address), VRL_E_INVALID);
    assert_error_has("power of two");
    request = (vrl_block_request){.struct_size = sizeof request, .bytes = 1, .pool = 9};
    assert_status(vrl_heap_alloc_with(heap, &request, &address), VRL_E_NOT_FOUND);
    assert_status(vrl_heap_pool_release(heap, 0), VRL_E_NOT_FOUND);
    assert_status(vrl_heap_end_capture(heap), VRL_E_INVALID);
    assert_status(vrl_heap_set_limit(heap, UINT64_MAX), VRL_E_INVALID);
    assert_int_equal(heap_stats().held_bytes, 0);
}

static void under_a_limit_of_1_gib_512_mib_are_followed_by_768(void **state)
{
    (void)state;
    assert_ok(vrl_heap_set_limit(heap, GIB));
    give(take(512 * MIB, streams[0]));
    give(take(768 * MIB, streams[0]));
    give(take(GIB, streams[1]));
    assert_int_equal(heap_stats().peak_held_bytes, GIB);
}

/* Every other one of eight blocks is freed, under a limit that they filled. */
static void fragment(void *blocks[8])
{
    assert_ok(vrl_heap_set_limit(heap, 8 * (48 * MIB)));
    for (size_t i = 0; i < 8; i++)
        stamp(blocks[i] = take(48 * MIB, NULL), 48 * MIB, i);
    for (size_t i = 0; i < 8; i += 2)
        give(blocks[i]);
}

static void scattered_holes_serve_one_block_and_then_need_no_driver(void **state)
{
    (void)state;
    void *blocks[8];
    fragment(blocks);
    assert_int_equal(heap_stats().largest_hole_bytes, 48 * MIB);
    void *joined = take(4 * (48 * MIB), NULL);
    stamp(joined, 4 * (48 * MIB), 99);
    vrl_heap_stats before = heap_stats();
    for (int round = 0; round < 100; round++) {
        give(joined);
        give(take(20 * MIB, NULL));
        joined = take(4 * (48 * MIB) - round * MIB, NULL);
    }
    vrl_heap_stats after = heap_stats();
    assert_int_equal(after.segment_maps, before.segment_maps);
    assert_int_equal(after.event_records + after.queries, 0);

    stamp(joined, 93 * MIB, 98);
    assert_ok(vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER));
    assert_in_range(heap_stats().held_bytes, (192 + 93) * MIB, (192 + 93 + 8) * MIB);
    assert_stamped(joined, 93 * MIB, 98);
    for (size_t i = 1; i < 8; i += 2)
        assert_stamped(blocks[i], 48 * MIB, i);
}

static void small_and_large_blocks_get_each_others_memory(void **state)
{
    (void)state;
    void *small[256];
    uint64_t maps = 0;
    assert_ok(vrl_heap_set_limit(heap, 256 * MIB));
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(small); i++)
            small[i] = take(MIB, streams[0]);
        for (size_t i = 0; i < COUNT_OF(small); i++)
            give(small[i]);
        void *large = take(256 * MIB, streams[0]);
        stamp(large, 256 * MIB, 5);
        assert_stamped(large, 256 * MIB, 5);
        give(large);
        maps = round ? maps : heap_stats().segment_maps;
        assert_int_equal(heap_stats().segment_maps, maps);
    }
    assert_int_equal(heap_stats().created_bytes, 256 * MIB);
}

static void a_trim_gives_back_down_to_what_is_asked(void **state)
{
    (void)state;
    uint64_t before;
    uint64_t after;
    void *kept = take(10 * MIB, NULL);
    stamp(kept, 10 * MIB, 3);
    give(take(500 * MIB, NULL));
    give(take(100, streams[0]));
    assert_ok(vrl_device_free_bytes(card, &before));
    assert_ok(vrl_heap_trim(heap, 200 * MIB, VRL_WAIT_FOREVER));
    assert_in_range(heap_stats().held_bytes, 192 * MIB, 200 * MIB);
    assert_ok(vrl_heap_trim(heap, 0, 0));
    assert_int_equal(heap_stats().held_bytes, 10 * MIB);
    assert_ok(vrl_device_free_bytes(card, &after));
    assert_in_range(after - before, 500 * MIB, 508 * MIB);
    assert_stamped(kept, 10 * MIB, 3);

    assert_int_equal(heap_stats().peak_live_bytes, 510 * MIB);
    assert_ok(vrl_heap_reset_peaks(heap));
    assert_int_equal(heap_stats().peak_live_bytes, 10 * MIB);
    assert_int_equal(heap_stats().peak_held_bytes, 10 * MIB);
}

static void a_refusal_tells_the_figures_and_the_neighbours(void **state)
{
    (void)state;
    vrl_ledger *ledger;
    vrl_lease_id other;
    void *address;
    assert_ok(vrl_ledger_open(card, NULL, &ledger));
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = GIB, .task = "a\033[2Jb"};
    assert_ok(vrl_ledger_try_reserve(ledger, &request, &other));
    vrl_heap_options options = {
        .struct_size = sizeof options, .ledger = ledger, .lease = hold(ledger, 100 * MIB)};
    vrl_heap *leased;
    assert_ok(vrl_heap_create(card, &options, &leased));
    assert_ok(vrl_heap_alloc(leased, 59 * MIB, NULL, &address));

    assert_status(vrl_heap_alloc(leased, 50 * MIB, NULL, &address), VRL_E_DEVICE_OOM);
    assert_error_has("asked for 50 MiB with 59 MiB live, 60 MiB held and 100 MiB allowed");
    assert_error_has("the lease of 100 MiB has 40 MiB left");
    assert_error_has("Other leases: \"a\\x1b[2Jb\" of ");
    assert_error_has(", 1 GiB. ");
    assert_ok(vrl_heap_set_limit(leased, 200 * MIB));
    assert_status(vrl_heap_alloc(leased, GIB, NULL, &address), VRL_E_DEVICE_OOM);
    assert_error_has("would pass the lease's room of 100 MiB");
    assert_ok(vrl_ledger_resize(ledger, options.lease, 110 * MIB));
    assert_ok(vrl_heap_alloc(leased, 50 * MIB, NULL, &address));
    vrl_heap_destroy(leased);
    vrl_ledger_close(ledger);
}

static void a_full_card_is_a_refusal_and_the_heap_goes_on(void **state)
{
    (void)state;
    uint64_t free_bytes;
    void *address;
    void *blocks[8];
    cu_address hog;
    fragment(blocks);
    assert_ok(vrl_heap_set_limit(heap, 0));
    assert_ok(vrl_device_free_bytes(card, &free_bytes));
    assert_cu(cuMemAlloc_v2(&hog, free_bytes - 256 * MIB));
    assert_status(vrl_heap_alloc(heap, GIB, NULL, &address), VRL_E_DEVICE_OOM);
    assert_error_has("CUDA_ERROR_OUT_OF_MEMORY");
    assert_error_has("The card has ");
    assert_int_equal(heap_stats().held_bytes, 8 * (48 * MIB));
    assert_int_equal(heap_stats().refusals, 1);
    stamp(take(320 * MIB, NULL), 320 * MIB, 1);
    assert_cu(cuMemFree_v2(hog));
}

static void blocks_are_found_by_any_of_their_addresses(void **state)
{
    (void)state;
    char summary[VRL_HEAP_SUMMARY_BYTES];
    vrl_block_info info = {.struct_size = sizeof info};
    take(700, NULL);
    char *second = take(3000, streams[1]);
    assert_ok(vrl_heap_find(heap, second + 2999, &info));
    assert_ptr_equal(info.address, second);
    assert_ptr_equal(info.stream, streams[1]);
    assert_int_equal(info.bytes, 3000);
    give(second);
    assert_status(vrl_heap_find(heap, second, &info), VRL_E_NOT_FOUND);
    assert_ok(vrl_heap_summary(heap, summary, sizeof summary));
    assert_non_null(strstr(summary, "700 B in 1 blocks (peak 3.61 KiB)"));
    assert_status(vrl_heap_summary(heap, summary, 20), VRL_E_INVALID);
}

static void its_own_trace_reads_back(void **state)
{
    (void)state;
    char path[2048];
    trace recorded;
    snprintf(path, sizeof path, "%s.trace", ledger_folder);
    void *early = take(11, NULL);
    assert_ok(vrl_heap_start_trace(heap, path));
    assert_status(vrl_heap_start_trace(heap, path), VRL_E_INVALID);
    for (uint64_t i = 1; i <= 10000; i++)
        give(take(i, i % 2 ? streams[0] : NULL));
    give(early);
    assert_ok(vrl_heap_stop_trace(heap));
    take(5, NULL);

    FILE *file = fopen(path, "r");
    assert_ok(trace_read(file, &recorded));
    assert_int_equal(recorded.lines.count, 20002);
    assert_int_equal(recorded.stream_count, 2);
    assert_int_equal(recorded.events.items[0].bytes, 11);
    assert_int_equal(recorded.events.items[19999].bytes, 10000);
    assert_true(recorded.events.items[20001].is_free && recorded.events.items[20001].slot == 0);
    trace_free(&recorded);
    fclose(file);
}

static void a_full_disk_fails_the_trace_and_no_allocation(void **state)
{
    (void)state;
    assert_status(vrl_heap_start_trace(heap, "/proc/no/such"), VRL_E_SYSTEM);
    assert_ok(vrl_heap_start_trace(heap, "/dev/full"));
    for (int i = 0; i < 10000; i++)
        give(take(64, NULL));
    assert_status(vrl_heap_stop_trace(heap), VRL_E_SYSTEM);
    assert_error_has("No space left");
    assert_ok(vrl_heap_stop_trace(heap));
}

static void a_forked_child_is_told_and_harms_nothing(void **state)
{
    (void)state;
    void *kept = take(MIB, NULL);
    give(take(64, NULL));
    stamp(kept, MIB, 4);
    pid_t child = fork();
    if (child == 0) {
        void *address;
        bool is_right = vrl_heap_alloc(heap, 64, NULL, &address) == VRL_E_UNSUPPORTED &&
                        vrl_heap_free(heap, kept, NULL) == VRL_OK &&
                        vrl_heap_trim(heap, 0, 0) == VRL_E_UNSUPPORTED;
        vrl_heap_destroy(heap);
        _exit(is_right ? 0 : 1);
    }
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    assert_stamped(kept, MIB, 4);
}

enum {
    THREADS = 8,
    ROUNDS = 20000
};
static _Atomic(void *) handed_over;

static void *churn(void *argument)
{
    unsigned random = (unsigned)(uintptr_t)argument;
    vrl_stream stream = streams[random % COUNT_OF(streams)];
    void *own[16] = {0};
    uintptr_t failures = 0;
    for (int round = 0; round < ROUNDS; round++) {
        void **slot = &own[rand_r(&random) % COUNT_OF(own)];
        void *freed = round % 7 ? *slot : atomic_exchange(&handed_over, *slot);
        failures += vrl_heap_free(heap, freed, VRL_STREAM_OF_BLOCK) != VRL_OK;
        uint64_t bytes = 1 + rand_r(&random) % (round % 5 ? 64 * KIB : 8 * MIB);
        failures += vrl_heap_alloc(heap, bytes, stream, slot) != VRL_OK;
        if (round % 5000 == 0)
            failures += vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER) != VRL_OK;
    }
    for (size_t i = 0; i < COUNT_OF(own); i++)
        failures += vrl_heap_free(heap, own[i], stream) != VRL_OK;
    return (void *)failures;
}

static void threads_share_a_heap(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, (void *)i), 0);
    for (size_t i = 0; i < THREADS; i++) {
        void *failures;
        pthread_join(threads[i], &failures);
        assert_null(failures);
    }
    give(handed_over);
    assert_ok(vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER));
    assert_int_equal(heap_stats().allocations, THREADS * ROUNDS);
    assert_int_equal(heap_stats().held_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HEAP_TEST(any_size_and_alignment_is_served),
        HEAP_TEST(a_double_or_foreign_free_is_an_error_that_changes_nothing),
        HEAP_TEST(bad_requests_are_named),
        HEAP_TEST(under_a_limit_of_1_gib_512_mib_are_followed_by_768),
        HEAP_TEST(scattered_holes_serve_one_block_and_then_need_no_driver),
        HEAP_TEST(small_and_large_blocks_get_each_others_memory),
        HEAP_TEST(a_trim_gives_back_down_to_what_is_asked),
        HEAP_TEST(a_refusal_tells_the_figures_and_the_neighbours),
        HEAP_TEST(a_full_card_is_a_refusal_and_the_heap_goes_on),
        HEAP_TEST(blocks_are_found_by_any_of_their_addresses),
        HEAP_TEST(its_own_trace_reads_back),
        HEAP_TEST(a_full_disk_fails_the_trace_and_no_allocation),
        HEAP_TEST(a_forked_child_is_told_and_harms_nothing),
        HEAP_TEST(threads_share_a_heap),
    };
    return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
