/* A copier's workers, ferries and tickets. */
#include "transfer/copier.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/sized.h"
#include "device/host/system.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

/* Six fill the link with fast cores, and slow ones need about this many. */
#define MOST_DEFAULT_WORKERS 14
#define HELPING_PATIENCE_NS (600 * MICROSECOND)
#define FIRST_SWEEP_COUNT 16

static duty_outcome serve_ferries(void *context)
{
    vrl_copier *self = context;
    duty_outcome best = DUTY_IDLE;
    for (size_t i = 0; i < MOST_FERRIES && self->ferries[i]; i++) {
        duty_outcome outcome = ferry_work(self->ferries[i]);
        best = outcome > best ? outcome : best;
    }
    return best;
}

/* A caller that waits does its share, so it gets a CPU too. */
static unsigned default_workers(void)
{
    return (unsigned)min_u64(max_u64(system_cpu_count() - 1, 1), MOST_DEFAULT_WORKERS);
}

static vrl_status read_options(const vrl_copier_options *theirs, vrl_copier_options *ours)
{
    vrl_status status = sized_read(theirs, ours, sizeof *ours, "vrl_copier_options");
    if (status != VRL_OK)
        return status;
    if (ours->flags & ~VRL_COPIER_NO_WORKERS)
        return FAIL(VRL_E_INVALID, "a copier has no flags %#" PRIx32, ours->flags);
    if (ours->workers > (ours->flags ? 0 : VRL_MAX_WORKERS))
        return FAIL(VRL_E_INVALID, "%" PRIu32 " workers are too many: the most is %d",
                    ours->workers, ours->flags ? 0 : VRL_MAX_WORKERS);
    if (!ours->workers && !ours->flags)
        ours->workers = default_workers();
    return VRL_OK;
}

vrl_status vrl_copier_create(vrl_device *device, const vrl_copier_options *options,
                             vrl_copier **out)
{
    if (out)
        *out = NULL;
    if (!device || !out)
        return FAIL_NULL();
    vrl_copier_options ours;
    vrl_status status = read_options(options, &ours);
    if (status != VRL_OK)
        return status;
    vrl_copier *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    self->fork_generation = fork_generation();
    self->device = device;
    self->cannot_stage = !ours.workers;
    pthread_mutex_init(&self->choosing, NULL);
    pthread_mutex_init(&self->booking, NULL);
    status = ours.workers ? crew_start(ours.workers, serve_ferries, self, &self->workers) : VRL_OK;
    if (status == VRL_OK)
        *out = self;
    else
        vrl_copier_destroy(self);
    return status;
}

void vrl_copier_destroy(vrl_copier *copier)
{
    if (!copier || copier->fork_generation != forks_behind)
        return;
    for (size_t i = 0; i < copier->started.count; i++) {
        fence_wait(copier->started.items[i].done, copier->device, VRL_WAIT_FOREVER);
        fence_drop(copier->started.items[i].done, copier->device);
    }
    for (size_t i = 0; i < MOST_FERRIES && copier->ferries[i]; i++)
        ferry_drain(copier->ferries[i]);
    crew_stop(copier->workers);
    for (size_t i = 0; i < MOST_FERRIES && copier->ferries[i]; i++)
        ferry_close(copier->ferries[i]);
    free(copier->started.items);
    pthread_mutex_destroy(&copier->choosing);
    pthread_mutex_destroy(&copier->booking);
    free(copier);
}

vrl_status copier_check(const vrl_copier *self)
{
    if (!self)
        return FAIL(VRL_E_INVALID, "the copier is NULL");
    if (self->fork_generation != forks_behind)
        return FAIL(VRL_E_UNSUPPORTED, "a forked child cannot use its parent's copier");
    return VRL_OK;
}

/* A batch behind a long kernel holds up its ferry, so streams share one only if they must.
 * MOST_FERRIES if there is none, and none can be pinned. */
static size_t choose_berth(vrl_copier *self, vrl_stream stream)
{
    size_t count = 0;
    for (; count < MOST_FERRIES && self->ferries[count]; count++)
        if (self->berths[count].stream == stream && stream != VRL_STREAM_PER_THREAD)
            return count;
    for (size_t i = 0; i < count; i++)
        if (!self->berths[i].senders && ferry_is_idle(self->ferries[i]))
            return i;
    ferry *opened;
    if (count < MOST_FERRIES && ferry_open(self->device, self->workers, &opened) == VRL_OK) {
        self->ferries[count] = opened;
        return count;
    }
    return count ? self->turn++ % count : MOST_FERRIES;
}

vrl_status copier_stage(vrl_copier *self, vrl_direction direction, const vrl_copy *copies,
                        size_t count, vrl_stream stream, started_batch *out)
{
    pthread_mutex_lock(&self->choosing);
    size_t berth = choose_berth(self, stream);
    if (berth < MOST_FERRIES) {
        self->berths[berth].stream = stream;
        self->berths[berth].senders++;
    }
    pthread_mutex_unlock(&self->choosing);
    if (berth == MOST_FERRIES)
        return VRL_E_UNSUPPORTED;

    vrl_status status =
        ferry_send(self->ferries[berth], direction, copies, count, stream, &out->done);
    if (status == VRL_OK)
        out->ferry = self->ferries[berth];
    if (status == VRL_E_UNSUPPORTED)
        self->cannot_stage = true;
    pthread_mutex_lock(&self->choosing);
    self->berths[berth].senders--;
    pthread_mutex_unlock(&self->choosing);
    return status;
}

/* A batch that has failed stays, so that its ticket does not read as done. */
static void sweep(vrl_copier *self)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->started.count; i++) {
        started_batch each = self->started.items[i];
        bool has_passed;
        if (fence_poll(each.done, self->device, &has_passed) == VRL_OK && has_passed)
            fence_drop(each.done, self->device);
        else
            self->started.items[kept++] = each;
    }
    self->started.count = kept;
    self->sweep_at_count = 2 * kept + FIRST_SWEEP_COUNT;
}

vrl_status copier_book(vrl_copier *self, started_batch *batch)
{
    pthread_mutex_lock(&self->booking);
    if (self->started.count >= self->sweep_at_count)
        sweep(self);
    batch->ticket = ++self->latest_ticket;
    bool is_booked = ARRAY_PUSH(&self->started, *batch);
    if (is_booked)
        fence_hold(batch->done);
    pthread_mutex_unlock(&self->booking);
    return is_booked ? VRL_OK : FAIL_HOST_OOM();
}

static void help(vrl_copier *self, const started_batch *batch, uint64_t deadline_ns)
{
    uint64_t worked_ns = clock_now_ns();
    for (uint64_t now_ns = worked_ns;
         now_ns < deadline_ns && now_ns - worked_ns < HELPING_PATIENCE_NS;
         now_ns = clock_now_ns()) {
        if (ferry_work(batch->ferry) == DUTY_WORKED)
            worked_ns = clock_now_ns();
        else if (fence_is_over(batch->done, self->device))
            return;
        else
            sched_yield();
    }
}

vrl_status copier_wait(vrl_copier *self, const started_batch *batch, uint64_t timeout_ns)
{
    uint64_t deadline_ns = add_or_max(clock_now_ns(), timeout_ns);
    if (batch->ferry)
        help(self, batch, deadline_ns);
    vrl_status status =
        fence_wait(batch->done, self->device, sub_or_zero(deadline_ns, clock_now_ns()));
    if (status != VRL_OK && status != VRL_E_TIMEOUT && batch->ferry)
        ferry_abandon(batch->ferry);
    return status;
}

static int compare_tickets(const void *wanted, const void *batch)
{
    vrl_ticket left = *(const vrl_ticket *)wanted;
    vrl_ticket right = ((const started_batch *)batch)->ticket;
    return (left > right) - (left < right);
}

vrl_status vrl_copy_wait(vrl_copier *copier, vrl_ticket ticket, uint64_t timeout_ns)
{
    vrl_status status = copier_check(copier);
    if (status != VRL_OK)
        return status;
    pthread_mutex_lock(&copier->booking);
    const started_batch *found =
        !copier->started.count ? NULL
                               : bsearch(&ticket, copier->started.items, copier->started.count,
                                         sizeof *found, compare_tickets);
    started_batch batch = found ? *found : (started_batch){0};
    fence_hold(batch.done);
    if (ticket > copier->latest_ticket)
        status = FAIL(VRL_E_INVALID, "this copier gave no ticket %" PRIu64, ticket);
    pthread_mutex_unlock(&copier->booking);
    if (status == VRL_OK)
        status = copier_wait(copier, &batch, timeout_ns);
    fence_drop(batch.done, copier->device);
    return status;
}

vrl_status vrl_copier_read_stats(vrl_copier *copier, vrl_copier_stats *out)
{
    vrl_status status = copier_check(copier);
    if (status != VRL_OK)
        return status;
    vrl_copier_stats stats = {.workers = crew_size(copier->workers),
                              .direct_bytes = copier->direct_bytes,
                              .staged_bytes = copier->staged_bytes,
                              .plain_bytes = copier->plain_bytes};
    for (size_t i = 0; i < MOST_FERRIES && copier->ferries[i]; i++)
        stats.staging_bytes += FERRY_BYTES;
    return sized_write(out, &stats, sizeof stats, "vrl_copier_stats");
}
