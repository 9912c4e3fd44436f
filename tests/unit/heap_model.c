/* Seeded random use of the heap, on host memory with simulated streams. Their work runs late and in
 * any order that the events allow, and really writes and checks each block. So an overlap or an
 * early reuse shows as a wrong mark, and an early unmap as a crash.
 *
 * HEAP_MODEL_SEEDS=N tries more seeds. */
#include "support.h"

#include "heap/heap.h"

#include <stdlib.h>

enum {
    STREAMS = 4,
    SLOTS = 48,
    POOLS = 2,
    STEPS = 3000,
    MOST_WORK = 16 * STEPS
};

typedef struct point {
    size_t stream;
    size_t count; /* of its work */
} point;

typedef struct work {
    enum {
        WRITE,
        CHECK,
        WAIT
    } kind;
    char *start;
    uint64_t bytes;
    uint64_t mark;
    point awaited;
} work;

typedef struct queue {
    work items[MOST_WORK];
    size_t count;
    size_t done;
} queue;

typedef struct slot {
    work contents;
    size_t stream;
    point written;
} slot;

static queue queues[STREAMS];
static slot slots[SLOTS];
static vrl_pool_id pools[POOLS];
static vrl_heap *heap;
static device_ops host_ops;
static unsigned random_state;
static bool is_capturing;
static bool has_injected;
static uint64_t limit_bytes;
static vrl_heap_stats seen; /* sums over all seeds */

static uint64_t roll(uint64_t sides)
{
    return (uint64_t)rand_r(&random_state) % sides;
}

/* ---- The streams ---- */

static bool has_reached(point where)
{
    return queues[where.stream].done >= where.count;
}

static void touch(const work *item, uint64_t *word)
{
    if (item->kind == WRITE)
        *word = item->mark;
    else
        assert_int_equal(*word, item->mark);
}

/* At addresses that are the same in each mapping of a segment, so that overlaps meet. */
static void perform(const work *item)
{
    uint64_t step = item->bytes <= 32 * KIB ? VRL_HEAP_ALIGNMENT : 512 * KIB;
    uintptr_t end = (uintptr_t)item->start + item->bytes;
    touch(item, (uint64_t *)item->start);
    for (uintptr_t at = align_up((uintptr_t)item->start, step); at < end; at += step)
        touch(item, (uint64_t *)at);
    touch(item, (uint64_t *)align_down(end - 1, VRL_HEAP_ALIGNMENT));
}

static bool advance(queue *self)
{
    const work *next = &self->items[self->done];
    if (self->done == self->count || (next->kind == WAIT && !has_reached(next->awaited)))
        return false;
    if (next->kind != WAIT)
        perform(next);
    self->done++;
    return true;
}

static point submit(size_t stream, work item)
{
    assert_true(queues[stream].count < MOST_WORK);
    queues[stream].items[queues[stream].count++] = item;
    return (point){stream, queues[stream].count};
}

static size_t index_of(vrl_stream stream)
{
    return (size_t)((queue *)stream - queues);
}

static vrl_status model_is_capturing(vrl_device *device, vrl_stream stream, bool *out)
{
    (void)device;
    (void)stream;
    *out = false;
    return VRL_OK;
}

static vrl_status model_has_happened(vrl_device *device, device_event event, bool *out)
{
    (void)device;
    assert_false(is_capturing);
    advance(&queues[roll(STREAMS)]);
    *out = has_reached(*(point *)event);
    return VRL_OK;
}

static vrl_status model_is_idle(vrl_device *device, vrl_stream stream, bool *out)
{
    return model_has_happened(device, &(point){index_of(stream), ((queue *)stream)->count}, out);
}

static vrl_status model_record(vrl_device *device, vrl_stream stream, device_event *event)
{
    (void)device;
    *event = *event ? *event : malloc(sizeof(point));
    *(point *)*event = (point){index_of(stream), ((queue *)stream)->count};
    return VRL_OK;
}

static vrl_status model_order_after(vrl_device *device, vrl_stream stream, device_event event)
{
    (void)device;
    assert_false(is_capturing);
    submit(index_of(stream), (work){.kind = WAIT, .awaited = *(point *)event});
    return VRL_OK;
}

static void model_event_destroy(vrl_device *device, device_event event)
{
    (void)device;
    free(event);
}

static vrl_status model_finish_all(vrl_device *device)
{
    (void)device;
    assert_false(is_capturing);
    for (size_t idle = 0, at = roll(STREAMS); idle < STREAMS; at = (at + 1) % STREAMS)
        for (idle++; advance(&queues[at]);)
            idle = 0;
    return VRL_OK;
}

static const stream_ops model_streams = {.is_capturing = model_is_capturing,
                                         .is_idle = model_is_idle,
                                         .record = model_record,
                                         .has_happened = model_has_happened,
                                         .order_after = model_order_after,
                                         .event_destroy = model_event_destroy,
                                         .finish_all = model_finish_all};

static vrl_status model_create(vrl_device *device, uint64_t bytes, device_segment *out)
{
    bool is_struck = roll(300) == 0;
    has_injected |= is_struck;
    return is_struck ? VRL_E_DEVICE_OOM : host_ops.create(device, bytes, out);
}

static vrl_status model_unmap(vrl_device *device, device_address address, uint64_t bytes)
{
    assert_false(is_capturing);
    return host_ops.unmap(device, address, bytes);
}

/* ---- The program ---- */

static vrl_heap_stats stats_now(void)
{
    vrl_heap_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrl_heap_read_stats(heap, &stats));
    return stats;
}

static void trim_all(void)
{
    model_finish_all(NULL);
    assert_ok(vrl_heap_trim(heap, 0, VRL_WAIT_FOREVER));
}

/* What a trim leaves is the live blocks' segments and the pools, and beside that it cannot fit. */
static void assert_refusal_is_just(const vrl_block_request *request)
{
    if (is_capturing || has_injected || request->pool)
        return;
    trim_all();
    assert_true(stats_now().held_bytes + align_up(request->bytes, 2 * MIB) > limit_bytes);
}

static void allocate(slot *into, uint64_t mark)
{
    static const uint64_t most_bytes[] = {2 * KIB, 64 * KIB, MIB, 5 * MIB, 12 * MIB, 50 * MIB};
    void *address;
    into->stream = roll(3) ? 0 : roll(STREAMS);
    vrl_block_request request = {.struct_size = sizeof request,
                                 .bytes = 8 + roll(most_bytes[roll(COUNT_OF(most_bytes))]),
                                 .alignment = roll(8) ? 0 : UINT64_C(1) << roll(25),
                                 .stream = &queues[into->stream],
                                 .pool = roll(12) ? 0 : pools[roll(POOLS)]};
    has_injected = false;
    vrl_status status = vrl_heap_alloc_with(heap, &request, &address);
    if (status == VRL_E_DEVICE_OOM) {
        assert_refusal_is_just(&request);
        return;
    }
    assert_ok(status);
    char *start = address;
    assert_int_equal((uintptr_t)start % max_u64(request.alignment, VRL_HEAP_ALIGNMENT), 0);
    for (const slot *each = slots; each < slots + SLOTS; each++)
        assert_true(!each->contents.start || each->contents.start >= start + request.bytes ||
                    start >= each->contents.start + each->contents.bytes);
    into->contents = (work){.kind = WRITE, .start = start, .bytes = request.bytes, .mark = mark};
    into->written = submit(into->stream, into->contents);
    into->contents.kind = CHECK;
}

static void use_elsewhere(const slot *used)
{
    size_t stream = roll(STREAMS);
    assert_ok(vrl_heap_mark_used(heap, used->contents.start, NULL, &queues[stream]));
    submit(stream, (work){.kind = WAIT, .awaited = used->written});
    submit(stream, used->contents);
}

static void release(slot *freed)
{
    size_t stream = roll(6) ? freed->stream : roll(STREAMS);
    point last_use = submit(freed->stream, freed->contents);
    if (stream != freed->stream)
        submit(stream, (work){.kind = WAIT, .awaited = last_use});
    assert_ok(vrl_heap_free(heap, freed->contents.start, &queues[stream]));
    freed->contents.start = NULL;
}

static void do_something_rare(void)
{
    vrl_pool_id *id = &pools[roll(POOLS)];
    vrl_status status;
    switch (roll(5)) {
    case 0:
        status = vrl_heap_trim(heap, roll(limit_bytes), 0);
        assert_true(is_capturing ? status == VRL_E_BUSY
                                 : status == VRL_OK || status == VRL_E_TIMEOUT);
        break;
    case 1:
        assert_ok(vrl_heap_pool_release(heap, *id));
        assert_ok(vrl_heap_pool_create(heap, id));
        break;
    case 2:
        assert_ok(vrl_heap_retire_stream(heap, &queues[roll(STREAMS)]));
        break;
    default:
        if (is_capturing || roll(3) == 0) {
            assert_ok((is_capturing ? vrl_heap_end_capture : vrl_heap_begin_capture)(heap));
            is_capturing = !is_capturing;
        }
    }
}

static void take_step(uint64_t mark, size_t stalled)
{
    slot *chosen = &slots[roll(SLOTS)];
    if (roll(25) == 0)
        do_something_rare();
    else if (!chosen->contents.start)
        allocate(chosen, mark);
    else if (roll(5) == 0)
        use_elsewhere(chosen);
    else
        release(chosen);
    size_t stream = roll(STREAMS);
    for (uint64_t count = roll(10); count > 0 && stream != stalled; count--)
        advance(&queues[stream]);

    uint64_t live_bytes = 0;
    for (const slot *each = slots; each < slots + SLOTS; each++)
        live_bytes += each->contents.start ? each->contents.bytes : 0;
    const char *fault = heap_find_fault(heap);
    assert_string_equal(fault ? fault : "sound", "sound");
    assert_int_equal(stats_now().live_bytes, live_bytes);
    assert_true(stats_now().peak_held_bytes <= limit_bytes);
}

static void run_seed(vrl_device *device, unsigned seed)
{
    random_state = seed;
    limit_bytes = seed % 3 ? (160 + 2 * roll(100)) * MIB : 4 * GIB;
    vrl_heap_options options = {.struct_size = sizeof options, .limit_bytes = limit_bytes};
    assert_ok(vrl_heap_create(device, &options, &heap));
    for (size_t i = 0; i < STREAMS; i++)
        queues[i].count = queues[i].done = 0;
    for (size_t i = 0; i < POOLS; i++)
        assert_ok(vrl_heap_pool_create(heap, &pools[i]));

    for (uint64_t step = 1; step <= STEPS; step++)
        take_step(step, step / 200 % (2 * (size_t)STREAMS));

    if (is_capturing)
        assert_ok(vrl_heap_end_capture(heap));
    is_capturing = false;
    for (slot *each = slots; each < slots + SLOTS; each++)
        if (each->contents.start)
            release(each);
    for (size_t i = 0; i < POOLS; i++)
        assert_ok(vrl_heap_pool_release(heap, pools[i]));
    trim_all();
    vrl_heap_stats stats = stats_now();
    assert_int_equal(stats.held_bytes, 0);
    assert_int_equal(stats.segment_maps, stats.segment_unmaps);
    seen.refusals += stats.refusals;
    seen.stream_waits += stats.stream_waits;
    seen.segment_maps += stats.segment_maps - stats.segment_creates;
    vrl_heap_destroy(heap);
}

static void no_block_overlaps_or_is_reused_early_or_refused_without_cause(void **state)
{
    (void)state;
    vrl_device *device;
    assert_ok(vrl_device_open("host:4G", &device));
    device_ops ops = host_ops = *device->ops;
    ops.create = model_create;
    ops.unmap = model_unmap;
    device->ops = &ops;
    device->streams = &model_streams;
    const char *seeds = getenv("HEAP_MODEL_SEEDS");
    for (unsigned seed = 1; seed <= (seeds ? strtoul(seeds, NULL, 10) : 9); seed++) {
        print_message("seed %u\n", seed);
        run_seed(device, seed);
    }
    assert_true(seen.refusals > 50 && seen.stream_waits > 50 && seen.segment_maps > 500);
    vrl_device_close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LEDGER_TEST(no_block_overlaps_or_is_reused_early_or_refused_without_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
