/* Choosing each copy's way: direct, staged, or the driver's plain path. */
#include "base/arith.h"
#include "base/error.h"
#include "transfer/bytes.h"
#include "transfer/copier.h"
#include "transfer/parcel.h"
#include "transfer/pinned.h"
#include "transfer/sort.h"

#include <stdlib.h>
#include <string.h>

/* Below these, waking the workers costs more than they save. */
#define SMALLEST_STAGED_BYTES (2 * MIB)
#define SMALLEST_STAGED_TO_HOST_BYTES (8 * MIB)
#define SMALLEST_STAGED_COUNT 16
#define HOST_PIECE_BYTES MIB
/* Less is likely to stay in the cache for its reader. */
#define SMALLEST_STREAMED_BYTES (16 * MIB)
#define COPIES_ON_STACK 16
/* Up to here, the layers that a batch goes through would show in a copy's time. */
#define LARGEST_SHORT_CUT_BYTES (256 * KIB)

typedef struct order {
    vrl_copier *copier;
    vrl_direction direction;
    vrl_stream stream;
    bool waits;
    sorted_batch sorted;
    started_batch started;
} order;

static void move_piece(void *context, size_t index)
{
    const parcel *whole = context;
    parcel_cursor cursor = parcel_stretch(whole, index * HOST_PIECE_BYTES, HOST_PIECE_BYTES);
    vrl_copy part;
    for (uint64_t offset; parcel_next(&cursor, &part, &offset);) {
        if (whole->bytes >= SMALLEST_STREAMED_BYTES)
            bytes_stream(part.to, part.from, part.bytes);
        else
            memcpy(part.to, part.from, part.bytes);
    }
}

/* True if the workers did it. */
static bool copy_within_ram(vrl_copier *copier, copy_list list)
{
    parcel *whole = copier->workers && list.bytes >= SMALLEST_STAGED_BYTES
                        ? parcel_pack(list.items, list.count)
                        : NULL;
    if (!whole) {
        for (size_t i = 0; i < list.count; i++)
            memcpy(list.items[i].to, list.items[i].from, list.items[i].bytes);
        return false;
    }
    crew_share(copier->workers, move_piece, whole,
               round_up(whole->bytes, HOST_PIECE_BYTES) / HOST_PIECE_BYTES);
    free(whole);
    return true;
}

static void run_on_host(const order *self)
{
    vrl_copier *copier = self->copier;
    copy_within_ram(copier, self->sorted.direct);
    copier->direct_bytes += self->sorted.direct.bytes;
    if (copy_within_ram(copier, self->sorted.ordinary))
        copier->staged_bytes += self->sorted.ordinary.bytes;
    else
        copier->plain_bytes += self->sorted.ordinary.bytes;
}

/* The driver reads an ordinary source at once, not in the stream's order. So the plain path needs
 * an idle stream, and on a busy one even a small copy is staged rather than wait. */
static vrl_status send_ordinary(order *self)
{
    vrl_copier *copier = self->copier;
    vrl_device *device = copier->device;
    copy_list list = self->sorted.ordinary;
    uint64_t smallest_bytes =
        self->direction == VRL_TO_HOST ? SMALLEST_STAGED_TO_HOST_BYTES : SMALLEST_STAGED_BYTES;
    bool is_small = list.bytes < smallest_bytes && list.count < SMALLEST_STAGED_COUNT;
    bool is_idle = self->waits && self->direction == VRL_TO_HOST; /* the driver waits then */
    vrl_status status =
        is_small && !is_idle ? device->streams->is_idle(device, self->stream, &is_idle) : VRL_OK;
    if (status == VRL_OK && !copier->cannot_stage && !(is_small && (is_idle || self->waits))) {
        status = copier_stage(copier, self->direction, list.items, list.count, self->stream,
                              &self->started);
        copier->staged_bytes += status == VRL_OK ? list.bytes : 0;
        if (status != VRL_E_UNSUPPORTED)
            return status;
        status = VRL_OK;
    }
    if (status == VRL_OK && !is_idle)
        status = device->streams->finish(device, self->stream);
    for (size_t i = 0; i < list.count && status == VRL_OK; i++)
        status = device->streams->copy(device, &list.items[i], 1, self->stream);
    copier->plain_bytes += status == VRL_OK ? list.bytes : 0;
    return status;
}

static vrl_status finish(order *self)
{
    vrl_device *device = self->copier->device;
    vrl_status status =
        self->started.ferry ? copier_wait(self->copier, &self->started, VRL_WAIT_FOREVER) : VRL_OK;
    if (status == VRL_OK && (!self->started.ferry || self->sorted.direct.count))
        status = device->streams->finish(device, self->stream);
    return status;
}

/* Lets the ticket and the pinned pools tell when the batch is done. */
static vrl_status track(order *self, vrl_ticket *out_ticket)
{
    vrl_device *device = self->copier->device;
    copy_list direct = self->sorted.direct;
    vrl_status status = VRL_OK;
    if (direct.count || !self->started.done) {
        fence *done;
        status = fence_record(device, self->stream, &done);
        if (status != VRL_OK)
            return status;
        fence_drop(self->started.done, device);
        self->started.done = done;
    }
    if (direct.count)
        status =
            pinned_note_copies(direct.items, direct.count, self->direction, self->started.done);
    if (status == VRL_OK)
        status = copier_book(self->copier, &self->started);
    if (status == VRL_OK && out_ticket)
        *out_ticket = self->started.ticket;
    return status;
}

static vrl_status run_on_card(order *self, vrl_ticket *out_ticket)
{
    vrl_device *device = self->copier->device;
    copy_list direct = self->sorted.direct;
    bool is_capturing = false;
    vrl_status status = device->streams->is_capturing(device, self->stream, &is_capturing);
    bool is_legacy = (uintptr_t)self->stream < (uintptr_t)VRL_STREAM_PER_THREAD;
    if (is_capturing && (self->waits || self->sorted.ordinary.count || is_legacy))
        return FAIL(VRL_E_BUSY, "a graph is being captured, which takes only a started copy of "
                                "pinned or unified memory on its own stream");
    if (status == VRL_OK && self->sorted.ordinary.count)
        status = send_ordinary(self);
    if (status == VRL_OK && direct.count) {
        status = device->streams->copy(device, direct.items, direct.count, self->stream);
        self->copier->direct_bytes += status == VRL_OK ? direct.bytes : 0;
    }
    if (is_capturing)
        return status;
    if (status == VRL_OK) {
        /* A batch that cannot be tracked is waited for. */
        status = !self->waits && track(self, out_ticket) == VRL_OK ? VRL_OK : finish(self);
    } else {
        /* The caller may free its memory now, so the part that was queued must end first. */
        char cause[ERROR_MESSAGE_BYTES];
        error_save(cause);
        finish(self);
        error_restore(cause);
    }
    fence_drop(self->started.done, device);
    return status;
}

static vrl_status run(order *self, const vrl_copy *copies, size_t count, vrl_ticket *out_ticket)
{
    vrl_status status = copier_check(self->copier);
    if (status != VRL_OK)
        return status;
    if (self->direction != VRL_TO_DEVICE && self->direction != VRL_TO_HOST)
        return FAIL(VRL_E_INVALID, "%d is not a direction", (int)self->direction);
    if (count && !copies)
        return FAIL(VRL_E_INVALID, "the list of copies is NULL");
    vrl_copy on_stack[COPIES_ON_STACK];
    vrl_copy *room = count <= COPIES_ON_STACK ? on_stack : reallocarray(NULL, count, sizeof *room);
    if (!room)
        return FAIL_HOST_OOM();
    vrl_device *device = self->copier->device;
    status = sort_batch(device, self->direction, copies, count, room, &self->sorted);
    if (status == VRL_OK && !device->streams) {
        run_on_host(self);
    } else if (status == VRL_OK && self->sorted.direct.count + self->sorted.ordinary.count &&
               (status = device->streams->begin_calls(device)) == VRL_OK) {
        status = run_on_card(self, out_ticket);
        device->streams->end_calls(device);
    }
    if (room != on_stack)
        free(room);
    self->sorted = (sorted_batch){0};
    return status;
}

static bool is_within(memory_extent extent, const void *start, uint64_t bytes)
{
    return extent.end - (uintptr_t)start >= bytes;
}

/* The plainest kind of small copy. Any other is left untouched for run(), which also names faults.
 * It checks its own pointers, since sort_batch() would add 1% to a copy of 4 KiB. */
static vrl_status take_short_cut(vrl_copier *copier, vrl_direction direction, const vrl_copy *copy,
                                 vrl_stream stream, bool *out_is_left)
{
    vrl_device *device = copier->device;
    const void *on_card = direction == VRL_TO_DEVICE ? copy->to : copy->from;
    const void *on_host = direction == VRL_TO_DEVICE ? copy->from : copy->to;
    memory_extent card;
    memory_extent host;
    vrl_status status = device->memory->describe(device, on_card, &card);
    if (status == VRL_OK)
        status = device->memory->describe(device, on_host, &host);
    if (status != VRL_OK)
        return status;
    bool is_ordinary = host.kind == VRL_MEMORY_PAGEABLE;
    *out_is_left =
        card.kind != VRL_MEMORY_DEVICE || !is_within(card, on_card, copy->bytes) ||
        !(is_ordinary || (host.kind == VRL_MEMORY_PINNED && is_within(host, on_host, copy->bytes)));
    if (*out_is_left)
        return VRL_OK;
    status = device->streams->copy_and_finish(
        device, copy, is_ordinary && direction == VRL_TO_DEVICE, stream, out_is_left);
    if (status == VRL_OK && !*out_is_left)
        *(is_ordinary ? &copier->plain_bytes : &copier->direct_bytes) += copy->bytes;
    return status;
}

static bool is_one_small_copy(vrl_direction direction, const vrl_copy *copies, size_t count)
{
    return (direction == VRL_TO_DEVICE || direction == VRL_TO_HOST) && count == 1 && copies &&
           copies->to && copies->from && copies->bytes && copies->bytes <= LARGEST_SHORT_CUT_BYTES;
}

vrl_status vrl_copy_batch(vrl_copier *copier, vrl_direction direction, const vrl_copy *copies,
                          size_t count, vrl_stream stream)
{
    if (is_one_small_copy(direction, copies, count) && copier_check(copier) == VRL_OK &&
        copier->device->streams) {
        bool is_left = false;
        vrl_status status = take_short_cut(copier, direction, copies, stream, &is_left);
        if (status != VRL_OK || !is_left)
            return status;
    }
    return run(&(order){copier, direction, stream, .waits = true}, copies, count, NULL);
}

vrl_status vrl_copy_start(vrl_copier *copier, vrl_direction direction, const vrl_copy *copies,
                          size_t count, vrl_stream stream, vrl_ticket *out_ticket)
{
    if (out_ticket)
        *out_ticket = 0;
    return run(&(order){copier, direction, stream, .waits = false}, copies, count, out_ticket);
}

vrl_status vrl_copy_to_device(vrl_copier *copier, void *to, const void *from, uint64_t bytes,
                              vrl_stream stream)
{
    return vrl_copy_batch(copier, VRL_TO_DEVICE, &(vrl_copy){to, from, bytes}, 1, stream);
}

vrl_status vrl_copy_to_host(vrl_copier *copier, void *to, const void *from, uint64_t bytes,
                            vrl_stream stream)
{
    return vrl_copy_batch(copier, VRL_TO_HOST, &(vrl_copy){to, from, bytes}, 1, stream);
}
