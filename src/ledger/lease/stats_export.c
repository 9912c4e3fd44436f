#include "ledger/lease/stats_export.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "ledger/lease/env_lease.h"
#include "ledger/lease/group.h"
#include "ledger/lease/held.h"
#include "ledger/store/folder.h"
#include "ledger/store/locks.h"
#include "ledger/store/record.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A change of up to one part in this many waits until the figures are old. */
#define TOLERANCE_PARTS 32
#define OLD_NS (250 * MILLISECOND)
/* On average one post in this time, in bursts of up to OLD_NS worth. */
#define POST_PRICE_NS MILLISECOND
#define SKIPPED_CALLS 64

static void format_path(const char *folder, const lease_name *name, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s/%s", folder, RECORD_NAME(name));
}

static bool find_own_lease(stats_export_owner owner, char path[PATH_MAX])
{
    ledger_lock(owner.ledger);
    const lease_file *lease = lease_find(owner.ledger, owner.lease);
    if (lease)
        format_path(owner.ledger->folder, &lease->name, path);
    ledger_unlock(owner.ledger);
    return lease;
}

/* False also if a job divides the environment's lease: the figures then belong to that one. */
static bool find_env_lease(const vrl_device *device, const job_chain *jobs, char path[PATH_MAX])
{
    env_lease env_job;
    char *folder = NULL;
    lease_record *found = NULL;
    if (!device->is_host && env_lease_read_enforced(&env_job) &&
        env_lease_depth(&env_job, jobs, device->uuid) == jobs->count &&
        folder_path(NULL, &folder) == VRL_OK &&
        group_find_lease(folder, env_lease_id(&env_job, device->uuid), &found) == VRL_OK && found) {
        lease_name name = lease_name_of(found, false);
        format_path(folder, &name, path);
    }
    bool is_found = found;
    free(found);
    free(folder);
    return is_found;
}

static bool find_job(const vrl_device *device, char path[PATH_MAX], unsigned *out_card)
{
    char cause[ERROR_MESSAGE_BYTES];
    job_chain jobs;
    bool is_found = false;
    error_save(cause);
    (void)job_chain_load_live(device, &jobs);
    bool has_env_lease = find_env_lease(device, &jobs, path);
    error_restore(cause);
    for (size_t level = 0; level < jobs.count && !has_env_lease; level++) {
        const job_link *job = &jobs.items[level];
        lease_name name = lease_name_of(job->record, false);
        for (unsigned i = 0; i < job->record->count; i++) {
            if (strcmp(job->record->cards[i].uuid, device->uuid) != 0)
                continue;
            format_path(job->folder, &name, path);
            *out_card = i;
            is_found = true;
        }
    }
    job_chain_free(&jobs);
    return is_found || has_env_lease;
}

static void open_record(stats_export *self, stats_export_owner owner)
{
    char path[PATH_MAX];
    self->card = 0;
    self->has_no_lease =
        !(owner.ledger ? find_own_lease(owner, path) : find_job(owner.device, path, &self->card));
    if (self->has_no_lease)
        return;
    self->fd = private_open(AT_FDCWD, path, O_RDWR | O_NOFOLLOW | O_NONBLOCK, 0);
    self->is_open = self->fd >= 0 && figures_take_place(self->fd, self->card, &self->place);
    if (!self->is_open)
        private_close(&self->fd);
    self->shown = (allocator_figures){0};
}

/* A record that was deleted comes back as another file. */
static void keep_record_open(stats_export *self, stats_export_owner owner)
{
    struct stat about;
    if (self->is_open && !private_is_open(self->fd)) {
        self->is_open = false; /* the program closed it, and the number is no longer ours */
    } else if (self->is_open && fstat(self->fd, &about) == 0 && about.st_nlink == 0) {
        private_close(&self->fd);
        self->is_open = false;
    }
    if (!self->is_open)
        open_record(self, owner);
}

/* A busy allocator gets up to eight times the tolerance, so that it seldom runs out of posts: if it
 * then fell idle, nobody would put its last figures right. */
static uint64_t tolerance_bytes_for(const stats_export *self, uint64_t held_bytes)
{
    uint64_t doublings = min_u64(4 * (self->paid_until_ns - self->posted_ns) / OLD_NS, 3);
    return self->has_no_lease ? VRL_MAX_BYTES : held_bytes / TOLERANCE_PARTS << doublings;
}

static void post(stats_export *self, stats_export_owner owner, const allocator_figures *now)
{
    keep_record_open(self, owner);
    env_lease env_job;
    self->awaits_lease =
        self->has_no_lease && !now->of[FIGURE_HELD_BYTES] && env_lease_read_enforced(&env_job);
    self->has_no_lease &= !self->awaits_lease;
    if (self->is_open)
        figures_write(self->fd, self->card, self->place, &self->shown, now);
    self->shown = *now;
    uint64_t tolerance_bytes = tolerance_bytes_for(self, now->of[FIGURE_HELD_BYTES]);
    self->steady_start_bytes = sub_or_zero(now->of[FIGURE_LIVE_BYTES], tolerance_bytes);
    self->steady_span_bytes =
        now->of[FIGURE_LIVE_BYTES] + tolerance_bytes - self->steady_start_bytes;
}

/* Such a change has cost a driver call, beside which a post is nothing. */
static bool has_resized(const allocator_figures *shown, const allocator_figures *now)
{
    return shown->of[FIGURE_HELD_BYTES] != now->of[FIGURE_HELD_BYTES] ||
           shown->of[FIGURE_CACHES] != now->of[FIGURE_CACHES];
}

static bool has_drifted(const stats_export *self, const allocator_figures *now)
{
    const uint64_t *shown = self->shown.of;
    uint64_t lookups = shown[FIGURE_HITS] + shown[FIGURE_MISSES];
    return stats_export_is_outdated(self, now->of[FIGURE_LIVE_BYTES]) ||
           now->of[FIGURE_HITS] + now->of[FIGURE_MISSES] - lookups > lookups / TOLERANCE_PARTS;
}

void stats_export_update(stats_export *self, stats_export_owner owner, const allocator_figures *now)
{
    uint64_t now_ns = clock_coarse_ns();
    bool is_due = !self->posted_ns || now_ns - self->posted_ns >= OLD_NS;
    if (!is_due && self->is_open)
        is_due = has_resized(&self->shown, now) ||
                 (self->paid_until_ns < now_ns + OLD_NS && has_drifted(self, now));
    is_due |= self->awaits_lease && now->of[FIGURE_HELD_BYTES];
    self->calls_to_skip =
        !is_due && stats_export_is_outdated(self, now->of[FIGURE_LIVE_BYTES]) ? SKIPPED_CALLS : 0;
    if (!is_due)
        return;
    self->posted_ns = now_ns;
    self->paid_until_ns =
        min_u64(max_u64(self->paid_until_ns, now_ns), now_ns + OLD_NS) + POST_PRICE_NS;
    post(self, owner, now);
}

void stats_export_close(stats_export *self)
{
    if (self->is_open)
        private_close(&self->fd);
    *self = (stats_export){0};
}
