#include "ledger/store/scan.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "ledger/store/folder.h"
#include "ledger/store/locks.h"
#include "ledger/store/record.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* With VRL_MAX_BYTES, this keeps every sum below 2^63. */
#define MAX_RECORDS 60000
/* A scan of names still opens one record in so many, or the dead would pile up. Far down a long
 * list it opens fewer, but each still has this many chances in the list's length. */
#define SPOT_CHECK_EVERY 32
#define SPOT_CHECK_CHANCES 4
#define ABANDONED_DRAFT_SECONDS 60

static vrl_status charge_by_name(const lease_name *name, int64_t uid, lease_record **out)
{
    *out = lease_from_name(name, uid);
    return *out ? VRL_OK : FAIL_HOST_OOM();
}

static vrl_status read_live(int fd, const lease_name *name, int64_t uid, lease_record **out)
{
    if (name->is_waiter && record_read_mail(fd) != MAIL_NONE)
        return VRL_OK;
    vrl_status status = record_read(fd, name, out);
    if (status == VRL_E_INVALID)
        status = charge_by_name(name, uid, out);
    lease_record *self = *out;
    if (!self)
        return status;
    self->uid = uid;
    bool is_counted = !name->is_waiter && (self->is_damaged || self->flags & LEASE_COUNTED);
    for (unsigned i = 0; is_counted && i < self->count; i++) {
        use_sum sum = use_lock_read(fd, i);
        if (!sum.is_whole) {
            status = FAIL_ERRNO("cannot read the locks on a record of the ledger");
            free(self);
            *out = NULL;
            return status;
        }
        self->cards[i].counted_bytes = sum.bytes;
        if (!self->granted_ns) /* the record has no extension */
            self->cards[i].fixed_bytes =
                sub_or_zero(card_use_bytes(&self->cards[i]), self->cards[i].movable_bytes);
    }
    return VRL_OK;
}

static vrl_status read_unopenable(int folder_fd, const char *file, const lease_name *name,
                                  lease_record **out)
{
    if (errno == ENOENT)
        return VRL_OK;
    if (file_error_is_transient(errno))
        return FAIL_ERRNO("cannot read the ledger's record %s", file);
    /* Its lock cannot be probed, so its mark says whether it lives. */
    mark_reader marks = {.folder_fd = folder_fd, .former_folder_fd = -1, .parent_fd = -1};
    if (name->is_waiter || !mark_exists(&marks, name->keys[0], name->rank.id))
        return VRL_OK;
    return charge_by_name(name, -1, out);
}

/* Any user can put anything in the folder, so no link is followed and no pipe is waited for. */
static vrl_status read_file(int folder_fd, const char *file, const lease_name *name,
                            scan_depth depth, lease_record **out)
{
    *out = NULL;
    int fd = openat(folder_fd, file, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return read_unopenable(folder_fd, file, name, out);
    vrl_status status = VRL_OK;
    struct stat about;
    if (fstat(fd, &about) != 0) {
        status = FAIL_ERRNO("cannot read the ledger's record %s", file);
    } else if (S_ISREG(about.st_mode) && record_is_alive(fd)) {
        status = read_live(fd, name, about.st_uid, out);
        for (unsigned i = 0; depth == SCAN_FIGURES && *out && i < (*out)->count; i++)
            (*out)->cards[i].figures = figures_read(fd, i);
    } else {
        unlinkat(folder_fd,
                 name->is_waiter ? RECORD_FIFO_NAME(name->rank.id)
                                 : RECORD_SOCKET_NAME(name->rank.id),
                 0);
        unlinkat(folder_fd, file, 0);
    }
    close(fd);
    return status;
}

vrl_status scan_read_record(int folder_fd, const lease_name *name, lease_record **out)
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
    if (fd < 0 || !record_is_alive(fd))
        unlinkat(folder_fd, file, 0);
    if (fd >= 0)
        close(fd);
}

static vrl_status add_holder(scan *self, lease_record *holder)
{
    if (ARRAY_PUSH(&self->holders, holder))
        return VRL_OK;
    free(holder);
    return FAIL_HOST_OOM();
}

static vrl_status add_keep(scan *self, const char *file, keep_free setting)
{
    if (keep_is_expired(&setting)) {
        unlinkat(self->folder_fd, file, 0);
        return VRL_OK;
    }
    keep_inspect(self->folder_fd, file, &setting);
    return self->keeps.count >= MAX_RECORDS || ARRAY_PUSH(&self->keeps, setting) ? VRL_OK
                                                                                 : FAIL_HOST_OOM();
}

static bool is_spot_checked(const scan *self, vrl_lease_id id)
{
    uint64_t every = max_u64(SPOT_CHECK_EVERY, self->holders.count / SPOT_CHECK_CHANCES);
    return (id + self->now_ns / MICROSECOND) % every == 0;
}

static vrl_status add_waiter(scan *self, const char *file, const lease_name *name)
{
    queue_entry entry = {.name = *name, .is_read = self->opens_waiters};
    vrl_status status = entry.is_read
                            ? read_file(self->folder_fd, file, name, SCAN_RECORDS, &entry.record)
                            : VRL_OK;
    if (status != VRL_OK || (entry.is_read && !entry.record) || ARRAY_PUSH(&self->waiters, entry))
        return status;
    free(entry.record);
    return FAIL_HOST_OOM();
}

static vrl_status visit_file(void *context, const char *file)
{
    scan *self = context;
    lease_name name;
    if (!record_name_parse(file, &name)) {
        keep_free setting;
        if (keep_name_parse(file, &setting))
            return add_keep(self, file, setting);
        if (record_name_starts(file, RECORD_DRAFT_PREFIX))
            clear_abandoned_draft(self->folder_fd, file);
        return VRL_OK;
    }
    self->record_files++;
    self->is_full = self->holders.count + self->waiters.count >= MAX_RECORDS;
    if (self->is_full)
        return FAIL(VRL_E_SYSTEM, "the ledger's folder has over %d records", MAX_RECORDS);
    if (name.is_waiter)
        return add_waiter(self, file, &name);
    lease_record *holder;
    bool is_read = self->depth != SCAN_NAMES || is_spot_checked(self, name.rank.id);
    vrl_status status = is_read ? read_file(self->folder_fd, file, &name, self->depth, &holder)
                                : charge_by_name(&name, -1, &holder);
    return status == VRL_OK && holder ? add_holder(self, holder) : status;
}

/* Only live records count towards the limit, so past it every record is opened. */
static vrl_status list_folder(scan *self)
{
    vrl_status status = folder_each(self->folder_fd, visit_file, self);
    if (!self->is_full)
        return status;
    scan again = {.folder_fd = self->folder_fd,
                  .now_ns = self->now_ns,
                  .depth = self->depth == SCAN_NAMES ? SCAN_RECORDS : self->depth,
                  .opens_waiters = true};
    scan_free(self);
    *self = again;
    return folder_each(self->folder_fd, visit_file, self);
}

typedef struct mark_search {
    scan *scan;
    mark_list unknown; /* in the order of their ids; one whose record is found gets 0 bytes */
} mark_search;

static int compare_id_with_mark(const void *id, const void *each)
{
    vrl_lease_id first = *(const vrl_lease_id *)id;
    vrl_lease_id second = ((const lease_mark *)each)->short_id;
    return (first > second) - (first < second);
}

static vrl_status add_late_holder(void *context, const char *file)
{
    mark_search *search = context;
    lease_name name;
    if (!record_name_parse(file, &name) || name.is_waiter)
        return VRL_OK;
    vrl_lease_id id = mark_short_id(name.rank.id);
    lease_mark *found = bsearch(&id, search->unknown.items, search->unknown.count, sizeof *found,
                                compare_id_with_mark);
    lease_record *holder = NULL;
    vrl_status status =
        found ? read_file(search->scan->folder_fd, file, &name, search->scan->depth, &holder)
              : VRL_OK;
    if (!holder)
        return status;
    found->bytes = 0;
    return add_holder(search->scan, holder);
}

static vrl_status add_lost_holders(scan *self, const mark_reader *marks, uint32_t key)
{
    mark_search search = {.scan = self};
    vrl_status status =
        marks_find_unknown(marks, key, self->holders.items, self->holders.count, &search.unknown);
    /* A mark comes after its record and goes before it. So a record that has only just been written
     * shows in a second listing, and a holder that has just left has no mark after that listing. */
    if (status == VRL_OK && search.unknown.count > 0)
        status = folder_each(self->folder_fd, add_late_holder, &search);
    for (size_t i = 0; i < search.unknown.count && status == VRL_OK; i++) {
        lease_mark lost = search.unknown.items[i];
        lease_name name = {
            .rank.id = lost.short_id, .bytes = lost.bytes, .count = 1, .keys = {key}};
        lease_record *holder;
        if (lost.bytes == 0 || !mark_exists(marks, key, lost.short_id))
            continue;
        status = charge_by_name(&name, -1, &holder);
        if (status != VRL_OK)
            break;
        holder->flags |= LEASE_RESTORED;
        status = add_holder(self, holder);
    }
    free(search.unknown.items);
    return status;
}

static vrl_status consult_marks(scan *self, const mark_reader *marks, const uint32_t *keys,
                                unsigned key_count)
{

    vrl_status status = VRL_OK;
    for (unsigned i = 0; i < key_count && status == VRL_OK; i++)
        status = add_lost_holders(self, marks, keys[i]);
    for (size_t i = 0; i < self->holders.count; i++)
        if (self->holders.items[i]->flags & LEASE_RESTORED)
            marks_add_use(marks, self->holders.items[i]);
    self->has_grown_lease = self->depth == SCAN_NAMES && key_count > 0 && marks_show_growth(marks);
    return status;
}

static int compare_holders(const void *a, const void *b)
{
    return rank_compare(&(*(lease_record *const *)a)->rank, &(*(lease_record *const *)b)->rank);
}

static int compare_holders_by_name(const void *a, const void *b)
{
    lease_rank first = lease_named_rank(*(lease_record *const *)a);
    lease_rank second = lease_named_rank(*(lease_record *const *)b);
    return rank_compare(&first, &second);
}

static void sort_holders(scan *self, int (*compare)(const void *, const void *))
{
    if (self->holders.count > 1)
        qsort(self->holders.items, self->holders.count, sizeof(lease_record *), compare);
}

static bool has_changed_priority(const scan *self)
{
    for (size_t i = 0; i < self->holders.count; i++)
        if (self->holders.items[i]->priority_change)
            return true;
    return false;
}

static int compare_waiters(const void *a, const void *b)
{
    return rank_compare(&((const queue_entry *)a)->name.rank, &((const queue_entry *)b)->name.rank);
}

static bool is_same_lease(const lease_record *a, const lease_record *b)
{
    return rank_is_same(&a->rank, &b->rank) && a->uid == b->uid &&
           a->cards[0].key == b->cards[0].key;
}

/* A lease that has grown has a second name. The larger reading counts. */
static void merge_names(scan *self)
{
    lease_record **holders = self->holders.items;
    size_t kept = 0;
    for (size_t i = 0; i < self->holders.count; i++) {
        self->has_grown_lease |= kept > 0 && holders[kept - 1]->rank.id == holders[i]->rank.id;
        if (kept == 0 || !is_same_lease(holders[kept - 1], holders[i])) {
            holders[kept++] = holders[i];
        } else if (lease_name_of(holders[i], false).bytes >
                   lease_name_of(holders[kept - 1], false).bytes) {
            free(holders[kept - 1]);
            holders[kept - 1] = holders[i];
        } else {
            free(holders[i]);
        }
    }
    self->holders.count = kept;
}

/* A waiter keeps its place until its charge is confirmed, and must not count twice meanwhile. */
static void hide_granted_waiters(scan *self)
{
    size_t next = 0;
    for (size_t i = 0; i < self->waiters.count; i++) {
        queue_entry *entry = &self->waiters.items[i];
        for (; next < self->holders.count; next++) {
            const lease_record *holder = self->holders.items[next];
            lease_rank named = lease_named_rank(holder);
            int order = rank_compare(&named, &entry->name.rank);
            if (order > 0)
                break;
            if (order == 0 &&
                (lease_is_granted(holder) || lease_has_pending_charge(holder, self->now_ns))) {
                free(entry->record);
                entry->record = NULL;
                entry->is_read = true;
            }
        }
    }
}

vrl_status scan_take(int folder_fd, scan_depth depth, scan *out)
{
    mark_reader none = {.folder_fd = folder_fd, .former_folder_fd = -1, .parent_fd = -1};
    return scan_take_cards(&none, NULL, 0, depth, out);
}

vrl_status scan_take_cards(const mark_reader *marks, const uint32_t *keys, unsigned key_count,
                           scan_depth depth, scan *out)
{
    *out = (scan){.folder_fd = marks->folder_fd, .now_ns = clock_now_ns(), .depth = depth};
    vrl_status status = list_folder(out);

    if (status == VRL_OK)
        status = consult_marks(out, marks, keys, key_count);
    if (status != VRL_OK)
        return status;
    sort_holders(out, compare_holders_by_name);
    if (out->waiters.count > 1)
        qsort(out->waiters.items, out->waiters.count, sizeof(queue_entry), compare_waiters);
    merge_names(out);
    if (out->depth == SCAN_NAMES && out->has_grown_lease) {
        scan_free(out);
        return scan_take_cards(marks, keys, key_count, SCAN_RECORDS, out);
    }
    hide_granted_waiters(out);
    if (has_changed_priority(out))
        sort_holders(out, compare_holders);
    if (out->depth != SCAN_NAMES)
        leases_set_implied(out->holders.items, out->holders.count, out->now_ns);
    return VRL_OK;
}

vrl_status scan_replace_holder(scan *self, lease_record *own)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->holders.count; i++) {
        lease_record *each = self->holders.items[i];
        if (rank_is_same(&each->rank, &own->rank))
            free(each);
        else
            self->holders.items[kept++] = each;
    }
    self->holders.count = kept;
    vrl_status status = add_holder(self, own);
    sort_holders(self, compare_holders);
    return status;
}

void scan_free(scan *self)
{
    for (size_t i = 0; i < self->holders.count; i++)
        free(self->holders.items[i]);
    for (size_t i = 0; i < self->waiters.count; i++)
        free(self->waiters.items[i].record);
    free(self->holders.items);
    free(self->waiters.items);
    free(self->keeps.items);
    *self = (scan){.folder_fd = -1};
}

const lease_record *scan_waiter(scan *self, size_t index)
{
    queue_entry *entry = &self->waiters.items[index];
    /* Missing a waiter costs it a turn at worst; it cannot cause an overcommit. */
    vrl_status status =
        entry->is_read ? VRL_OK : scan_read_record(self->folder_fd, &entry->name, &entry->record);
    if (status != VRL_OK)
        self->waiter_status = status;
    entry->is_read = true;
    return entry->record;
}
