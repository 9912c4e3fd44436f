#include "ledger/report/neighbours.h"

#include "base/text.h"
#include "base/units.h"
#include "device/device.h"
#include "ledger/lease/job.h"
#include "ledger/lease/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_NAMED 4

/* Adds what comes before the next name. False once there is no room for more names. */
static bool start_name(size_t *count, const char *heading, char *text, size_t text_bytes)
{
    if (*count < MOST_NAMED)
        text_append(text, text_bytes, "%s", *count ? ", " : heading);
    return ++*count <= MOST_NAMED;
}

static void end_names(size_t count, char *text, size_t text_bytes)
{
    if (count > MOST_NAMED)
        text_append(text, text_bytes, " and %zu more", count - MOST_NAMED);
    text_append(text, text_bytes, "%s", count ? ". " : "");
}

static bool is_in_chain(const job_chain *jobs, vrl_lease_id id)
{
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->items[i].record->rank.id == id)
            return true;
    return false;
}

static size_t name_leases(vrl_device *device, const char *folder, vrl_lease_id own_lease,
                          char *text, size_t text_bytes)
{
    vrl_ledger_options options = {
        .struct_size = sizeof options, .folder = folder, .flags = VRL_LEDGER_WHOLE_CARD};
    vrl_ledger *whole_card = NULL;
    vrl_listing *leases = NULL;
    job_chain jobs;
    size_t count = 0;
    if (job_chain_load_live(NULL, &jobs) == VRL_OK &&
        vrl_ledger_open(device, &options, &whole_card) == VRL_OK &&
        vrl_ledger_list(whole_card, &leases) == VRL_OK) {
        for (size_t i = 0; i < vrl_listing_count(leases); i++) {
            const vrl_reservation *each = vrl_listing_at(leases, i);
            if (each->id != own_lease && !is_in_chain(&jobs, each->id) &&
                start_name(&count, "Other leases: ", text, text_bytes))
                text_append(text, text_bytes, "\"%.32s\" of %.16s, %s", each->task, each->user,
                            SIZE_TEXT(each->budget_bytes));
        }
    }
    end_names(count, text, text_bytes);
    vrl_listing_free(leases);
    vrl_ledger_close(whole_card);
    job_chain_free(&jobs);
    return count;
}

static int by_most_used(const void *a, const void *b)
{
    uint64_t first = ((const device_process *)a)->used_bytes + 1; /* unknown comes last */
    uint64_t second = ((const device_process *)b)->used_bytes + 1;
    return (first < second) - (first > second);
}

/* In a container the driver's PIDs may be the host's, so this process could be any of them. */
static size_t name_processes(vrl_device *device, char *text, size_t text_bytes)
{
    device_processes all = {0};
    size_t count = 0;
    if (device->ops->list_processes(device, &all) == VRL_OK && all.count)
        qsort(all.items, all.count, sizeof *all.items, by_most_used);
    bool is_listed = false;
    for (size_t i = 0; i < all.count; i++)
        is_listed |= all.items[i].pid == (uint32_t)getpid();
    const char *heading = is_listed ? "Other processes: " : "Processes on the card: ";
    for (size_t i = 0; i < all.count; i++) {
        const device_process *each = &all.items[i];
        if (each->pid != (uint32_t)getpid() && start_name(&count, heading, text, text_bytes))
            text_append(text, text_bytes, "pid %" PRIu32 ", %s", each->pid,
                        each->used_bytes == DEVICE_UNKNOWN_BYTES ? "size unknown"
                                                                 : SIZE_TEXT(each->used_bytes));
    }
    end_names(count, text, text_bytes);
    free(all.items);
    return count;
}

void neighbours_describe(vrl_device *device, const vrl_ledger *ledger, vrl_lease_id own_lease,
                         char *text, size_t text_bytes)
{
    text[0] = '\0';
    uint64_t free_bytes;
    size_t count = name_leases(device, ledger ? ledger->folder : NULL, own_lease, text, text_bytes);
    count += name_processes(device, text, text_bytes);
    if (device->ops->free_bytes(device, &free_bytes) == VRL_OK)
        text_append(text, text_bytes, "The card has %s free. ", SIZE_TEXT(free_bytes));
    if (!count)
        text_append(text, text_bytes, "Nobody else is known to be on it.");
    text_trim(text);
}
