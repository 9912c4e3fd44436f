/* Pages on their way between the device and the host. */
#include "kv/kv.h"

#include "base/arith.h"
#include "base/error.h"

#include <inttypes.h>

static void evict_from_host(pages *book)
{
    uint32_t victim = pages_host_victim(book);
    vacancy_add(&book->host_blocks, book->all[victim].host_block);
    book->all[victim].host_block = 0;
    pages_settle(book, victim);
}

/* The victims are listed deepest first, which is mostly downward, so they get their host blocks
 * from the end: runs are then one copy, and parents come first if room is short. If the copy fails,
 * they are simply gone. */
static void demote(vrl_kv *self, size_t count)
{
    pages *book = &self->pages;
    size_t moving = 0;
    size_t lacking = 0;
    for (size_t i = 0; i < count; i++)
        lacking += !book->all[self->moving_pages[i]].host_block;
    while (book->host_blocks.count < lacking && book->cached_host_blocks)
        evict_from_host(book);
    for (size_t i = count; i-- > 0 && book->host_blocks.count;)
        if (!book->all[self->moving_pages[i]].host_block)
            self->moves[moving++] = (block_move){vacancy_take(&book->host_blocks),
                                                 book->seats[self->moving_pages[i]].block};
    bool is_copied = store_move(&self->store, TO_HOST, self->moves, moving) == VRL_OK;
    for (const block_move *each = self->moves; each < self->moves + moving; each++) {
        if (is_copied)
            book->all[book->page_in_block[each->from]].host_block = each->to;
        else
            vacancy_add(&book->host_blocks, each->to);
    }
}

/* In batches, so that their places in the index come from memory together. */
static void evict(vrl_kv *self, uint64_t count)
{
    pages *book = &self->pages;
    self->stats.evictions += count;
    for (size_t batch; (batch = min_u64(count, STORE_MOVES)); count -= batch) {
        for (size_t i = 0; i < batch; i++)
            self->moving_pages[i] = pages_take_victim(book);
        if (self->store.host_blocks)
            demote(self, batch);
        for (size_t i = 0; i < batch; i++) {
            pages_unseat(book, self->moving_pages[i]);
            pages_settle(book, self->moving_pages[i]);
        }
    }
}

vrl_status kv_make_room(vrl_kv *self, uint64_t count)
{
    pages *book = &self->pages;
    if (count <= book->blocks.count)
        return VRL_OK;
    if (count - book->blocks.count > book->cached_blocks)
        return FAIL(VRL_E_DEVICE_OOM,
                    "%" PRIu64 " blocks are needed, but %" PRIu32 " of %" PRIu32
                    " are free or unused",
                    count, book->blocks.count + book->cached_blocks, self->end_id - 1);
    tenure_learn(&book->tenure, book->blocks.count + book->cached_blocks);
    evict(self, count - book->blocks.count);
    return VRL_OK;
}

static uint32_t *place_on(pages *book, route way, uint32_t number)
{
    return way == TO_HOST ? &book->all[number].host_block : &book->seats[number].block;
}

static size_t count_missing(pages *book, route way, const uint32_t *numbers, size_t count)
{
    size_t missing = 0;
    for (size_t i = 0; i < count; i++)
        missing += !*place_on(book, way, numbers[i]);
    return missing;
}

/* Copies the pages that the other tier lacks, for which there are free blocks. After a failure each
 * has either a whole copy there or none. */
static vrl_status carry(vrl_kv *self, route way, const uint32_t *numbers, size_t count)
{
    pages *book = &self->pages;
    vacancy *room = way == TO_HOST ? &book->host_blocks : &book->blocks;
    route back = way == TO_HOST ? TO_DEVICE : TO_HOST;
    vrl_status status = VRL_OK;
    for (size_t next = 0; next < count && status == VRL_OK;) {
        size_t moving = 0;
        for (; next < count && moving < STORE_MOVES; next++) {
            if (*place_on(book, way, numbers[next]))
                continue;
            self->moving_pages[moving] = numbers[next];
            self->moves[moving++] =
                (block_move){vacancy_take(room), *place_on(book, back, numbers[next])};
        }
        status = store_move(&self->store, way, self->moves, moving);
        for (size_t i = 0; i < moving; i++) {
            if (status != VRL_OK)
                vacancy_add(room, self->moves[i].to);
            else if (way == TO_HOST)
                book->all[self->moving_pages[i]].host_block = self->moves[i].to;
            else
                pages_seat(book, self->moving_pages[i], self->moves[i].to);
        }
    }
    return status;
}

vrl_status kv_fetch(vrl_kv *self, const uint32_t *numbers, size_t count)
{
    size_t missing = count_missing(&self->pages, TO_DEVICE, numbers, count);
    vrl_status status = kv_make_room(self, missing);
    return status == VRL_OK && missing ? carry(self, TO_DEVICE, numbers, count) : status;
}

static void change_holds(pages *book, const page_list *list, int on_device, int swapped)
{
    for (size_t i = list->count; i-- > 0;) {
        book->all[list->items[i]].holders += (uint32_t)on_device;
        book->all[list->items[i]].swapped_holders += (uint32_t)swapped;
        pages_settle(book, list->items[i]);
    }
}

/* Shared pages get a host copy too, so that they can leave the device whenever their others do. */
static vrl_status swap_out(vrl_kv *self, sequence *own)
{
    pages *book = &self->pages;
    size_t missing = count_missing(book, TO_HOST, own->pages.items, own->pages.count);
    if (missing > book->host_blocks.count + book->cached_host_blocks)
        return FAIL(VRL_E_HOST_OOM,
                    "%zu blocks are needed, but %" PRIu32 " of the host tier's %" PRIu32
                    " are free or unused",
                    missing, book->host_blocks.count + book->cached_host_blocks,
                    self->store.host_blocks);
    while (book->host_blocks.count < missing)
        evict_from_host(book);
    vrl_status status = carry(self, TO_HOST, own->pages.items, own->pages.count);
    own->is_swapped = status == VRL_OK;
    change_holds(book, &own->pages, -own->is_swapped, own->is_swapped);
    return status;
}

static vrl_status swap_in(vrl_kv *self, sequence *own)
{
    change_holds(&self->pages, &own->pages, 1, 0);
    vrl_status status = kv_fetch(self, own->pages.items, own->pages.count);
    own->is_swapped = status != VRL_OK;
    change_holds(&self->pages, &own->pages, -own->is_swapped, -!own->is_swapped);
    return status;
}

static vrl_status swap(vrl_kv *self, vrl_sequence id, bool is_outward)
{
    sequence *own;
    vrl_status status = kv_lock(self);
    if (status != VRL_OK)
        return status;
    status = kv_find(self, id, false, &own);
    if (status == VRL_OK && own->is_swapped != is_outward)
        status = (is_outward ? swap_out : swap_in)(self, own);
    return kv_unlock(self, status);
}

vrl_status vrl_kv_swap_out(vrl_kv *kv, vrl_sequence id)
{
    return swap(kv, id, true);
}

vrl_status vrl_kv_swap_in(vrl_kv *kv, vrl_sequence id)
{
    return swap(kv, id, false);
}
