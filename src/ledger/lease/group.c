#include "ledger/lease/group.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "ledger/lease/held.h"
#include "ledger/store/folder.h"
#include "ledger/store/locks.h"
#include "ledger/store/record.h"
#include "ledger/store/scan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Even a process that will not wait for room waits this long for a sibling to finish
 * joining, if its hooks let it sleep. */
#define SIBLING_PATIENCE_NS (2 * SECOND)
#define LONGEST_PAUSE_NS (50 * MILLISECOND)

typedef struct search {
    int folder_fd;
    vrl_lease_id id;
    lease_record *found;
} search;

/* Waiters are read too, which clears away one that was killed under the same id. */
static vrl_status visit_file(void *context, const char *file)
{
    search *self = context;
    lease_name name;
    lease_record *each = NULL;
    if (self->found || !record_name_parse(file, &name) || name.rank.id != self->id ||
        name.count != 1)
        return VRL_OK;
    vrl_status status = scan_read_record(self->folder_fd, &name, &each);
    if (each && !name.is_waiter && each->uid == geteuid() && lease_is_granted(each))
        self->found = each;
    else
        free(each);
    return status;
}

static vrl_status find_in(int folder_fd, vrl_lease_id id, lease_record **out)
{
    search self = {.folder_fd = folder_fd, .id = id};
    vrl_status status = folder_each(folder_fd, visit_file, &self);
    *out = self.found;
    return self.found ? VRL_OK : status;
}

vrl_status group_find_lease(const char *folder, vrl_lease_id id, lease_record **out)
{
    *out = NULL;
    int folder_fd;
    vrl_status status = folder_open(folder, &folder_fd);
    if (status == VRL_OK)
        status = find_in(folder_fd, id, out);
    private_close(&folder_fd);
    return status;
}

/* It takes over `found`. */
static vrl_status join_found(lease_record *found, const lease_options *asked, job_link *job,
                             member *self)
{
    if (self->lease.fd >= 0) { /* another thread joined while this one waited */
        free(found);
        return VRL_OK;
    }
    uint64_t held_bytes = found->cards[0].charge_bytes;
    if (held_bytes != asked->min_bytes[0]) {
        free(found);
        return FAIL(VRL_E_INVALID,
                    "it asks for %s, but its group holds lease %" PRIu64 " of %s; give all of a "
                    "group the same size",
                    SIZE_TEXT(asked->min_bytes[0]), asked->id, SIZE_TEXT(held_bytes));
    }
    if (found->is_damaged) {
        /* Our own record has no term, so renewing it writes the record again. */
        job->record->rank = lease_named_rank(found);
        free(found);
    } else {
        free(job->record);
        job->record = found;
    }
    return member_join(self);
}

static vrl_status take_for_all(vrl_ledger *ledger, const lease_options *asked, job_link *job,
                               member *self)
{
    vrl_lease_id id;
    vrl_status status = ledger_reserve(ledger, asked, &id);
    if (status != VRL_OK)
        return status;
    lease_file *lease = lease_find(ledger, id);
    lease_record *granted = lease_copy(lease->record, ALL_CARDS);
    status = granted ? join_found(granted, asked, job, self) : FAIL_HOST_OOM();
    lease_leave(ledger, lease);
    return status;
}

static bool is_marked(const vrl_ledger *ledger, vrl_lease_id id)
{
    mark_reader marks = mark_reader_of(&ledger->marks);
    return mark_exists(&marks, ledger->cards[0].key, id);
}

/* Returns what is in the way, or NULL once *status is the outcome. */
static const char *try_to_join(int folder_fd, vrl_ledger *ledger, const lease_options *asked,
                               job_link *job, member *self, vrl_status *status)
{
    if (!group_lock_take(folder_fd, asked->id))
        return "another process of its group is still waiting for it";
    const char *obstacle = NULL;
    lease_record *found;
    *status = find_in(folder_fd, asked->id, &found);
    if (found)
        *status = join_found(found, asked, job, self);
    else if (*status == VRL_OK && is_marked(ledger, asked->id))
        obstacle = "its record was deleted, and no process that holds it has written it again";
    else if (*status == VRL_OK)
        *status = take_for_all(ledger, asked, job, self);
    group_lock_release(folder_fd, asked->id);
    return obstacle;
}

vrl_status group_join(vrl_ledger *ledger, const lease_options *asked, job_link *job, member *self)
{
    lease_options timed = *asked;
    timed.arrival_ns =
        clock_now_ns(); /* so that waiting for a sibling counts against the timeout */
    uint64_t deadline_ns =
        !asked->hooks.before_sleep
            ? 0
            : add_or_max(timed.arrival_ns, max_u64(asked->timeout_ns, SIBLING_PATIENCE_NS));
    int folder_fd;
    vrl_status status = folder_open(ledger->folder, &folder_fd);
    for (uint64_t pause_ns = MILLISECOND; status == VRL_OK;
         pause_ns = min_u64(2 * pause_ns, LONGEST_PAUSE_NS)) {
        const char *obstacle = try_to_join(folder_fd, ledger, &timed, job, self, &status);
        if (!obstacle)
            break;
        if (clock_now_ns() >= deadline_ns)
            status = FAIL(VRL_E_TIMEOUT, "cannot join lease %" PRIu64 ": %s", asked->id, obstacle);
        else
            wait_hooks_sleep(&asked->hooks, pause_ns);
    }
    private_close(&folder_fd);
    return status;
}
