/* Sequences. */
#include "kv/kv.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/sized.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SEQUENCES (1U << 24)
/* Blocks are hashed so many ahead, so that their places in the index come from memory together. */
#define HASHES_AT_ONCE 64

bool page_list_reserve(page_list *list, size_t count)
{
    if (count <= list->capacity)
        return true;
    size_t capacity = max_u64(count, 2 * list->capacity);
    uint32_t *items = reallocarray(list->items, capacity, sizeof *items);
    if (items)
        *list = (page_list){items, list->count, capacity};
    return items;
}

vrl_status kv_find(vrl_kv *self, vrl_sequence id, bool must_be_on_device, sequence **out)
{
    *out = id % MOST_SEQUENCES < self->sequences.count ? self->sequences.items[id % MOST_SEQUENCES]
                                                       : NULL;
    if (!*out || (*out)->id != id)
        return FAIL(VRL_E_NOT_FOUND, "there is no sequence %" PRIu64, id);
    return must_be_on_device && (*out)->is_swapped
               ? FAIL(VRL_E_BUSY, "sequence %" PRIu64 " is swapped out", id)
               : VRL_OK;
}

static vrl_status lock_sequence(vrl_kv *self, vrl_sequence id, bool must_be_on_device,
                                sequence **out)
{
    vrl_status status = kv_lock(self);
    if (status == VRL_OK && (status = kv_find(self, id, must_be_on_device, out)) != VRL_OK)
        kv_unlock(self, status);
    return status;
}

static uint64_t blocks_for(const vrl_kv *self, uint64_t tokens)
{
    return round_up(tokens, self->pages.block_tokens) / self->pages.block_tokens;
}

static vrl_status add_sequence(vrl_kv *self, size_t page_count, sequence **out)
{
    if (!self->vacant.count && self->sequences.count == MOST_SEQUENCES)
        return FAIL(VRL_E_INVALID, "a KV cache has at most %u sequences", MOST_SEQUENCES);
    sequence *own = calloc(1, sizeof *own + self->pages.block_tokens * sizeof *own->tail);
    size_t places = self->sequences.count;
    if (!own || !page_list_reserve(&own->pages, page_count) ||
        (!self->vacant.count && (!array_make_room(&self->vacant.items, &self->vacant.capacity,
                                                  places, sizeof(vrl_sequence)) ||
                                 !ARRAY_PUSH(&self->sequences, NULL)))) {
        free(own ? own->pages.items : NULL);
        free(own);
        return FAIL_HOST_OOM();
    }
    own->id =
        MOST_SEQUENCES + (self->vacant.count ? self->vacant.items[--self->vacant.count] : places);
    *out = self->sequences.items[own->id % MOST_SEQUENCES] = own;
    return VRL_OK;
}

void kv_release_from(vrl_kv *self, sequence *own, size_t first)
{
    while (own->pages.count > first) {
        uint32_t number = own->pages.items[--own->pages.count];
        --*(own->is_swapped ? &self->pages.all[number].swapped_holders
                            : &self->pages.all[number].holders);
        pages_settle(&self->pages, number);
    }
}

static lineage lineage_of(const vrl_kv *self, const sequence *own, size_t index)
{
    return index ? pages_after(&self->pages, own->pages.items[index - 1])
                 : pages_root(&self->pages, own->salt, own->adapter);
}

static void hash_ahead(const pages *book, uint64_t hash, const int32_t *tokens, size_t count,
                       uint64_t *out)
{
    for (size_t i = 0; i < min_u64(count, HASHES_AT_ONCE); i++) {
        out[i] = hash = pages_hash(book, hash, tokens + i * book->block_tokens);
        pages_prefetch(book, hash);
    }
}

static void take_prefix(vrl_kv *self, sequence *own, const int32_t *tokens, size_t count)
{
    pages *book = &self->pages;
    uint64_t hashes[HASHES_AT_ONCE];
    size_t on_device = 0;
    for (size_t i = 0; i < count; i++, tokens += book->block_tokens) {
        lineage after = lineage_of(self, own, i);
        if (i % HASHES_AT_ONCE == 0)
            hash_ahead(book, after.hash, tokens, count - i, hashes);
        uint32_t number = pages_find(book, &after, hashes[i % HASHES_AT_ONCE], tokens);
        bool is_on_device = on_device == i && book->seats[number].block;
        if (!number ||
            (!is_on_device && i - on_device >= (size_t)book->blocks.count + book->cached_blocks))
            break;
        pages_reuse(book, number);
        own->pages.items[own->pages.count++] = number;
        on_device += is_on_device;
    }
    if (on_device == own->pages.count)
        return;
    /* What cannot come back is a miss. */
    if (kv_fetch(self, own->pages.items + on_device, own->pages.count - on_device) != VRL_OK)
        kv_release_from(self, own, on_device);
    for (size_t i = on_device; i < own->pages.count; i++)
        pages_settle(book, own->pages.items[i]);
}

vrl_status vrl_kv_open(vrl_kv *kv, const vrl_kv_prompt *prompt, vrl_sequence *out,
                       uint64_t *out_hit_tokens)
{
    vrl_kv_prompt ours;
    sequence *own;
    vrl_status status = sized_read(prompt, &ours, sizeof ours, "vrl_kv_prompt");
    if (status == VRL_OK)
        status = !out || (ours.count && !ours.tokens) ? FAIL_NULL() : kv_lock(kv);
    if (status != VRL_OK)
        return status;
    size_t count = min_u64(ours.count / kv->pages.block_tokens, kv->end_id - 1);
    status = add_sequence(kv, count, &own);
    if (status != VRL_OK)
        return kv_unlock(kv, status);
    own->salt = ours.salt;
    own->adapter = ours.adapter;
    take_prefix(kv, own, ours.tokens, count);
    own->published = own->pages.count;
    own->length = own->committed = own->pages.count * kv->pages.block_tokens;
    kv->stats.prompt_tokens += ours.count;
    kv->stats.hit_tokens += own->length;
    kv_publish(kv);
    *out = own->id;
    if (out_hit_tokens)
        *out_hit_tokens = own->length;
    return kv_unlock(kv, VRL_OK);
}

static void replace_page(vrl_kv *self, sequence *own, size_t index, uint32_t number)
{
    uint32_t old = own->pages.items[index];
    own->pages.items[index] = number;
    self->pages.all[old].holders--;
    pages_settle(&self->pages, old);
}

/* The copy of a shared last page comes first among the new ones. */
static vrl_status append(vrl_kv *self, sequence *own, uint64_t length)
{
    pages *book = &self->pages;
    page_list *list = &own->pages;
    size_t had = list->count;
    size_t needed = blocks_for(self, length);
    const page *last = own->length % book->block_tokens ? &book->all[list->items[had - 1]] : NULL;
    bool must_copy = last && (last->serial || last->holders + last->swapped_holders > 1);
    vrl_status status = kv_make_room(self, needed - had + must_copy);
    if (status == VRL_OK && !page_list_reserve(list, needed + must_copy))
        status = FAIL_HOST_OOM();
    if (status != VRL_OK)
        return status;
    while (list->count < needed + must_copy)
        list->items[list->count++] = pages_add(book);

    block_move moves[2];
    size_t move_count = 0;
    if (must_copy)
        moves[move_count++] = (block_move){book->seats[list->items[had]].block,
                                           book->seats[list->items[had - 1]].block};
    if (self->clears && needed > had && length % book->block_tokens)
        moves[move_count++] = (block_move){book->seats[list->items[list->count - 1]].block, 0};
    status = store_move(&self->store, WITHIN_DEVICE, moves, move_count);
    if (status != VRL_OK) {
        kv_release_from(self, own, had);
        return status;
    }
    if (must_copy) {
        replace_page(self, own, had - 1, list->items[had]);
        memmove(list->items + had, list->items + had + 1,
                (--list->count - had) * sizeof *list->items);
    }
    own->length = length;
    return VRL_OK;
}

vrl_status vrl_kv_append(vrl_kv *kv, vrl_sequence id, uint64_t count)
{
    sequence *own;
    vrl_status status = lock_sequence(kv, id, true, &own);
    if (status != VRL_OK)
        return status;
    return kv_unlock(kv,
                     count ? append(kv, own, own->length + min_u64(count, VRL_MAX_BYTES)) : VRL_OK);
}

/* If another sequence has made the same page meanwhile, this one takes that and its own goes. False
 * if the page cannot be found after all: a fork has given it other tokens, or the twin is only on
 * the host. Those that follow it could then never be reached. */
static bool publish(vrl_kv *self, sequence *own, size_t index, uint64_t hash, const int32_t *tokens)
{
    pages *book = &self->pages;
    lineage after = lineage_of(self, own, index);
    uint32_t number = own->pages.items[index];
    uint32_t twin = pages_find(book, &after, hash, tokens);
    if (twin ? !book->seats[twin].block : book->all[number].serial != 0)
        return false;
    if (!twin) {
        pages_publish(book, number, &after, hash, tokens,
                      index ? book->all[own->pages.items[index - 1]].uses : TENURE_MOST_USES);
    } else if (twin != number) {
        pages_reuse(book, twin);
        replace_page(self, own, index, twin);
    }
    return true;
}

static void publish_all(vrl_kv *self, sequence *own, const int32_t *tokens, size_t count)
{
    uint64_t hashes[HASHES_AT_ONCE];
    size_t first = own->committed / self->pages.block_tokens;
    for (size_t i = 0; i < count && own->published == first + i && !own->has_lost_tokens;
         i++, tokens += self->pages.block_tokens) {
        if (i % HASHES_AT_ONCE == 0)
            hash_ahead(&self->pages, lineage_of(self, own, first + i).hash, tokens, count - i,
                       hashes);
        own->published += publish(self, own, first + i, hashes[i % HASHES_AT_ONCE], tokens);
    }
}

vrl_status vrl_kv_commit(vrl_kv *kv, vrl_sequence id, const int32_t *tokens, uint64_t count)
{
    sequence *own;
    vrl_status status = count && !tokens ? FAIL_NULL() : lock_sequence(kv, id, true, &own);
    if (status != VRL_OK)
        return status;
    if (count > own->length - own->committed)
        return kv_unlock(kv, FAIL(VRL_E_INVALID,
                                  "%" PRIu64 " tokens cannot be committed: %" PRIu64
                                  " are appended and not yet committed",
                                  count, own->length - own->committed));
    uint64_t block_tokens = kv->pages.block_tokens;
    while (count) {
        uint64_t filled = own->committed % block_tokens;
        uint64_t taken = filled || count < block_tokens ? min_u64(count, block_tokens - filled)
                                                        : count - count % block_tokens;
        if (taken < block_tokens)
            memcpy(own->tail + filled, tokens, taken * sizeof *tokens);
        publish_all(kv, own, filled ? own->tail : tokens, (filled + taken) / block_tokens);
        own->committed += taken;
        tokens += taken;
        count -= taken;
    }
    return kv_unlock(kv, VRL_OK);
}

vrl_status vrl_kv_truncate(vrl_kv *kv, vrl_sequence id, uint64_t length)
{
    sequence *own;
    vrl_status status = lock_sequence(kv, id, false, &own);
    if (status != VRL_OK)
        return status;
    if (length > own->length)
        return kv_unlock(kv, FAIL(VRL_E_INVALID,
                                  "a sequence of %" PRIu64 " tokens cannot be cut to %" PRIu64,
                                  own->length, length));
    size_t index = length / kv->pages.block_tokens;
    if (index < own->published) {
        memcpy(own->tail, pages_tokens(&kv->pages, own->pages.items[index]),
               kv->pages.block_tokens * sizeof *own->tail);
        own->published = index;
    } else if (index < own->committed / kv->pages.block_tokens && length % kv->pages.block_tokens) {
        own->has_lost_tokens = true; /* those that are left in that block were never kept */
    }
    kv_release_from(kv, own, blocks_for(kv, length));
    own->length = length;
    own->committed = min_u64(own->committed, length);
    return kv_unlock(kv, VRL_OK);
}

vrl_status vrl_kv_fork(vrl_kv *kv, vrl_sequence id, vrl_sequence *out)
{
    sequence *old;
    sequence *own;
    vrl_status status = out ? lock_sequence(kv, id, false, &old) : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    status = add_sequence(kv, old->pages.count, &own);
    if (status != VRL_OK)
        return kv_unlock(kv, status);
    page_list list = own->pages;
    *out = own->id;
    memcpy(own, old, sizeof *own + kv->pages.block_tokens * sizeof *own->tail);
    for (; list.count < old->pages.count; list.count++) {
        page *each = &kv->pages.all[list.items[list.count] = old->pages.items[list.count]];
        ++*(own->is_swapped ? &each->swapped_holders : &each->holders);
    }
    own->id = *out;
    own->pages = list;
    return kv_unlock(kv, VRL_OK);
}

vrl_status vrl_kv_close(vrl_kv *kv, vrl_sequence id)
{
    sequence *own;
    vrl_status status = lock_sequence(kv, id, false, &own);
    if (status != VRL_OK)
        return status;
    kv_release_from(kv, own, 0);
    kv->sequences.items[id % MOST_SEQUENCES] = NULL;
    kv->vacant.items[kv->vacant.count++] = id;
    free(own->pages.items);
    free(own);
    return kv_unlock(kv, VRL_OK);
}

vrl_status vrl_kv_length(vrl_kv *kv, vrl_sequence id, uint64_t *out_tokens)
{
    sequence *own;
    vrl_status status = out_tokens ? lock_sequence(kv, id, false, &own) : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    *out_tokens = own->length;
    return kv_unlock(kv, VRL_OK);
}
