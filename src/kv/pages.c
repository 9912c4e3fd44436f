#include "kv/pages.h"

#include "base/hash.h"
#include "kv/table.h"

#include <string.h>

#define LINE_BYTES 64

_Static_assert(sizeof(page) == LINE_BYTES, "a page is one cache line");

bool pages_open(pages *self, uint32_t block_ids, uint32_t host_blocks, uint32_t block_tokens,
                bool learns, uint64_t seed)
{
    uint64_t count = (uint64_t)QUEUES + block_ids + host_blocks;
    self->block_tokens = block_tokens;
    self->seed = seed;
    for (self->index_mask = 1; self->index_mask < 3 * count;)
        self->index_mask = 2 * self->index_mask + 1;
    const struct {
        void *field;
        uint64_t bytes;
    } parts[] = {{&self->all, count * sizeof(page)},
                 {&self->seats, count * sizeof(seat)},
                 {&self->tokens, count * block_tokens * sizeof(int32_t)},
                 {&self->page_in_block, block_ids * sizeof(uint32_t)},
                 {&self->index, (self->index_mask + 1) * sizeof(uint64_t)},
                 {&self->numbers.words, vacancy_bytes(count)},
                 {&self->blocks.words, vacancy_bytes(block_ids)},
                 {&self->host_blocks.words, vacancy_bytes(host_blocks)}};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        self->memory_bytes += round_up(parts[i].bytes, LINE_BYTES);
    char *next = self->memory = table_new(self->memory_bytes);
    if (!next)
        return false;
    for (size_t i = 0; i < COUNT_OF(parts); next += round_up(parts[i++].bytes, LINE_BYTES))
        memcpy(parts[i].field, &next, sizeof next);
    for (uint32_t number = 0; number < QUEUES; number++)
        self->all[number].older = self->all[number].newer = number;
    for (uint32_t number = QUEUES; number < count; number++)
        vacancy_add(&self->numbers, number);
    for (uint32_t id = 1; id <= host_blocks; id++)
        vacancy_add(&self->host_blocks, id);
    return !learns || tenure_open(&self->tenure, block_ids, block_tokens);
}

void pages_close(pages *self)
{
    table_free(self->memory, self->memory_bytes);
    tenure_close(&self->tenure);
}

/* The index */

lineage pages_root(const pages *self, uint64_t salt, uint64_t adapter)
{
    uint64_t both[] = {salt, adapter};
    return (lineage){hash_bytes(both, sizeof both, self->seed), salt, adapter, true};
}

lineage pages_after(const pages *self, uint32_t number)
{
    return (lineage){self->all[number].hash, self->all[number].serial, 0, false};
}

uint64_t pages_hash(const pages *self, uint64_t earlier_hash, const int32_t *tokens)
{
    return hash_bytes(tokens, self->block_tokens * sizeof *tokens, earlier_hash);
}

uint32_t pages_find(const pages *self, const lineage *after, uint64_t hash, const int32_t *tokens)
{
    for (uint64_t at = hash >> 32, entry; (entry = self->index[at & self->index_mask]); at++) {
        const page *each = &self->all[(uint32_t)entry];
        if ((entry ^ hash) >> 32 == 0 && each->parent == after->parent &&
            each->adapter == after->adapter && each->is_first == after->is_first &&
            memcmp(pages_tokens(self, (uint32_t)entry), tokens,
                   self->block_tokens * sizeof *tokens) == 0)
            return (uint32_t)entry;
    }
    return 0;
}

void pages_publish(pages *self, uint32_t number, const lineage *after, uint64_t hash,
                   const int32_t *tokens, unsigned most_uses)
{
    page *own = &self->all[number];
    own->hash = hash;
    own->serial = ++self->latest_serial;
    own->parent = after->parent;
    own->adapter = after->adapter;
    own->is_first = after->is_first;
    own->uses = (uint8_t)min_u64(tenure_recall(&self->tenure, hash) + 1, most_uses);
    memcpy(pages_tokens(self, number), tokens, self->block_tokens * sizeof *tokens);
    uint64_t at = hash >> 32;
    while (self->index[at & self->index_mask])
        at++;
    self->index[at & self->index_mask] = hash >> 32 << 32 | number;
}

/* Later entries move up, so that a search can stop at the first empty one. */
static void withdraw(pages *self, uint32_t number)
{
    uint64_t mask = self->index_mask;
    uint64_t hole = self->all[number].hash >> 32 & mask;
    while ((uint32_t)self->index[hole] != number)
        hole = (hole + 1) & mask;
    for (uint64_t at = (hole + 1) & mask, entry; (entry = self->index[at]); at = (at + 1) & mask) {
        if (((at - (entry >> 32)) & mask) >= ((at - hole) & mask)) {
            self->index[hole] = entry;
            hole = at;
        }
    }
    self->index[hole] = 0;
}

/* Places */

void pages_seat(pages *self, uint32_t number, uint32_t block)
{
    self->seats[number].block = block;
    self->page_in_block[block] = number;
}

void pages_unseat(pages *self, uint32_t number)
{
    uint32_t block = self->seats[number].block;
    self->seats[number].block = self->page_in_block[block] = 0;
    vacancy_add(&self->blocks, block);
}

uint32_t pages_add(pages *self)
{
    uint32_t number = vacancy_take(&self->numbers);
    self->all[number] = (page){.holders = 1, .queue = NO_QUEUE};
    pages_seat(self, number, vacancy_take(&self->blocks));
    return number;
}

static void change_queue(pages *self, uint32_t number, unsigned queue)
{
    page *own = &self->all[number];
    if (own->queue != NO_QUEUE) {
        self->all[own->older].newer = own->newer;
        self->all[own->newer].older = own->older;
        --*(own->queue == HOST_QUEUE ? &self->cached_host_blocks : &self->cached_blocks);
    }
    own->queue = (uint8_t)queue;
    if (queue == NO_QUEUE)
        return;
    own->newer = queue;
    own->older = self->all[queue].older;
    self->all[own->older].newer = self->all[queue].older = number;
    ++*(queue == HOST_QUEUE ? &self->cached_host_blocks : &self->cached_blocks);
    if (queue != HOST_QUEUE)
        own->unused_since = tenure_note_departure(&self->tenure, own->uses);
}

void pages_settle(pages *self, uint32_t number)
{
    page *own = &self->all[number];
    const seat *place = &self->seats[number];
    bool is_used = own->holders || place->steps;
    if (place->block && !is_used && !own->serial)
        pages_unseat(self, number);
    if (own->host_block && !own->swapped_holders && (place->block || !own->serial)) {
        vacancy_add(&self->host_blocks, own->host_block);
        own->host_block = 0;
    }
    unsigned queue = NO_QUEUE;
    if (own->serial && !is_used && place->block)
        queue = self->tenure.ghosts ? tenure_rank(own->uses) : 0;
    else if (own->serial && !is_used && own->host_block && !own->swapped_holders)
        queue = HOST_QUEUE;
    if (queue != own->queue)
        change_queue(self, number, queue);
    if (place->block || own->host_block || is_used)
        return;
    if (own->serial) {
        withdraw(self, number);
        tenure_remember(&self->tenure, own->hash, own->uses, own->unused_since);
    }
    vacancy_add(&self->numbers, number);
}

void pages_reuse(pages *self, uint32_t number)
{
    page *own = &self->all[number];
    if (own->queue != NO_QUEUE) {
        tenure_note_return(&self->tenure, own->uses, own->unused_since);
        change_queue(self, number, NO_QUEUE);
    }
    if (own->uses < TENURE_MOST_USES)
        own->uses++;
    own->holders++;
}

uint32_t pages_take_victim(pages *self)
{
    uint32_t victim = 0;
    uint64_t earliest = UINT64_MAX;
    for (uint32_t rank = 0; rank < TENURE_RANKS; rank++) {
        uint32_t oldest = self->all[rank].newer;
        uint64_t end = self->all[oldest].unused_since + self->tenure.keep[rank];
        if (oldest != rank && end < earliest) {
            victim = oldest;
            earliest = end;
        }
    }
    change_queue(self, victim, NO_QUEUE);
    pages_prefetch(self, self->all[victim].hash);
    return victim;
}

uint32_t pages_host_victim(const pages *self)
{
    return self->all[HOST_QUEUE].newer;
}
