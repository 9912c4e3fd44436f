#include "transfer/ferry.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/latch.h"
#include "device/host/pages.h"
#include "transfer/bytes.h"
#include "transfer/parcel.h"
#include "transfer/slab.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SLOTS 8
#define PARTS_AT_ONCE 256
#define SMALLEST_CHUNK_BYTES MIB
#define LARGEST_CHUNK_BYTES (8 * MIB)
#define PIECE_BYTES (128 * KIB)
/* The card is slow to read what is still in a core's own cache, and quick to read the shared one.
 * Workers that are this far ahead of it can let their bytes sink there. Others store round the
 * caches, which is also less work for them. */
#define CACHED_LEAD_BYTES (16 * MIB)

/* Each side counts one for reaching a trip, and one for each chunk that it has done. */
typedef struct counters {
    _Alignas(2048) _Atomic uint32_t card;
    _Alignas(2048) _Atomic uint32_t host;
} counters;

#define RING_BYTES (FERRY_BYTES - sizeof(counters))

/* One batch. The card copies it a chunk at a time, and the workers a piece at a time. */
typedef struct trip {
    parcel *parcel;
    bool is_to_device;
    uint64_t chunk_bytes;
    uint64_t piece_bytes;
    uint32_t chunks;
    uint32_t slots;
    uint32_t reached;    /* the count at which no chunk is done yet */
    atomic_uint holders; /* the sender and the workers */
    /* The workers' progress. */
    uint64_t claimed_bytes;
    uint32_t chunks_done;
    uint64_t slot_done_bytes[MOST_SLOTS];
    struct trip *next;
} trip;

struct ferry {
    vrl_device *device;
    crew *workers;
    slab ring;
    counters *counters; /* at the end of the ring */
    device_address counters_on_card;

    pthread_mutex_t sending; /* guards these two; taken before the latch */
    uint32_t count;          /* where both counters end up */
    fence *last_done;

    latch latch; /* guards the rest, and the trips' progress */
    trip *_Atomic first;
    trip *last;
    unsigned pieces_out;
};

vrl_status ferry_open(vrl_device *device, crew *workers, ferry **out)
{
    ferry *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    vrl_status status = slab_pin(device, workers, FERRY_BYTES, 0, &self->ring);
    if (status != VRL_OK) {
        free(self);
        return status;
    }
    self->device = device;
    self->workers = workers;
    self->counters = (counters *)(void *)(self->ring.start + RING_BYTES);
    self->counters->card = self->counters->host = 0;
    pthread_mutex_init(&self->sending, NULL);
    status = device->memory->address_on_card(device, self->counters, &self->counters_on_card);
    if (status == VRL_OK)
        *out = self;
    else
        ferry_close(self);
    return status;
}

void ferry_close(ferry *self)
{
    fence_drop(self->last_done, self->device);
    slab_unpin(self->device, self->ring);
    pthread_mutex_destroy(&self->sending);
    free(self);
}

static void trip_drop(trip *self)
{
    if (!self || --self->holders)
        return;
    free(self->parcel);
    free(self);
}

/* By a few samples, since its first page may hold an allocator's own notes. */
static bool is_destination_untouched(const parcel *whole)
{
    unsigned untouched = 0;
    for (uint64_t quarter = 1; quarter < 4; quarter++) {
        parcel_cursor cursor = parcel_stretch(whole, whole->bytes / 4 * quarter, HUGE_PAGE_BYTES);
        vrl_copy part;
        untouched += parcel_next(&cursor, &part, &(uint64_t){0}) && !page_is_touched(part.to);
    }
    return untouched >= 2;
}

/* Large chunks keep the link full, and small ones let both sides start soon. */
static trip *trip_plan(vrl_direction direction, const vrl_copy *copies, size_t count)
{
    trip *self = calloc(1, sizeof *self);
    if (!self || !(self->parcel = parcel_pack(copies, count))) {
        free(self);
        return NULL;
    }
    self->holders = 1;
    self->is_to_device = direction == VRL_TO_DEVICE;
    self->chunk_bytes = SMALLEST_CHUNK_BYTES;
    while (self->chunk_bytes < LARGEST_CHUNK_BYTES &&
           self->chunk_bytes * MOST_SLOTS < self->parcel->bytes)
        self->chunk_bytes *= 2;
    self->piece_bytes = PIECE_BYTES;
    /* Workers that fault within one huge page each clear one of their own, and all but one of those
     * are thrown away. With small pages they fight for one page table's lock. */
    if (!self->is_to_device && is_destination_untouched(self->parcel)) {
        self->piece_bytes = HUGE_PAGE_BYTES;
        self->chunk_bytes = max_u64(self->chunk_bytes, HUGE_PAGE_BYTES);
    }
    self->chunks = (uint32_t)(round_up(self->parcel->bytes, self->chunk_bytes) / self->chunk_bytes);
    self->slots = (uint32_t)min_u64(RING_BYTES / self->chunk_bytes, MOST_SLOTS);
    return self;
}

static char *in_ring(const ferry *self, const trip *batch, uint64_t offset)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a ring has room for several chunks */
    return self->ring.start + offset % (batch->slots * batch->chunk_bytes);
}

/* The workers' side */

static uint64_t ready_bytes(const ferry *self, const trip *batch)
{
    int32_t chunks_done = (int32_t)(self->counters->card - batch->reached);
    if (chunks_done < 0)
        return 0;
    uint64_t chunks = (uint64_t)chunks_done + (batch->is_to_device ? batch->slots : 0);
    return min_u64(chunks * batch->chunk_bytes, batch->parcel->bytes);
}

static void move_piece(const ferry *self, const trip *batch, uint64_t start)
{
    uint64_t card_bytes = (uint32_t)(self->counters->card - batch->reached) * batch->chunk_bytes;
    char *staged = in_ring(self, batch, start);
    parcel_cursor cursor = parcel_stretch(batch->parcel, start, batch->piece_bytes);
    vrl_copy part;
    for (uint64_t offset; parcel_next(&cursor, &part, &offset);) {
        if (!batch->is_to_device)
            memcpy(part.to, staged + offset, part.bytes);
        else if (start < card_bytes + CACHED_LEAD_BYTES)
            bytes_stream(staged + offset, part.from, part.bytes);
        else
            memcpy(staged + offset, part.from, part.bytes);
    }
}

/* Returns the trip if that was its end. */
static trip *count_piece(ferry *self, trip *batch, uint64_t start)
{
    uint64_t total_bytes = batch->parcel->bytes;
    batch->slot_done_bytes[start / batch->chunk_bytes % batch->slots] +=
        min_u64(total_bytes - start, batch->piece_bytes);
    while (batch->chunks_done < batch->chunks) {
        uint64_t *done_bytes = &batch->slot_done_bytes[batch->chunks_done % batch->slots];
        uint64_t left_bytes = total_bytes - batch->chunks_done * batch->chunk_bytes;
        if (*done_bytes < min_u64(left_bytes, batch->chunk_bytes))
            return NULL;
        *done_bytes = 0;
        self->counters->host = batch->reached + ++batch->chunks_done;
    }
    if (self->first != batch) /* abandoned */
        return NULL;
    self->first = batch->next;
    return batch;
}

duty_outcome ferry_work(ferry *self)
{
    if (!self->first)
        return DUTY_IDLE;
    latch_take(&self->latch);
    trip *batch = self->first;
    uint64_t start = batch ? batch->claimed_bytes : 0;
    uint64_t ready_end = batch ? ready_bytes(self, batch) : 0;
    if (start >= ready_end) {
        latch_give(&self->latch);
        return DUTY_WAITING;
    }
    batch->claimed_bytes += batch->piece_bytes;
    self->pieces_out++;
    latch_give(&self->latch);

    if (start + batch->piece_bytes < batch->parcel->bytes)
        crew_wake(self->workers);
    move_piece(self, batch, start);

    latch_take(&self->latch);
    trip *ended = count_piece(self, batch, start);
    self->pieces_out--;
    latch_give(&self->latch);
    trip_drop(ended);
    return DUTY_WORKED;
}

static void abandon_trips(ferry *self)
{
    latch_take(&self->latch);
    trip *dropped = self->first;
    self->first = NULL;
    while (self->pieces_out) {
        latch_give(&self->latch);
        sched_yield();
        latch_take(&self->latch);
    }
    /* If the card still runs after all, it must not wait for ever. */
    self->counters->host = self->counters->card = self->count;
    latch_give(&self->latch);
    for (trip *next; dropped; dropped = next) {
        next = dropped->next;
        trip_drop(dropped);
    }
}

void ferry_abandon(ferry *self)
{
    pthread_mutex_lock(&self->sending);
    abandon_trips(self);
    pthread_mutex_unlock(&self->sending);
}

/* The stream's side */

static vrl_status queue_signal(const ferry *self, vrl_stream stream, uint32_t count)
{
    return self->device->streams->signal(self->device, stream,
                                         self->counters_on_card + offsetof(counters, card), count);
}

static vrl_status queue_await(const ferry *self, vrl_stream stream, uint32_t count)
{
    return self->device->streams->await(self->device, stream,
                                        self->counters_on_card + offsetof(counters, host), count);
}

static vrl_status queue_chunk(const ferry *self, const trip *batch, uint32_t chunk,
                              vrl_stream stream)
{
    char *staged = in_ring(self, batch, chunk * batch->chunk_bytes);
    parcel_cursor cursor =
        parcel_stretch(batch->parcel, chunk * batch->chunk_bytes, batch->chunk_bytes);
    vrl_copy parts[PARTS_AT_ONCE];
    vrl_status status = VRL_OK;
    for (size_t count = PARTS_AT_ONCE; count == PARTS_AT_ONCE && status == VRL_OK;) {
        uint64_t offset;
        for (count = 0; count < PARTS_AT_ONCE && parcel_next(&cursor, &parts[count], &offset);
             count++) {
            if (batch->is_to_device)
                parts[count].from = staged + offset;
            else
                parts[count].to = staged + offset;
        }
        if (count)
            status = self->device->streams->copy(self->device, parts, count, stream);
    }
    return status;
}

static vrl_status queue_trip(const ferry *self, const trip *batch, vrl_stream stream)
{
    /* The side that empties the ring follows the one that fills it, by up to a whole ring. */
    uint32_t lead = batch->is_to_device ? 0 : batch->slots;
    vrl_status status = batch->is_to_device ? queue_signal(self, stream, batch->reached) : VRL_OK;
    for (uint32_t chunk = 0; chunk < batch->chunks && status == VRL_OK; chunk++) {
        if (chunk >= lead)
            status = queue_await(self, stream, batch->reached + chunk + 1 - lead);
        if (status == VRL_OK)
            status = queue_chunk(self, batch, chunk, stream);
        if (status == VRL_OK && (!batch->is_to_device || chunk + batch->slots < batch->chunks))
            status = queue_signal(self, stream, batch->reached + chunk + 1);
    }
    return status == VRL_OK && !batch->is_to_device
               ? queue_await(self, stream, batch->reached + batch->chunks)
               : status;
}

static void publish(ferry *self, trip *batch)
{
    batch->holders++;
    batch->reached = self->count + 1;
    self->count = batch->reached + batch->chunks;
    latch_take(&self->latch);
    if (self->first)
        self->last->next = batch;
    else
        self->first = batch;
    self->last = batch;
    latch_give(&self->latch);
    crew_wake(self->workers);
}

/* What is queued must run, or fail, before the workers may stop serving it. */
static void give_up(ferry *self, vrl_stream stream)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    self->device->streams->finish(self->device, stream);
    abandon_trips(self);
    error_restore(cause);
}

vrl_status ferry_send(ferry *self, vrl_direction direction, const vrl_copy *copies, size_t count,
                      vrl_stream stream, fence **out_done)
{
    trip *batch = trip_plan(direction, copies, count);
    if (!batch)
        return FAIL_HOST_OOM();
    pthread_mutex_lock(&self->sending);
    /* By an event, since the driver cannot see an order that counters make, and could run the two
     * streams the wrong way round for ever. */
    vrl_status status = fence_order_before(self->last_done, self->device, stream);
    if (status == VRL_OK) {
        publish(self, batch);
        status = queue_trip(self, batch, stream);
        if (status == VRL_OK)
            status = fence_record(self->device, stream, out_done);
        if (status == VRL_OK) {
            fence_drop(self->last_done, self->device);
            self->last_done = fence_hold(*out_done);
        } else {
            give_up(self, stream);
        }
    }
    pthread_mutex_unlock(&self->sending);
    trip_drop(batch);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): the last holder frees it */
}

bool ferry_is_idle(ferry *self)
{
    if (self->first || pthread_mutex_trylock(&self->sending) != 0)
        return false;
    bool is_idle = fence_is_over(self->last_done, self->device);
    pthread_mutex_unlock(&self->sending);
    return is_idle;
}

void ferry_drain(ferry *self)
{
    fence_wait(self->last_done, self->device, VRL_WAIT_FOREVER);
    ferry_abandon(self);
}
