/* The public calls of devices, allocators, caches and copiers, when each call that they make fails.
 * Most stories are told on the test driver's card and on the host device, and under a lease. */
#include "faults/sweep.h"

#include "heap/heap.h"
#include "heap/trace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SEGMENT_BYTES (2 * MIB)

static vrl_device *device;
static vrl_device *peer;
static vrl_ledger *ledger;
static vrl_lease_id lease;

static void write_word(void *address, uint64_t word)
{
    assert_cu(cuStreamSynchronize(NULL));
    assert_ok(vrl_device_write(device, address, &word, sizeof word));
}

static uint64_t read_word(const void *address)
{
    uint64_t word;
    assert_cu(cuStreamSynchronize(NULL));
    assert_ok(vrl_device_read(device, &word, address, sizeof word));
    return word;
}

/* What others see. A refund that could not be written shows after the holder's next write. */
static uint64_t charged_bytes(void)
{
    assert_ok(vrl_ledger_renew(ledger, lease));
    return only_lease(ledger).actual_bytes;
}

static void take_a_lease_on(vrl_device *chosen)
{
    device = chosen;
    assert_ok(vrl_ledger_open(device, NULL, &ledger));
    lease = hold(ledger, 64 * MIB);
}

static void sweep_on(vrl_device *chosen, story told, const char *also_reaches)
{
    char reaches[256];
    snprintf(reaches, sizeof reaches, "%s %s", told.reaches, also_reaches);
    told.reaches = reaches;
    take_a_lease_on(chosen);
    sweep(told);
    vrl_ledger_close(ledger);
}

static void sweep_on_both(story told, const char *card_reaches, const char *host_reaches)
{
    vrl_device *host;
    assert_ok(vrl_device_open("host:1G", &host));
    sweep_on(card, told, card_reaches);
    sweep_on(host, told, host_reaches);
    vrl_device_close(host);
}

static void describe_nothing(void)
{
}

static void use_devices(void)
{
    vrl_device *opened;
    uint64_t bytes, word = 0;
    int index;
    STEP(vrl_device_open("host:1G", &opened));
    LAST_STEP(vrl_device_close, opened);
    setenv("CUDA_VISIBLE_DEVICES", vrl_device_uuid(peer), 1);
    STEP(vrl_device_open("any", &opened));
    unsetenv("CUDA_VISIBLE_DEVICES");
    assert_string_equal(vrl_device_uuid(opened), vrl_device_uuid(peer));
    LAST_STEP(vrl_device_close, opened);

    char *there = card_alloc(sizeof word);
    STEP(vrl_device_open("0", &opened));
    STEP(vrl_device_cuda_index(opened, &index));
    STEP(vrl_device_free_bytes(opened, &bytes));
    STEP(vrl_device_own_bytes(opened, &bytes));
    STEP(vrl_device_write(opened, there, &bytes, sizeof bytes));
    STEP(vrl_device_order_streams(opened, NULL, streams[0]));
    STEP(vrl_device_read(opened, &word, there, sizeof word));
    assert_true(index == 0 && bytes > 0 && word == bytes);
    LAST_STEP(vrl_device_close, opened);
    card_free(there);
}

static void a_device_opens_or_holds_nothing(void **state)
{
    (void)state;
    sweep((story){use_devices, describe_nothing, "calloc reallocarray strdup"});
}

static vrl_region *region;

static void describe_region(void)
{
    if (region)
        assert_ok(vrl_region_settle(region, VRL_WAIT_FOREVER));
    for (uint64_t at = 0; region && at < 8 * SEGMENT_BYTES; at += SEGMENT_BYTES)
        if (vrl_region_is_backed(region, at))
            note("[%" PRIu64 "] ", at / SEGMENT_BYTES);
    note("holds %" PRIu64, charged_bytes());
    assert_int_equal(charged_bytes(), region ? region_stats(region).held_bytes : 0);
}

static void use_a_region(void)
{
    vrl_region_stats stats = {.struct_size = sizeof stats};
    vrl_region_options options = {sizeof options, 8 * SEGMENT_BYTES, .ledger = ledger,
                                  .lease = lease};
    STEP(vrl_region_create(device, &options, &region));
    char *start = vrl_region_address(region);
    STEP(vrl_region_back(region, SEGMENT_BYTES, SEGMENT_BYTES));
    write_word(start + SEGMENT_BYTES, 7);
    if (device == card)
        STEP(vrl_region_allow_peer(region, peer));
    STEP(vrl_region_back(region, 0, 3 * SEGMENT_BYTES));
    STEP(vrl_region_move(region, 0, 4 * SEGMENT_BYTES, 2 * SEGMENT_BYTES, NULL));
    STEP(vrl_region_release(region, 2 * SEGMENT_BYTES, 3 * SEGMENT_BYTES, NULL));
    STEP(vrl_region_settle(region, VRL_WAIT_FOREVER));
    STEP(vrl_region_read_stats(region, &stats));
    assert_int_equal(read_word(start + 5 * SEGMENT_BYTES), 7);
    LAST_STEP(vrl_region_destroy, region);
}

static void a_region_changes_whole(void **state)
{
    (void)state;
    sweep_on_both((story){use_a_region, describe_region, "calloc pwrite"}, "driver", "mmap mremap");
}

/* A failed call may change which free memory is held. */
static void describe_heap(void)
{
    vrl_heap_stats stats = heap ? heap_stats() : (vrl_heap_stats){0};
    const char *flaw = heap ? heap_find_fault(heap) : NULL;
    assert_string_equal(flaw ? flaw : "sound", "sound");
    assert_int_equal(charged_bytes(), heap && heap->account.ledger ? stats.held_bytes : 0);
    note("%" PRIu64 " blocks of %" PRIu64 " bytes", stats.live_blocks, stats.live_bytes);
}

static void use_a_heap(void)
{
    void *blocks[4];
    vrl_block_info info = {.struct_size = sizeof info};
    vrl_heap_options options = {sizeof options, 32 * MIB, ledger, lease};
    STEP(vrl_heap_create(device, &options, &heap));
    STEP(vrl_heap_alloc(heap, 8 * MIB, NULL, &blocks[0]));
    for (size_t i = 1; i < 4; i++)
        blocks[i] = take(8 * MIB, NULL);
    write_word(blocks[3], 3);
    STEP(vrl_heap_mark_used(heap, blocks[0], NULL, streams[0]));
    STEP(vrl_heap_free(heap, blocks[0], NULL));
    STEP(vrl_heap_free(heap, blocks[2], streams[1]));
    STEP(vrl_heap_retire_stream(heap, streams[1]));
    STEP(vrl_heap_alloc(heap, 12 * MIB, NULL, &blocks[0])); /* no hole fits, so it takes a view */
    write_word(blocks[0], 9);
    give(blocks[1]);
    STEP(vrl_heap_alloc(heap, 100, NULL, &blocks[1]));
    STEP(vrl_heap_find(heap, blocks[1], &info));
    STEP(vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER));
    assert_true(read_word(blocks[0]) == 9 && read_word(blocks[3]) == 3);
    LAST_STEP(vrl_heap_destroy, heap);
}

static void manage_a_heap(void)
{
    void *taken;
    char text[VRL_HEAP_SUMMARY_BYTES];
    vrl_heap_stats stats = {.struct_size = sizeof stats};
    vrl_block_request request = {.struct_size = sizeof request, .bytes = 2 * MIB};
    assert_ok(vrl_heap_create(device, NULL, &heap));
    STEP(vrl_heap_pool_create(heap, &request.pool));
    STEP(vrl_heap_begin_capture(heap));
    STEP(vrl_heap_alloc_with(heap, &request, &taken));
    STEP(vrl_heap_end_capture(heap));
    if (device == card)
        STEP(vrl_heap_allow_peer(heap, peer));
    STEP(vrl_heap_set_lease(heap, ledger, lease));
    give(taken);
    STEP(vrl_heap_pool_release(heap, request.pool));
    STEP(vrl_heap_set_limit(heap, 8 * MIB));
    STEP_GIVING(vrl_heap_alloc(heap, 9 * MIB, NULL, &taken), VRL_E_DEVICE_OOM);
    STEP(vrl_heap_follow(heap, VRL_WAIT_FOREVER));
    STEP(vrl_heap_reset_peaks(heap));
    STEP(vrl_heap_read_stats(heap, &stats));
    STEP(vrl_heap_summary(heap, text, sizeof text));
    STEP(vrl_heap_set_lease(heap, NULL, 0));
    LAST_STEP(vrl_heap_destroy, heap);
}

static void use_foreign_streams(void)
{
    void *taken;
    vrl_block_request request = {.struct_size = sizeof request,
                                 .bytes = 2 * MIB,
                                 .stream = streams[0],
                                 .flags = VRL_BLOCK_FOREIGN_STREAM};
    assert_ok(vrl_heap_create(device, NULL, &heap));
    STEP(vrl_heap_alloc_with(heap, &request, &taken));
    STEP(vrl_heap_mark_used_foreign(heap, taken, NULL, streams[1]));
    STEP(vrl_heap_order_after(heap, taken, NULL));
    STEP(vrl_heap_free(heap, taken, VRL_STREAM_OF_BLOCK));
    STEP(vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER));
    LAST_STEP(vrl_heap_destroy, heap);
}

static void the_heap_keeps_its_blocks_and_its_charge(void **state)
{
    (void)state;
    sweep_on_both((story){use_a_heap, describe_heap, "calloc pwrite"}, "driver", "mmap mremap");
    sweep_on_both((story){manage_a_heap, describe_heap, "calloc pwrite"}, "driver", "mmap");
    sweep_on_both((story){use_foreign_streams, describe_heap, "calloc"}, "driver", "mmap");
}

/* A stop that fails has still stopped, so the step is the whole recording. */
static vrl_status record_a_block(const char *path)
{
    vrl_status status = vrl_heap_start_trace(heap, path);
    return status == VRL_OK ? vrl_heap_stop_trace(heap) : status;
}

static void trace_a_heap(void)
{
    char path[4096];
    char text[64] = "";
    snprintf(path, sizeof path, "%s/trace", ledger_folder);
    assert_ok(vrl_heap_create(device, NULL, &heap));
    take(100, NULL);
    STEP(record_a_block(path));
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_true(fd >= 0 && read(fd, text, sizeof text - 1) > 0);
    close(fd);
    assert_non_null(strstr(text, TRACE_HEADING "1\na 0 100 "));
    LAST_STEP(vrl_heap_destroy, heap);
}

static void a_trace_is_whole_or_said_not_to_be(void **state)
{
    (void)state;
    sweep_on(card, (story){trace_a_heap, describe_heap, "openat"}, "write");
}

static vrl_slots *slots;
static vrl_cache *cache;
static vrl_copier *copier;

static void describe_slots(void)
{
    vrl_slots_stats stats = {.struct_size = sizeof stats};
    vrl_cache_stats entries = {.struct_size = sizeof entries};
    assert_ok(slots ? vrl_slots_read_stats(slots, &stats) : VRL_OK);
    assert_ok(cache ? vrl_cache_read_stats(cache, &entries) : VRL_OK);
    note("%" PRIu64 " slots, %" PRIu64 " in use, %" PRIu64 " lent", stats.slots,
         entries.entries_in_use, entries.scratch_slots);
    assert_true(charged_bytes() >= stats.bytes && (slots || !charged_bytes()));
}

static vrl_slots_options four_slots(uint64_t flags)
{
    return (vrl_slots_options){
        sizeof(vrl_slots_options), 4, SEGMENT_BYTES, NULL, SEGMENT_BYTES, flags, ledger, lease};
}

static void use_slots(void)
{
    static const uint64_t sizes[] = {MIB, 2 * MIB, MIB, 100};
    vrl_slots_stats stats = {.struct_size = sizeof stats};
    vrl_slots_options options = four_slots(VRL_SLOTS_ELASTIC);
    STEP(vrl_slots_create(device, &options, &slots));
    write_word(vrl_slots_address(slots, 0), 5);
    STEP_THAT_MAY_STAND(vrl_slots_shrink(slots, SEGMENT_BYTES, NULL));
    STEP(vrl_slots_grow(slots, 3 * SEGMENT_BYTES));
    STEP(vrl_slots_read_stats(slots, &stats));
    assert_int_equal(charged_bytes(), 3 * SEGMENT_BYTES);
    assert_int_equal(read_word(vrl_slots_address(slots, 0)), 5);
    LAST_STEP(vrl_slots_destroy, slots);

    options = (vrl_slots_options){sizeof options, 4, 0, sizes, .ledger = ledger, .lease = lease};
    STEP(vrl_slots_create(device, &options, &slots));
    STEP(vrl_slots_follow(slots, NULL));
    LAST_STEP(vrl_slots_destroy, slots);
}

static void slots_resize_whole(void **state)
{
    (void)state;
    sweep_on_both((story){use_slots, describe_slots, "calloc pwrite"}, "driver", "mmap mprotect");
}

static const uint64_t experts[] = {11, 22, 33, 44};

static void check_expert(uint32_t expert)
{
    void *address;
    assert_ok(vrl_cache_lookup(cache, 0, expert, VRL_MISS_LOAD, &address));
    assert_int_equal(read_word(address), experts[expert]);
    assert_ok(vrl_cache_release(cache, 0, expert));
}

static void make_slots_and_copier(void)
{
    vrl_slots_options room = four_slots(VRL_SLOTS_ELASTIC);
    vrl_copier_options plain = {sizeof plain, .flags = VRL_COPIER_NO_WORKERS};
    assert_ok(vrl_slots_create(device, &room, &slots));
    assert_ok(vrl_copier_create(device, &plain, &copier));
}

static void destroy_slots_and_copier(void)
{
    vrl_copier_destroy(copier);
    vrl_slots_destroy(slots);
    slots = NULL;
}

static void use_a_cache(void)
{
    void *address;
    vrl_cache_stats stats = {.struct_size = sizeof stats};
    make_slots_and_copier();
    vrl_cache_options options = {sizeof options, 1, COUNT_OF(experts), copier, NULL, 0};
    STEP(vrl_cache_create(slots, &options, &cache));
    for (uint32_t i = 0; i < COUNT_OF(experts); i++)
        STEP(vrl_cache_set_source(cache, 0, i, &experts[i], sizeof *experts));
    STEP(vrl_cache_lookup(cache, 0, 0, VRL_MISS_LOAD, &address));
    assert_int_equal(read_word(address), experts[0]);
    STEP(vrl_cache_release(cache, 0, 0));
    for (uint32_t i = 1; i < 8; i++)
        check_expert(i < 3 ? i : 3);
    STEP_THAT_MAY_STAND(vrl_cache_shrink(cache, 2 * SEGMENT_BYTES, VRL_KEEP_HOTTEST));
    STEP(vrl_cache_grow(cache, 4 * SEGMENT_BYTES));
    STEP(vrl_cache_borrow(cache, 2));
    STEP(vrl_cache_follow(cache, VRL_KEEP_HOTTEST));
    STEP(vrl_cache_read_stats(cache, &stats));
    for (uint32_t i = COUNT_OF(experts); i-- > 0;)
        check_expert(i);
    LAST_STEP(vrl_cache_destroy, cache);
    destroy_slots_and_copier();
}

static void a_cache_never_gives_a_wrong_entry(void **state)
{
    (void)state;
    sweep_on_both((story){use_a_cache, describe_slots, "calloc pwrite"}, "driver", "mmap");
}

static void make_the_lease_elastic(void)
{
    vrl_request request = {sizeof request, SEGMENT_BYTES, .ceiling_bytes = GIB};
    assert_ok(vrl_ledger_release(ledger, lease));
    assert_ok(vrl_ledger_try_reserve(ledger, &request, &lease));
}

static void borrow_for_slots(void)
{
    make_the_lease_elastic();
    vrl_slots_options options = four_slots(VRL_SLOTS_ELASTIC | VRL_SLOTS_START_EMPTY);
    assert_ok(vrl_slots_create(device, &options, &slots));
    STEP(vrl_slots_grow(slots, 3 * SEGMENT_BYTES));
    STEP_THAT_MAY_STAND(vrl_slots_shrink(slots, 2 * SEGMENT_BYTES, NULL));
    LAST_STEP(vrl_slots_destroy, slots);
}

static void describe_loan(void)
{
    describe_slots();
    note(", %" PRIu64 " reserved", usage_of(ledger).reserved_bytes);
}

static void an_elastic_lease_borrows_only_what_its_slots_get(void **state)
{
    (void)state;
    sweep_on(card, (story){borrow_for_slots, describe_loan, "flock linkat"}, "driver");
}

static vrl_blocks *block_pool;

static void describe_blocks(void)
{
    vrl_blocks_stats stats = {.struct_size = sizeof stats};
    assert_ok(block_pool ? vrl_blocks_read_stats(block_pool, &stats) : VRL_OK);
    note("%" PRIu64 " used, %" PRIu64 " shared", stats.used_blocks, stats.shared_blocks);
    assert_int_equal(charged_bytes(), stats.held_bytes);
}

static void use_blocks(void)
{
    uint32_t ids[5];
    for (uint64_t flags = 0; flags <= VRL_BLOCKS_ON_DEMAND; flags++) {
        vrl_blocks_options options = {sizeof options, 8 * MIB, MIB, flags, ledger, lease};
        STEP(vrl_blocks_create(device, &options, &block_pool));
        STEP(vrl_blocks_take(block_pool, COUNT_OF(ids), ids));
        for (size_t i = 0; i < COUNT_OF(ids); i++)
            write_word(vrl_blocks_address(block_pool, ids[i]), i);
        STEP(vrl_blocks_share(block_pool, ids, 2));
        STEP(vrl_blocks_free(block_pool, ids, COUNT_OF(ids)));
        LAST_STEP(vrl_blocks_destroy, block_pool);
    }
}

static void blocks_are_taken_all_or_none(void **state)
{
    (void)state;
    sweep_on_both((story){use_blocks, describe_blocks, "calloc pwrite"}, "driver", "mmap mremap");
}

/* Eight blocks of four tokens fill a segment. */
#define KV_BLOCK_BYTES (256 * KIB)

static vrl_kv *kv;
static vrl_sequence sequences[2];
static const int32_t tokens[] = {1, 2, 3, 4, 5, 6};

static void describe_kv(void)
{
    vrl_kv_stats stats = {.struct_size = sizeof stats};
    assert_ok(kv ? vrl_kv_read_stats(kv, &stats) : VRL_OK);
    note("%" PRIu64 " sequences; %" PRIu64 " of %" PRIu64 " blocks in use, and %" PRIu64
         " on the host; lengths",
         stats.sequences, stats.blocks - stats.free_blocks - stats.cached_blocks, stats.blocks,
         stats.host_blocks - stats.host_free_blocks - stats.host_cached_blocks);
    for (size_t i = 0; i < stats.sequences; i++) {
        uint64_t length;
        assert_ok(vrl_kv_length(kv, sequences[i], &length));
        note(" %" PRIu64, length);
    }
    assert_true(charged_bytes() >= stats.held_bytes && (kv || !charged_bytes()));
}

static vrl_kv_options small_kv(uint64_t host_blocks)
{
    return (vrl_kv_options){sizeof(vrl_kv_options),
                            1,
                            8,
                            1024,
                            4,
                            4,
                            .blocks = 23,
                            .host_bytes = host_blocks * KV_BLOCK_BYTES,
                            .ledger = ledger,
                            .lease = lease};
}

static vrl_status export_table(vrl_sequence id, int32_t table[2], vrl_step *out)
{
    vrl_kv_batch batch = {sizeof batch, 1, &id, .width = 2, .tables = table};
    return vrl_kv_export(kv, &batch, out);
}

static char *last_block_of(vrl_sequence id)
{
    int32_t table[2];
    vrl_step step;
    vrl_kv_layout layout = {.struct_size = sizeof layout};
    assert_ok(vrl_kv_read_layout(kv, &layout));
    assert_ok(export_table(id, table, &step));
    assert_ok(vrl_kv_step_done(kv, step));
    return (char *)layout.address + (uint64_t)table[1] * layout.block_stride;
}

static void serve_sequences(void)
{
    int32_t table[2];
    vrl_step step;
    uint64_t hit_tokens, length;
    vrl_kv_layout layout = {.struct_size = sizeof layout};
    vrl_kv_options options = small_kv(0);
    vrl_kv_prompt prompt = {sizeof prompt, tokens, COUNT_OF(tokens), 0, 0};
    STEP(vrl_kv_create(device, &options, &kv));
    STEP(vrl_kv_read_layout(kv, &layout));
    STEP(vrl_kv_open(kv, &prompt, &sequences[0], NULL));
    STEP(vrl_kv_append(kv, sequences[0], COUNT_OF(tokens)));
    STEP(export_table(sequences[0], table, &step));
    write_word(last_block_of(sequences[0]), 6);
    STEP(vrl_kv_step_done(kv, step));
    STEP(vrl_kv_commit(kv, sequences[0], tokens, COUNT_OF(tokens)));
    STEP(vrl_kv_fork(kv, sequences[0], &sequences[1]));
    STEP(vrl_kv_append(kv, sequences[1], 1));
    STEP(vrl_kv_truncate(kv, sequences[0], 5));
    STEP(vrl_kv_length(kv, sequences[0], &length));
    assert_int_equal(length, 5);
    STEP_THAT_MAY_STAND(vrl_kv_shrink(kv, 0));
    assert_int_equal(read_word(last_block_of(sequences[1])), 6);
    STEP(vrl_kv_close(kv, sequences[1]));
    STEP(vrl_kv_open(kv, &prompt, &sequences[1], &hit_tokens));
    assert_int_equal(hit_tokens, 4);
    STEP(vrl_kv_grow(kv, 3 * SEGMENT_BYTES));
    STEP(vrl_kv_follow(kv));
    LAST_STEP(vrl_kv_destroy, kv);
}

static void swap_a_sequence(void)
{
    vrl_kv_options options = small_kv(2);
    STEP(vrl_kv_create(device, &options, &kv));
    assert_ok(vrl_kv_open(kv, NULL, &sequences[0], NULL));
    assert_ok(vrl_kv_append(kv, sequences[0], COUNT_OF(tokens)));
    char *first_place = last_block_of(sequences[0]);
    write_word(first_place, 6);
    STEP(vrl_kv_swap_out(kv, sequences[0]));
    write_word(first_place, 0);
    STEP(vrl_kv_swap_in(kv, sequences[0]));
    assert_int_equal(read_word(last_block_of(sequences[0])), 6);
    LAST_STEP(vrl_kv_destroy, kv);
}

static void a_kv_cache_keeps_its_sequences(void **state)
{
    (void)state;
    sweep_on_both((story){serve_sequences, describe_kv, "calloc pwrite"}, "driver", "mremap");
    sweep_on_both((story){swap_a_sequence, describe_kv, "mprotect madvise"}, "driver", "mremap");
}

static uint64_t bytes_of_followers(void)
{
    vrl_slots_stats of_slots = {.struct_size = sizeof of_slots};
    vrl_kv_stats of_kv = {.struct_size = sizeof of_kv};
    assert_ok(slots ? vrl_slots_read_stats(slots, &of_slots) : VRL_OK);
    assert_ok(kv ? vrl_kv_read_stats(kv, &of_kv) : VRL_OK);
    return of_slots.mapped_bytes + of_kv.held_bytes + (heap ? heap_stats().held_bytes : 0);
}

/* A follower goes as far as it can, so a fault may leave it at any size that it is charged for. */
static void describe_followers(void)
{
    assert_int_equal(charged_bytes(), bytes_of_followers());
    assert_int_equal(usage_of(ledger).reserved_bytes, max_u64(charged_bytes(), SEGMENT_BYTES));
}

static vrl_status follow(void)
{
    if (cache)
        return vrl_cache_follow(cache, VRL_KEEP_HOTTEST);
    if (slots)
        return vrl_slots_follow(slots, NULL);
    return kv ? vrl_kv_follow(kv) : vrl_heap_follow(heap, VRL_WAIT_FOREVER);
}

static void follow_up_and_down(void)
{
    STEP(follow());
    assert_ok(vrl_ledger_keep_free(ledger, vrl_device_total_bytes(device), 0));
    STEP(follow());
    /* Without a watch on the folder it learns of the change only when it next polls. */
    for (uint64_t began_ns = clock_now_ns(); bytes_of_followers() > SEGMENT_BYTES;) {
        assert_true(clock_now_ns() - began_ns < MINUTE);
        clock_sleep(MILLISECOND);
        assert_ok(follow());
    }
    assert_ok(vrl_ledger_keep_free(ledger, 0, 0));
}

static void follow_with_slots(void)
{
    vrl_slots_options options = four_slots(VRL_SLOTS_ELASTIC | VRL_SLOTS_START_EMPTY);
    assert_ok(vrl_slots_create(device, &options, &slots));
    follow_up_and_down();
    vrl_slots_destroy(slots);
    slots = NULL;
}

static void follow_with_a_cache(void)
{
    make_slots_and_copier();
    vrl_cache_options options = {sizeof options, 1, COUNT_OF(experts), copier, NULL, 0};
    assert_ok(vrl_cache_create(slots, &options, &cache));
    for (uint32_t i = 0; i < COUNT_OF(experts); i++) {
        assert_ok(vrl_cache_set_source(cache, 0, i, &experts[i], sizeof *experts));
        check_expert(i);
    }
    follow_up_and_down();
    for (uint32_t i = COUNT_OF(experts); i-- > 0;)
        check_expert(i);
    vrl_cache_destroy(cache);
    cache = NULL;
    destroy_slots_and_copier();
}

static void follow_with_a_kv_cache(void)
{
    vrl_kv_options options = small_kv(0);
    options.flags = VRL_KV_START_SMALL;
    assert_ok(vrl_kv_create(device, &options, &kv));
    follow_up_and_down();
    vrl_kv_destroy(kv);
    kv = NULL;
}

static void follow_with_a_heap(void)
{
    vrl_heap_options options = {sizeof options, 0, ledger, lease};
    assert_ok(vrl_heap_create(device, &options, &heap));
    give(take(8 * MIB, NULL));
    follow_up_and_down();
    vrl_heap_destroy(heap);
    heap = NULL;
}

static void (*follow_with)(void);

/* The lease ends with the story, since how many descriptors it keeps depends on the fault. */
static void follow_a_new_lease(void)
{
    make_the_lease_elastic();
    follow_with();
    make_the_lease_elastic();
}

static void a_follower_is_charged_for_what_it_holds(void **state)
{
    (void)state;
    void (*const tellers[])(void) = {follow_with_slots, follow_with_a_cache, follow_with_a_kv_cache,
                                     follow_with_a_heap};
    take_a_lease_on(card);
    for (size_t i = 0; i < COUNT_OF(tellers); i++) {
        follow_with = tellers[i];
        sweep_single_faults((story){follow_a_new_lease, describe_followers, "poll pwrite"});
    }
    vrl_ledger_close(ledger);
}

static vrl_unified *unified;

static void describe_transfers(void)
{
    vrl_pinned_stats stats = {.struct_size = sizeof stats};
    assert_ok(pinned_pool ? vrl_pinned_read_stats(pinned_pool, &stats) : VRL_OK);
    note("%" PRIu64 " pinned, %" PRIu64 " charged", stats.live_bytes, charged_bytes());
}

static void use_unified_memory(void)
{
    vrl_memory_kind kind;
    vrl_unified_options options = {sizeof options, MIB, ledger, lease};
    STEP(vrl_unified_create(device, &options, &unified));
    STEP(vrl_pointer_kind(device, vrl_unified_address(unified), &kind));
    assert_int_equal(kind, VRL_MEMORY_UNIFIED);
    STEP(vrl_unified_advise(unified, 0, MIB, VRL_ADVICE_READ_MOSTLY));
    STEP(vrl_unified_prefetch(unified, 0, MIB, VRL_TO_DEVICE, NULL));
    LAST_STEP(vrl_unified_destroy, unified);
}

static void use_pinned_memory(void)
{
    void *buffer;
    STEP(vrl_pinned_pool_create(device, NULL, &pinned_pool));
    STEP(vrl_pinned_alloc(pinned_pool, 100, &buffer));
    memset(buffer, 1, 100);
    STEP(vrl_pinned_mark_used(pinned_pool, buffer, streams[0]));
    STEP(vrl_pinned_free(pinned_pool, buffer));
    STEP(vrl_pinned_trim(pinned_pool, 0));
    LAST_STEP(vrl_pinned_pool_destroy, pinned_pool);
}

static void use_a_copier(void)
{
    static uint64_t sent[512], received[512];
    vrl_ticket ticket;
    vrl_copier_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrl_heap_create(device, NULL, &heap));
    char *there = take(sizeof sent, NULL);
    vrl_copy halves[] = {{received, there, sizeof sent / 2},
                         {received + 256, there + sizeof sent / 2, sizeof sent / 2}};
    STEP(vrl_copier_create(device, NULL, &copier));
    fill(sent, sizeof sent, sent[0]);
    STEP(vrl_copy_to_device(copier, there, sent, sizeof sent, NULL));
    STEP(vrl_copy_to_host(copier, received, there, sizeof sent, NULL));
    assert_memory_equal(received, sent, sizeof sent);
    memset(received, 0, sizeof received);
    STEP(vrl_copy_batch(copier, VRL_TO_HOST, halves, 1, NULL));
    STEP(vrl_copy_start(copier, VRL_TO_HOST, halves + 1, 1, NULL, &ticket));
    STEP(vrl_copy_wait(copier, ticket, VRL_WAIT_FOREVER));
    assert_memory_equal(received, sent, sizeof sent);
    STEP(vrl_copier_read_stats(copier, &stats));
    LAST_STEP(vrl_copier_destroy, copier);
    vrl_heap_destroy(heap);
    heap = NULL;
}

/* Large enough for the workers. */
static void stage_a_copy(void)
{
    static char sent[8 * MIB];
    vrl_copier_stats stats = {.struct_size = sizeof stats};
    char *there = card_alloc(sizeof sent);
    assert_ok(
        vrl_copier_create(card, &(vrl_copier_options){sizeof(vrl_copier_options), 2, 0}, &copier));
    sent[sizeof sent - 1]++;
    STEP(vrl_copy_to_device(copier, there, sent, sizeof sent, streams[0]));
    assert_on_card(there + sizeof sent - 8, sent + sizeof sent - 8, 8);
    assert_ok(vrl_copier_read_stats(copier, &stats));
    assert_int_equal(stats.staged_bytes + stats.plain_bytes, sizeof sent);
    vrl_copier_destroy(copier);
    card_free(there);
}

static void transfers_lose_nothing(void **state)
{
    (void)state;
    sweep_on_both((story){use_unified_memory, describe_transfers, "pwrite"}, "driver", "mprotect");
    sweep_on_both((story){use_pinned_memory, describe_transfers, "open read fopen mmap madvise"},
                  "driver", "getrlimit syscall");
    sweep_on_both((story){use_a_copier, describe_transfers, "sched_getaffinity pthread_create"},
                  "driver", "calloc");
    sweep_on(card, (story){stage_a_copy, describe_transfers, "mmap"}, "driver");
}

static int start(void **state)
{
    setenv("FAKE_GPU_CARDS", "4096,4096", 1);
    rig_start(state);
    return vrl_device_open("1", &peer);
}

static int finish(void **state)
{
    vrl_device_close(peer);
    return rig_stop(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SWEEP_TEST(a_device_opens_or_holds_nothing),
        SWEEP_TEST(a_region_changes_whole),
        SWEEP_TEST(the_heap_keeps_its_blocks_and_its_charge),
        SWEEP_TEST(a_trace_is_whole_or_said_not_to_be),
        SWEEP_TEST(slots_resize_whole),
        SWEEP_TEST(a_cache_never_gives_a_wrong_entry),
        SWEEP_TEST(an_elastic_lease_borrows_only_what_its_slots_get),
        SWEEP_TEST(blocks_are_taken_all_or_none),
        SWEEP_TEST(a_kv_cache_keeps_its_sequences),
        SWEEP_TEST(a_follower_is_charged_for_what_it_holds),
        SWEEP_TEST(transfers_lose_nothing),
    };
    return cmocka_run_group_tests(tests, start, finish);
}
