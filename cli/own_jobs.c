#include "own_jobs.h"

#include "history/listing.h"
#include "json.h"
#include "report.h"

#include "base/file.h"
#include "base/text.h"
#include "ledger/internal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Only its ids may be read. It is empty on failure. Call scan_free(). */
static scan scan_ledger(void)
{
    scan found = {0};
    char *folder;
    int folder_fd = -1;
    if (folder_path(NULL, &folder) == VRL_OK && folder_open(folder, &folder_fd) == VRL_OK &&
        scan_take(folder_fd, SCAN_NAMES, &found) != VRL_OK)
        scan_free(&found);
    private_close(&folder_fd);
    free(folder);
    return found;
}

static bool has_id(const scan *ledger, vrl_lease_id id)
{
    bool is_found = false;
    for (size_t i = 0; i < ledger->holders.count; i++)
        is_found |= ledger->holders.items[i]->rank.id == id;
    for (size_t i = 0; i < ledger->waiters.count; i++)
        is_found |= ledger->waiters.items[i].name.rank.id == id;
    return is_found;
}

bool own_jobs_is_in_ledger(uint64_t id)
{
    scan ledger = scan_ledger();
    bool is_found = has_id(&ledger, id);
    scan_free(&ledger);
    return is_found;
}

own_jobs own_jobs_read(const json_t *report, const char *selector, uint64_t wait_ns)
{
    own_jobs self = {json_array(), json_array()};
    json_t *jobs;
    if (history_list(HISTORY_UNFINISHED, 0, wait_ns, &jobs) != VRL_OK)
        return self;
    /* A job may be in the queue of a card that the report leaves out. */
    scan elsewhere = {0};
    if (json_array_size(jobs) && !device_selector_is_any(selector))
        elsewhere = scan_ledger();
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        const json_t *entry = report_find_entry(report, number_of(job, "id"));
        if (entry && number_of(entry, "uid") == geteuid())
            json_array_append(self.listed, job);
        else if (is_set(job, "submitted") && report_is_in_state(job, VRL_LEASE_WAITING) &&
                 !has_id(&elsewhere, number_of(job, "id")))
            json_array_append(self.submitted, job);
    }
    scan_free(&elsewhere);
    json_decref(jobs);
    return self;
}

void own_jobs_free(own_jobs *self)
{
    json_decref(self->listed);
    json_decref(self->submitted);
}

static json_t *find_job(const json_t *jobs, uint64_t id)
{
    for (size_t i = 0; i < json_array_size(jobs); i++)
        if (number_of(json_array_get(jobs, i), "id") == id)
            return json_array_get(jobs, i);
    return NULL;
}

static void add_commands(const json_t *entries, const json_t *jobs)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        json_t *command = json_object_get(find_job(jobs, number_of(entry, "id")), "command");
        json_object_set(entry, "command", command ? command : json_null());
        add_commands(json_object_get(entry, "nested"), jobs);
    }
}

void own_jobs_add_to(json_t *report, const char *selector)
{
    own_jobs own = own_jobs_read(report, selector, DATABASE_SHORT_WAIT_NS);
    const json_t *devices = json_object_get(report, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        add_commands(json_object_get(json_array_get(devices, i), "leases"), own.listed);
        add_commands(json_object_get(json_array_get(devices, i), "queue"), own.listed);
    }
    json_object_set(report, "submitted", own.submitted);
    own_jobs_free(&own);
}

const char *own_jobs_command_line(const json_t *job, char out[COMMAND_LINE_BYTES])
{
    static const char mark[] = "...";
    char whole[2 * COMMAND_LINE_BYTES] = "";
    if (json_array_size(json_object_get(job, "command")))
        history_command_line(job, whole, sizeof whole);
    if (strcmp(text_as_utf8(whole, out, COMMAND_LINE_BYTES - strlen(mark)), whole) != 0)
        text_append(out, COMMAND_LINE_BYTES, "%s", mark);
    return out;
}
