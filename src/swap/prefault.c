#include "swap/prefault.h"

#include "base/clock.h"
#include "base/error.h"
#include "device/host/pages.h"
#include "device/host/system.h"
#include "swap/host_space.h"

#include <stdlib.h>

#define POLL_NS (50 * MICROSECOND)

vrl_status prefault_add(prefault *self, piece *added, int node)
{
    if (!ARRAY_PUSH(&self->tasks, (prefault_task){.piece = added}))
        return FAIL_HOST_OOM();
    return piece_map_ram(added, node);
}

/* By stores, since madvise() would hold the lock on the address space that pinning needs. */
static bool touch(const piece *self)
{
    bool has_room = system_check_room(self->bytes) == VRL_OK;
    for (uint64_t at = 0; has_room && at < self->bytes; at += MIN_PAGE_BYTES)
        ((volatile char *)self->ram)[at] = 0;
    return has_room;
}

static bool run_next(prefault *self)
{
    size_t index = self->started_count++;
    if (index >= self->tasks.count)
        return false;
    prefault_task *task = &self->tasks.items[index];
    task->state = touch(task->piece) ? PREFAULT_DONE : PREFAULT_REFUSED;
    return true;
}

static void *run_all(void *self)
{
    while (run_next(self))
        continue;
    return NULL;
}

void prefault_start(prefault *self)
{
    uint64_t count = self->tasks.count > 1 ? min_u64(system_cpu_count(), self->tasks.count) - 1 : 0;
    while (self->thread_count < min_u64(count, MAX_PREFAULT_THREADS) &&
           pthread_create(&self->threads[self->thread_count], NULL, run_all, self) == 0)
        self->thread_count++;
}

void prefault_wait(prefault *self, piece *awaited)
{
    size_t index = self->awaited_count;
    if (index == self->tasks.count || self->tasks.items[index].piece != awaited)
        return;
    const prefault_task *task = &self->tasks.items[self->awaited_count++];
    while (task->state == PREFAULT_PENDING)
        if (!run_next(self))
            clock_sleep(POLL_NS);
    if (task->state == PREFAULT_REFUSED)
        piece_free_ram(awaited);
    host_space_note_taken(awaited->bytes);
}

void prefault_end(prefault *self)
{
    self->started_count = self->tasks.count;
    for (unsigned i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    for (size_t i = self->awaited_count; i < self->tasks.count; i++)
        piece_free_ram(self->tasks.items[i].piece);
    free(self->tasks.items);
}
