#include "ledger/group.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "ledger/folder.h"
#include "ledger/lease.h"
#include "ledger/locks.h"
#include "ledger/record.h"
#include "ledger/scan.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Even a process that will not wait for room waits this long for a sibling's turn to end. */
#define TURN_PATIENCE_NS (2 * SECOND)
#define LONGEST_PAUSE_NS (50 * MILLISECOND)

typedef struct search {
    int folder_fd;
    vrl_lease_id id;
    claim *found;
} search;

/* Waiters are read too, which clears away one that was killed under the same id. */
static vrl_status visit_file(void *context, const char *file)
{
    search *self = context;
    claim_name name;
    claim *each = NULL;
    if (self->found || !record_name_parse(file, &name) || name.rank.id != self->id ||
        name.count != 1)
        return VRL_OK;
    vrl_status status = scan_read_claim(self->folder_fd, &name, &each);
    if (each && !name.is_waiter && each->uid == geteuid() && claim_is_granted(each))
        self->found = each;
    else
        free(each);
    return status;
}

static vrl_status find_in(int folder_fd, vrl_lease_id id, claim **out)
{
    search self = {.folder_fd = folder_fd, .id = id};
    vrl_status status = folder_each(folder_fd, visit_file, &self);
    *out = self.found;
    return self.found ? VRL_OK : status;
}

vrl_status group_find_lease(const char *folder, vrl_lease_id id, claim **out)
{
    *out = NULL;
    int folder_fd;
    vrl_status status = folder_open(folder, &folder_fd);
    if (status == VRL_OK)
        status = find_in(folder_fd, id, out);
    private_close(&folder_fd);
    return status;
}

bool group_has_process(int folder_fd, const claim *holder, uint32_t pid)
{
    if (!(holder->flags & CLAIM_TALLIED) || holder->flags & CLAIM_SUPERVISED)
        return false;
    claim_name name = claim_name_of(holder, false);
    int fd = private_open(folder_fd, RECORD_NAME(&name), O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    bool has_it = fd >= 0 && seats_show_pid(fd, pid);
    private_close(&fd);
    return has_it;
}

/* It takes over `found`. */
static vrl_status join_found(claim *found, const demand *asked, job_link *job, member *self)
{
    uint64_t held_bytes = found->cards[0].budget_bytes;
    if (held_bytes != asked->budget_bytes[0]) {
        free(found);
        return FAIL(VRL_E_INVALID,
                    "it asks for %s, but its group holds lease %" PRIu64 " of %s; give all of a "
                    "group the same size",
                    SIZE_TEXT(asked->budget_bytes[0]), asked->id, SIZE_TEXT(held_bytes));
    }
    if (found->is_damaged) {
        /* Our own claim has no term, so renewing it writes the record again. */
        job->claim->rank = found->rank;
        free(found);
    } else {
        free(job->claim);
        job->claim = found;
    }
    return member_join(self);
}

static vrl_status take_for_all(vrl_ledger *ledger, const demand *asked, job_link *job, member *self)
{
    vrl_lease_id id;
    vrl_status status = ledger_reserve(ledger, asked, &id);
    if (status != VRL_OK)
        return status;
    holding *lease = lease_find(ledger, id);
    claim *granted = claim_subset(lease->claim, ALL_CARDS);
    status = granted ? join_found(granted, asked, job, self) : FAIL_HOST_OOM();
    lease_leave(ledger, lease);
    return status;
}

/* Returns what is in the way, or NULL once *status is the outcome. */
static const char *try_to_join(int folder_fd, vrl_ledger *ledger, const demand *asked,
                               job_link *job, member *self, vrl_status *status)
{
    if (!group_turn_take(folder_fd, asked->id))
        return "another process of its group is still waiting for it";
    const char *obstacle = NULL;
    claim *found;
    *status = find_in(folder_fd, asked->id, &found);
    if (found)
        *status = join_found(found, asked, job, self);
    else if (*status == VRL_OK && mark_exists(folder_fd, ledger->cards[0].key, asked->id))
        obstacle = "its record was deleted, and no process that holds it has written it again";
    else if (*status == VRL_OK)
        *status = take_for_all(ledger, asked, job, self);
    group_turn_leave(folder_fd, asked->id);
    return obstacle;
}

vrl_status group_join(vrl_ledger *ledger, const demand *asked, job_link *job, member *self)
{
    demand timed = *asked;
    timed.arrival_ns =
        clock_now_ns(); /* so that waiting for a sibling counts against the timeout */
    uint64_t deadline_ns =
        add_or_max(timed.arrival_ns, max_u64(asked->timeout_ns, TURN_PATIENCE_NS));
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
            clock_sleep_up_to(pause_ns);
    }
    private_close(&folder_fd);
    return status;
}
