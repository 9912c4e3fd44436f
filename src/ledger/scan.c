#include "ledger/scan.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "ledger/folder.h"
#include "ledger/locks.h"
#include "ledger/ranking.h"
#include "ledger/record.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* With VRL_MAX_BYTES, this keeps every sum below 2^63. */
#define MAX_CLAIMS 60000
/* Past this, reading the marks would cost more than the scan itself. */
#define MAX_HOLDERS_FOR_MARKS 128
/* A scan of names still opens one record in so many, or the dead would pile up. Far down a long
 * list it opens fewer, but each still has this many chances in the list's length. */
#define SPOT_CHECK_EVERY 32
#define SPOT_CHECK_CHANCES 4
#define ABANDONED_DRAFT_SECONDS 60

static vrl_status charge_by_name(const claim_name *name, int64_t uid, claim **out)
{
    *out = claim_from_name(name, uid);
    return *out ? VRL_OK : FAIL_HOST_OOM();
}

static vrl_status read_live(int fd, const claim_name *name, int64_t uid, claim **out)
{
    if (name->is_waiter && record_read_mail(fd) != MAIL_NONE)
        return VRL_OK;
    vrl_status status = record_read(fd, name, out);
    if (status == VRL_E_INVALID)
        status = charge_by_name(name, uid, out);
    claim *self = *out;
    if (!self)
        return status;
    self->uid = uid;
    bool has_tally = !name->is_waiter && (self->is_damaged || self->flags & CLAIM_TALLIED);
    for (unsigned i = 0; has_tally && i < self->count; i++) {
        tally sum = tally_read(fd, i);
        if (!sum.is_whole) {
            status = FAIL_ERRNO("cannot read the locks on a record of the ledger");
            free(self);
            *out = NULL;
            return status;
        }
        self->cards[i].tally_bytes = sum.bytes;
    }
    return VRL_OK;
}

static vrl_status read_unopenable(int folder_fd, const char *file, const claim_name *name,
                                  claim **out)
{
    if (errno == ENOENT)
        return VRL_OK;
    if (file_error_is_passing(errno))
        return FAIL_ERRNO("cannot read the ledger's record %s", file);
    /* Its lock cannot be probed, so its mark says whether it lives. */
    if (name->is_waiter || !mark_exists(folder_fd, name->keys[0], name->rank.id))
        return VRL_OK;
    return charge_by_name(name, -1, out);
}

/* Any user can put anything in the folder, so no link is followed and no pipe is waited for. */
static vrl_status read_file(int folder_fd, const char *file, const claim_name *name,
                            scan_depth depth, claim **out)
{
    *out = NULL;
    int fd = openat(folder_fd, file, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return read_unopenable(folder_fd, file, name, out);
    vrl_status status = VRL_OK;
    struct stat about;
    if (fstat(fd, &about) != 0) {
        status = FAIL_ERRNO("cannot read the ledger's record %s", file);
    } else if (S_ISREG(about.st_mode) && seats_any_taken(fd)) {
        status = read_live(fd, name, about.st_uid, out);
        for (unsigned i = 0; depth == SCAN_FIGURES && *out && i < (*out)->count; i++)
            (*out)->cards[i].figures = figures_read(fd, i);
    } else {
        unlinkat(folder_fd,
                 name->is_waiter ? RECORD_BELL_NAME(name->rank.id)
                                 : RECORD_SOCKET_NAME(name->rank.id),
                 0);
        unlinkat(folder_fd, file, 0);
    }
    close(fd);
    return status;
}

vrl_status scan_read_claim(int folder_fd, const claim_name *name, claim **out)
{
    return read_file(folder_fd, RECORD_NAME(name), name, SCAN_RECORDS, out);
}

/* A draft is not locked at first, so it must be old too. The clock may have been set either way. */
static void clear_abandoned_draft(int folder_fd, const char *file)
{
    struct stat about;
    time_t now = time(NULL);
    if (fstatat(folder_fd, file, &about, AT_SYMLINK_NOFOLLOW) != 0 ||
        (about.st_mtime >= now - ABANDONED_DRAFT_SECONDS &&
         about.st_mtime <= now + ABANDONED_DRAFT_SECONDS))
        return;
    int fd = openat(folder_fd, file, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || !seats_any_taken(fd))
        unlinkat(folder_fd, file, 0);
    if (fd >= 0)
        close(fd);
}

static vrl_status add_holder(scan *self, claim *holder)
{
    if (ARRAY_PUSH(&self->holders, holder))
        return VRL_OK;
    free(holder);
    return FAIL_HOST_OOM();
}

static vrl_status add_keep(scan *self, const char *file, keep_free setting)
{
    if (keep_is_expired(&setting))
        unlinkat(self->folder_fd, file, 0);
    else if (self->keeps.count < MAX_CLAIMS && !ARRAY_PUSH(&self->keeps, setting))
        return FAIL_HOST_OOM();
    return VRL_OK;
}

static bool is_spot_checked(const scan *self, vrl_lease_id id)
{
    uint64_t every = max_u64(SPOT_CHECK_EVERY, self->holders.count / SPOT_CHECK_CHANCES);
    return (id + self->now_ns / MICROSECOND) % every == 0;
}

static vrl_status visit_file(void *context, const char *file)
{
    scan *self = context;
    claim_name name;
    if (!record_name_parse(file, &name)) {
        keep_free setting;
        if (keep_name_parse(file, &setting))
            return add_keep(self, file, setting);
        if (record_name_starts(file, RECORD_DRAFT_PREFIX))
            clear_abandoned_draft(self->folder_fd, file);
        return VRL_OK;
    }
    if (self->holders.count + self->waiters.count >= MAX_CLAIMS)
        return FAIL(VRL_E_SYSTEM, "the ledger's folder has over %d claims", MAX_CLAIMS);
    if (name.is_waiter)
        return ARRAY_PUSH(&self->waiters, (queue_entry){.name = name}) ? VRL_OK : FAIL_HOST_OOM();
    claim *holder;
    bool is_read = self->depth != SCAN_NAMES || is_spot_checked(self, name.rank.id);
    vrl_status status = is_read ? read_file(self->folder_fd, file, &name, self->depth, &holder)
                                : charge_by_name(&name, -1, &holder);
    return status == VRL_OK && holder ? add_holder(self, holder) : status;
}

/* Returns the mark's size, or 0 if there is none. */
static uint64_t drop_mark(mark_list *marks, vrl_lease_id id)
{
    for (size_t i = 0; i < marks->count; i++) {
        mark found = marks->items[i];
        if (found.short_id == mark_short_id(id)) {
            marks->items[i] = marks->items[--marks->count];
            return found.bytes;
        }
    }
    return 0;
}

static vrl_status drop_mark_of_file(void *marks, const char *file)
{
    claim_name name;
    if (record_name_parse(file, &name) && !name.is_waiter)
        drop_mark(marks, name.rank.id);
    return VRL_OK;
}

static vrl_status add_lost_holders(scan *self, uint32_t key)
{
    mark_list marks = {0};
    vrl_status status = marks_read(self->folder_fd, key, &marks);
    for (size_t i = 0; i < self->holders.count; i++) {
        const claim *holder = self->holders.items[i];
        const claim_card *card = claim_find_card(holder, key);
        if (card && drop_mark(&marks, holder->rank.id) > round_up(card->budget_bytes, MIB))
            self->has_grown_lease = true;
    }
    /* A mark comes after its record and goes before it. So a holder that has only just arrived
     * shows in a second listing, and one that has just left has no mark after that listing. */
    if (status == VRL_OK && marks.count > 0)
        status = folder_each(self->folder_fd, drop_mark_of_file, &marks);
    for (size_t i = 0; i < marks.count && status == VRL_OK; i++) {
        claim_name name = {.rank.id = marks.items[i].short_id,
                           .bytes = marks.items[i].bytes,
                           .count = 1,
                           .keys = {key}};
        claim *holder;
        if (!mark_exists(self->folder_fd, key, name.rank.id))
            continue;
        status = charge_by_name(&name, -1, &holder);
        if (status == VRL_OK)
            status = add_holder(self, holder);
    }
    free(marks.items);
    return status;
}

static int compare_waiters(const void *a, const void *b)
{
    return rank_compare(&((const queue_entry *)a)->name.rank, &((const queue_entry *)b)->name.rank);
}

static bool is_same_lease(const claim *a, const claim *b)
{
    return rank_compare(&a->rank, &b->rank) == 0 && a->uid == b->uid &&
           a->cards[0].key == b->cards[0].key;
}

/* A lease that has grown has a second name. The larger reading counts. */
static void merge_names(scan *self)
{
    claim **holders = self->holders.items;
    size_t kept = 0;
    for (size_t i = 0; i < self->holders.count; i++) {
        self->has_grown_lease |= kept > 0 && holders[kept - 1]->rank.id == holders[i]->rank.id;
        if (kept == 0 || !is_same_lease(holders[kept - 1], holders[i])) {
            holders[kept++] = holders[i];
        } else if (claim_name_of(holders[i], false).bytes >
                   claim_name_of(holders[kept - 1], false).bytes) {
            free(holders[kept - 1]);
            holders[kept - 1] = holders[i];
        } else {
            free(holders[i]);
        }
    }
    self->holders.count = kept;
}

/* A waiter keeps its place until its bid has won, and must not count twice meanwhile. */
static void hide_bidding_waiters(scan *self)
{
    size_t next = 0;
    for (size_t i = 0; i < self->waiters.count; i++) {
        queue_entry *entry = &self->waiters.items[i];
        for (; next < self->holders.count; next++) {
            const claim *holder = self->holders.items[next];
            int order = rank_compare(&holder->rank, &entry->name.rank);
            if (order > 0)
                break;
            if (order == 0 && (claim_is_granted(holder) || claim_is_bidding(holder, self->now_ns)))
                entry->is_opened = true;
        }
    }
}

vrl_status scan_take(int folder_fd, const claim_card *cards, unsigned card_count, scan_depth depth,
                     scan *out)
{
    *out = (scan){.folder_fd = folder_fd, .now_ns = clock_now_ns(), .depth = depth};
    vrl_status status = folder_each(folder_fd, visit_file, out);
    if (out->holders.count <= MAX_HOLDERS_FOR_MARKS)
        for (unsigned i = 0; i < card_count && status == VRL_OK; i++)
            status = add_lost_holders(out, cards[i].key);
    if (status == VRL_OK)
        status = ranking_sort(out->holders.items, out->holders.count);
    if (status != VRL_OK)
        return status;
    if (out->waiters.count > 1)
        qsort(out->waiters.items, out->waiters.count, sizeof(queue_entry), compare_waiters);
    merge_names(out);
    if (depth == SCAN_NAMES && out->has_grown_lease) {
        scan_free(out);
        return scan_take(folder_fd, cards, card_count, SCAN_RECORDS, out);
    }
    hide_bidding_waiters(out);
    return VRL_OK;
}

void scan_free(scan *self)
{
    for (size_t i = 0; i < self->holders.count; i++)
        free(self->holders.items[i]);
    for (size_t i = 0; i < self->waiters.count; i++)
        free(self->waiters.items[i].claim);
    free(self->holders.items);
    free(self->waiters.items);
    free(self->keeps.items);
    *self = (scan){.folder_fd = -1};
}

const claim *scan_waiter(scan *self, size_t index)
{
    queue_entry *entry = &self->waiters.items[index];
    /* Missing a waiter costs it a turn at worst; it cannot cause an overcommit. */
    vrl_status status =
        entry->is_opened ? VRL_OK : scan_read_claim(self->folder_fd, &entry->name, &entry->claim);
    if (status != VRL_OK)
        self->waiter_status = status;
    entry->is_opened = true;
    return entry->claim;
}
