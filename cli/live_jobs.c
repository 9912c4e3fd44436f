#include "live_jobs.h"

#include "history/listing.h"
#include "json.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

vrl_status live_jobs_open(live_jobs *out)
{
    out->ledger_fd = -1;
    out->has_history =
        state_folder_find(&out->history) == VRL_OK && state_folder_check(&out->history) == VRL_OK;
    char *folder;
    vrl_status status = folder_path(NULL, &folder);
    if (status == VRL_OK)
        status = folder_open(folder, &out->ledger_fd);
    free(folder);
    return status;
}

void live_jobs_close(live_jobs *self)
{
    private_close(&self->ledger_fd);
}

static vrl_status add_once(id_list *ids, vrl_lease_id id)
{
    for (size_t i = 0; i < ids->count; i++)
        if (ids->items[i] == id)
            return VRL_OK;
    return ARRAY_PUSH(ids, id) ? VRL_OK : FAIL_HOST_OOM();
}

static vrl_status add_if_named(const lease_record *job, const char *name, id_list *out)
{
    bool is_wanted = job && job->uid == geteuid() &&
                     (name ? strcmp(job->task, name) == 0 : !job->cards[0].parent_id);
    return is_wanted ? add_once(out, job->rank.id) : VRL_OK;
}

/* If the history cannot be read, no job can be waiting in it. */
static vrl_status add_submitted(const char *name, id_list *out)
{
    json_t *jobs = NULL;
    json_t *valid_name = json_text(name);
    (void)history_list(HISTORY_UNFINISHED, 0, DATABASE_WAIT_NS, &jobs);
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < json_array_size(jobs) && status == VRL_OK; i++) {
        const json_t *job = json_array_get(jobs, i);
        if (is_set(job, "submitted") &&
            (!name || json_equal(json_object_get(job, "task"), valid_name)))
            status = add_once(out, number_of(job, "id"));
    }
    json_decref(jobs);
    json_decref(valid_name);
    return status;
}

vrl_status live_jobs_find_all(const live_jobs *self, const char *name, id_list *out)
{
    scan records = {0};
    vrl_status status = add_submitted(name, out);
    if (status == VRL_OK)
        status = scan_take(self->ledger_fd, SCAN_RECORDS, &records);
    for (size_t i = 0; i < records.holders.count && status == VRL_OK; i++)
        status = add_if_named(records.holders.items[i], name, out);
    for (size_t i = 0; i < records.waiters.count && status == VRL_OK; i++)
        status = add_if_named(scan_waiter(&records, i), name, out);
    scan_free(&records);
    return status;
}

vrl_status live_jobs_find_one(const live_jobs *self, const char *id_or_name, vrl_lease_id *out_id)
{
    int64_t id = 0;
    id_list named = {0};
    vrl_status status = VRL_OK;
    if (integer_parse(id_or_name, 1, INT64_MAX, &id) != VRL_OK)
        status = live_jobs_find_all(self, id_or_name, &named);
    if (status == VRL_OK && !id && named.count == 0)
        status = FAIL(
            VRL_E_NOT_FOUND,
            "no job of yours that waits or runs is called \"%.64s\"; vramlet status shows them",
            id_or_name);
    if (status == VRL_OK && named.count > 1)
        status =
            FAIL(VRL_E_INVALID, "%zu jobs are called \"%.64s\"; give an id from vramlet status",
                 named.count, id_or_name);
    *out_id = named.count ? named.items[0] : (vrl_lease_id)id;
    free(named.items);
    return status;
}

typedef struct record_search {
    int folder_fd;
    vrl_lease_id id;
    const char *verb;
    vrl_status (*visit)(void *context, open_record *found);
    void *context;
} record_search;

static vrl_status open_and_visit(const record_search *self, const char *file, open_record *found)
{
    int64_t uid = found->record->uid;
    if (geteuid() != 0 && uid != geteuid()) {
        char owner[USER_NAME_BYTES];
        user_name(uid, owner);
        return FAIL(VRL_E_PERMISSION, "%" PRIu64 " belongs to %s; only its owner or root may %s",
                    self->id, owner, self->verb);
    }
    found->fd = private_open(self->folder_fd, file, O_RDWR | O_NONBLOCK | O_NOFOLLOW, 0);
    /* It may have been swapped for a link to somebody else's file since it was read. */
    struct stat about;
    bool is_same = found->fd >= 0 && fstat(found->fd, &about) == 0 && about.st_uid == uid &&
                   record_is_alive(found->fd);
    vrl_status status = is_same ? self->visit(self->context, found) : VRL_OK;
    private_close(&found->fd);
    return status;
}

static vrl_status visit_file(void *context, const char *file)
{
    const record_search *self = context;
    lease_name name;
    if (!record_name_parse(file, &name) || name.rank.id != self->id)
        return VRL_OK;
    open_record found = {.fd = -1, .is_waiter = name.is_waiter};
    vrl_status status = scan_read_record(self->folder_fd, &name, &found.record);
    if (found.record &&
        !(found.record->flags & LEASE_IS_HELD)) /* such a request follows its lease */
        status = open_and_visit(self, file, &found);
    free(found.record);
    return status;
}

vrl_status live_jobs_each_record(const live_jobs *self, vrl_lease_id id, const char *verb,
                                 vrl_status (*visit)(void *context, open_record *found),
                                 void *context)
{
    record_search search = {self->ledger_fd, id, verb, visit, context};
    vrl_status status = VRL_OK;
    /* Twice, since a waiter may turn into a holder while the folder is read. */
    for (int pass = 0; pass < 2 && status == VRL_OK; pass++)
        status = folder_each(self->ledger_fd, visit_file, &search);
    return status;
}

vrl_status live_jobs_fail_for_id(vrl_lease_id id)
{
    return FAIL(VRL_E_NOT_FOUND, "no lease or waiter has the id %" PRIu64, id);
}
