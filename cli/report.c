#include "report.h"

#include "cli.h"
#include "json.h"
#include "process.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "ledger/explain.h"
#include "ledger/folder.h"
#include "ledger/group.h"
#include "ledger/job.h"
#include "ledger/listing.h"
#include "ledger/reserve.h"

#include <stdlib.h>
#include <string.h>

#define SCHEMA_VERSION 1

static json_t *json_unix_seconds(int64_t ns)
{
    return ns ? json_integer(ns / (int64_t)SECOND) : json_null();
}

/* Takes over `item`, which is NULL when memory has run out. */
static vrl_status append(json_t *array, json_t *item)
{
    return json_array_append_new(array, item) == 0 ? VRL_OK : FAIL_HOST_OOM();
}

static json_t *json_figure(bool is_known, uint64_t amount)
{
    return is_known ? json_bytes(amount) : json_null();
}

static json_t *json_hit_rate(const vrl_reservation *shown)
{
    uint64_t lookups = shown->cache_hits + shown->cache_misses;
    return lookups ? json_real((double)shown->cache_hits / (double)lookups) : json_null();
}

const char *report_state_word(unsigned state)
{
    static const char *const words[] = {[VRL_LEASE_RUNNING] = "running",
                                        [VRL_LEASE_WAITING] = "waiting",
                                        [VRL_LEASE_OVER_BUDGET] = "over_budget",
                                        [VRL_LEASE_EXPIRED] = "expired",
                                        [VRL_LEASE_PARKED] = "parked"};
    return state < COUNT_OF(words) ? words[state] : NULL;
}

static uint64_t reserved_bytes_of(const vrl_reservation *shown)
{
    bool has_promise = shown->state == VRL_LEASE_RUNNING || shown->state == VRL_LEASE_OVER_BUDGET;
    return max_u64(has_promise ? shown->budget_bytes : 0, shown->actual_bytes);
}

static json_t *json_entry(const vrl_reservation *shown)
{
    static const char *const obstacles[] = {NULL,    "capacity", "leases",  "services", "outside",
                                            "quota", "queue",    "stopped", "keep_free"};
    static const char *const hindrances[] = {NULL,   "unified",   "host_ram", "turns",
                                             "busy", "immovable", "escaped",  "failed"};
    bool has_range = shown->flags & (VRL_RESERVATION_ELASTIC | VRL_RESERVATION_RANGED);
    bool is_elastic = shown->flags & VRL_RESERVATION_ELASTIC;
    bool has_target = is_elastic && shown->state != VRL_LEASE_WAITING;
    bool has_allocators = shown->flags & VRL_RESERVATION_HAS_ALLOCATORS;
    bool has_cache = shown->flags & VRL_RESERVATION_HAS_CACHE;
    bool is_measured = shown->flags & VRL_RESERVATION_ACTUAL_KNOWN;
    /* clang-format off */
    return json_pack("{sI so so sI sI ss so so so sb so so so so so so so sb "
                     "sb sb sb sb sb so so so si so so ss? sb sb so ss? so s[]}",
        "id", (json_int_t)shown->id,
        "task", json_text(shown->task),
        "user", json_text(shown->user),
        "uid", (json_int_t)shown->uid,
        "pid", (json_int_t)shown->pid,
        "state", report_state_word(shown->state),
        "budget_bytes", json_bytes(shown->budget_bytes),
        "reserved_bytes", json_bytes(reserved_bytes_of(shown)),
        "actual_bytes", json_bytes(shown->actual_bytes),
        "actual_known", (int)is_measured,
        "held_bytes", json_figure(is_measured || has_allocators, shown->held_bytes),
        "allocator_bytes", json_figure(has_allocators, shown->allocator_bytes),
        "live_bytes", json_figure(has_allocators, shown->live_bytes),
        "cache_bytes", json_figure(has_cache, shown->cache_bytes),
        "cache_hits", json_figure(has_cache, shown->cache_hits),
        "cache_misses", json_figure(has_cache, shown->cache_misses),
        "cache_hit_rate", json_hit_rate(shown),
        "underused", (int)(shown->flags & VRL_RESERVATION_UNDERUSED),
        "enforced", (int)(shown->flags & VRL_RESERVATION_ENFORCED),
        "service", (int)(shown->flags & VRL_RESERVATION_SERVICE),
        "damaged", (int)(shown->flags & VRL_RESERVATION_DAMAGED),
        "elastic", (int)is_elastic,
        "overdue", (int)(shown->flags & VRL_RESERVATION_OVERDUE),
        "floor_bytes", json_figure(has_range, shown->floor_bytes),
        "ceiling_bytes", json_figure(has_range, shown->ceiling_bytes),
        "target_bytes", json_figure(has_target, shown->target_bytes),
        "priority", (int)shown->priority,
        "start_time", json_unix_seconds(shown->start_unix_ns),
        "expiry_time", json_unix_seconds(shown->expiry_unix_ns),
        "obstacle", obstacles[shown->obstacle],
        "parkable", (int)(shown->flags & VRL_RESERVATION_PARKABLE),
        "waking", (int)(shown->flags & VRL_RESERVATION_WAKING),
        "parked_bytes", json_bytes(shown->parked_bytes),
        "hindrance", hindrances[shown->hindrance],
        "notes", report_notes(shown),
        "nested");
    /* clang-format on */
}

static vrl_status add_entries(survey *view, vrl_lease_id parent_id, bool of_waiters, unsigned depth,
                              json_t *array)
{
    uint32_t key = card_key(view->ledger->cards[0].uuid, parent_id);
    vrl_listing *listing;
    vrl_status status = listing_make(view, key, of_waiters, &listing);
    for (size_t i = 0; i < vrl_listing_count(listing) && status == VRL_OK; i++) {
        const vrl_reservation *shown = vrl_listing_at(listing, i);
        json_t *entry = json_entry(shown);
        status = append(array, entry);
        for (int waiters = 0; waiters <= 1 && !of_waiters && depth < MAX_JOB_DEPTH; waiters++)
            if (status == VRL_OK)
                status = add_entries(view, shown->id, waiters, depth + 1,
                                     json_object_get(entry, "nested"));
    }
    vrl_listing_free(listing);
    return status;
}

typedef struct lease_search {
    const survey *view;
    uint64_t pid_namespace;
} lease_search;

static bool holds_a_lease(const process *each, const void *context)
{
    const lease_search *search = context;
    const scan *claims = &search->view->scan;
    for (size_t i = 0; i < claims->holders.count; i++) {
        const claim *holder = claims->holders.items[i];
        pid_t pid = holder->pid_namespace == search->pid_namespace ? each->pid : each->inner_pid;
        if (pid > 0 && claim_find_card(holder, search->view->ledger->cards[0].key) &&
            ((uint64_t)pid == holder->pid || (uint64_t)pid == holder->keeper_pid ||
             group_has_process(claims->folder_fd, holder, (uint32_t)pid)))
            return true;
    }
    return false;
}

static json_t *json_outsider(const device_process *found)
{
    process about = {.uid = -1, .name = "?"};
    char user[USER_NAME_BYTES];
    process_read((pid_t)found->pid, &about);
    user_name(about.uid, user);
    return json_pack("{sI so so so}", "pid", (json_int_t)found->pid, "name", json_text(about.name),
                     "user", json_text(user), "used_bytes", json_bytes(found->used_bytes));
}

static vrl_status add_outsiders(const survey *view, vrl_device *device, json_t *array)
{
    device_processes all = {0};
    lease_search search = {view, own_pid_namespace()};
    /* Where NVML will not name them, outside_bytes still has their sum. */
    (void)device->ops->list_processes(device, &all);
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < all.count && status == VRL_OK; i++)
        if (!process_has_ancestor((pid_t)all.items[i].pid, holds_a_lease, &search))
            status = append(array, json_outsider(&all.items[i]));
    free(all.items);
    return status;
}

/* `device` is NULL for one that is known only from records. */
static vrl_status add_device(survey *view, vrl_device *device, json_t *devices)
{
    vrl_usage usage = survey_usage(view, 0);
    /* clang-format off */
    json_t *shown = json_pack("{so so sb so so so so so so so s[] s[] s[]}",
        "uuid", json_text(view->ledger->cards[0].uuid),
        "name", json_text(vrl_device_name(device)),
        "unified", (int)vrl_device_is_unified(device),
        "total_bytes", json_bytes(usage.total_bytes),
        "capacity_bytes", json_bytes(usage.capacity_bytes),
        "reserved_bytes", json_bytes(usage.reserved_bytes),
        "available_bytes", json_bytes(usage.available_bytes),
        "free_bytes", json_bytes(usage.free_bytes),
        "outside_bytes", json_bytes(usage.outside_bytes),
        "keep_free_bytes", json_bytes(usage.keep_free_bytes),
        "leases", "queue", "outside");
    /* clang-format on */
    vrl_status status = append(devices, shown);
    if (status == VRL_OK)
        status = add_entries(view, 0, false, 0, json_object_get(shown, "leases"));
    if (status == VRL_OK)
        status = add_entries(view, 0, true, 0, json_object_get(shown, "queue"));
    if (status == VRL_OK && device)
        status = add_outsiders(view, device, json_object_get(shown, "outside"));
    return status;
}

/* Closes `ledger`. */
static vrl_status add_ledger(vrl_ledger *ledger, vrl_device *device, json_t *devices)
{
    survey view = survey_make(ledger);
    vrl_status status = listing_survey(&view);
    if (status == VRL_OK)
        status = add_device(&view, device, devices);
    survey_free(&view);
    vrl_ledger_close(ledger);
    return status;
}

static bool is_shown(const json_t *devices, const char *uuid)
{
    char valid[TEXT_ESCAPED_BYTES(DEVICE_UUID_BYTES)];
    text_as_utf8(uuid, valid, sizeof valid);
    for (size_t i = 0; i < json_array_size(devices); i++)
        if (!strcmp(json_string_value(json_object_get(json_array_get(devices, i), "uuid")), valid))
            return true;
    return false;
}

static vrl_status add_cards_of(const claim *who, json_t *devices)
{
    vrl_status status = VRL_OK;
    for (unsigned i = 0; who && !who->is_damaged && i < who->count && status == VRL_OK; i++) {
        vrl_ledger *ledger;
        if (who->cards[i].parent_id || is_shown(devices, who->cards[i].uuid))
            continue;
        status = ledger_open_cards(NULL, &who->cards[i], 1, &ledger);
        if (status == VRL_OK)
            status = settings_load(&ledger->settings);
        if (status == VRL_OK)
            status = add_ledger(ledger, NULL, devices);
        else
            vrl_ledger_close(ledger);
    }
    return status;
}

/* Host devices, and those that a program opened by UUID, exist only through their claims. */
static vrl_status add_claimed_devices(json_t *devices)
{
    char *folder;
    int folder_fd = -1;
    scan claims = {0};
    vrl_status status = folder_path(NULL, &folder);
    if (status == VRL_OK)
        status = folder_open(folder, &folder_fd);
    if (status == VRL_OK)
        status = scan_take(folder_fd, NULL, 0, SCAN_RECORDS, &claims);
    for (size_t i = 0; i < claims.holders.count && status == VRL_OK; i++)
        status = add_cards_of(claims.holders.items[i], devices);
    for (size_t i = 0; i < claims.waiters.count && status == VRL_OK; i++)
        status = add_cards_of(scan_waiter(&claims, i), devices);
    scan_free(&claims);
    private_close(&folder_fd);
    free(folder);
    return status;
}

static vrl_status add_devices(const char *selector, bool may_be_empty, json_t *devices)
{
    bool is_any = device_selector_is_any(selector);
    device_list found;
    vrl_status status = is_any ? device_list_cards(&found) : device_select(selector, true, &found);
    char no_gpu[ERROR_MESSAGE_BYTES];
    text_copy(no_gpu, sizeof no_gpu, vrl_error_message());
    if (is_any && status == VRL_E_NO_DEVICE)
        status = VRL_OK;
    for (size_t i = 0; i < found.count && status == VRL_OK; i++) {
        vrl_ledger *ledger;
        status = open_whole_card(found.items[i], &ledger);
        if (status == VRL_OK)
            status = add_ledger(ledger, found.items[i], devices);
    }
    device_list_close(&found);
    if (status == VRL_OK && is_any)
        status = add_claimed_devices(devices);
    if (status == VRL_OK && json_array_size(devices) == 0 && !may_be_empty)
        return FAIL(VRL_E_NO_DEVICE, "%s", no_gpu);
    return status;
}

static vrl_status make(const char *selector, bool may_be_empty, json_t **out)
{
    *out = json_pack("{si s[]}", "schema", SCHEMA_VERSION, "devices");
    vrl_status status = *out ? add_devices(selector, may_be_empty, json_object_get(*out, "devices"))
                             : FAIL_HOST_OOM();
    if (status != VRL_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

vrl_status report_make(const char *selector, json_t **out)
{
    return make(selector, false, out);
}

vrl_status report_watch(const char *selector, json_t **out)
{
    return make(selector, true, out);
}
