#include "report.h"

#include "cli.h"
#include "json.h"
#include "report_notes.h"
#include "report_outsiders.h"
#include "report_waiters.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "ledger/internal.h"

#include <stdlib.h>
#include <string.h>

#define SCHEMA_VERSION 1

static json_t *json_unix_seconds(int64_t ns)
{
    return ns ? json_integer(ns / (int64_t)SECOND) : json_null();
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

const char *report_obstacle_word(unsigned obstacle)
{
    static const char *const words[] = {NULL,    "capacity", "leases",  "services",  "outside",
                                        "quota", "queue",    "stopped", "keep_free", "driver",
                                        "turn",  "load",     "host_ram"};
    return obstacle < COUNT_OF(words) ? words[obstacle] : NULL;
}

static uint64_t reserved_bytes_of(const vrl_reservation *shown)
{
    bool has_promise = shown->state == VRL_LEASE_RUNNING || shown->state == VRL_LEASE_OVER_BUDGET;
    return max_u64(has_promise ? shown->budget_bytes : 0, shown->actual_bytes);
}

static json_t *json_cards(const listing_detail *detail)
{
    const lease_record *record = detail->record;
    json_t *uuids = json_array();
    for (unsigned i = 0; i < record->count; i++)
        /* A damaged record has no UUIDs. */
        if (*record->cards[i].uuid && !(detail->cards_left_alone >> i & 1))
            json_array_append_new(uuids, json_text(record->cards[i].uuid));
    return uuids;
}

static json_t *json_entry(const vrl_reservation *shown, const listing_detail *detail,
                          const json_t *device, const char *awaited_task)
{
    static const char *const hindrances[] = {NULL,   "unified",   "host_ram", "turns",
                                             "busy", "immovable", "escaped",  "failed"};
    bool has_range = shown->flags & (VRL_RESERVATION_ELASTIC | VRL_RESERVATION_RANGED);
    bool is_elastic = shown->flags & VRL_RESERVATION_ELASTIC;
    bool has_target = is_elastic && shown->state != VRL_LEASE_WAITING;
    bool has_allocators = shown->flags & VRL_RESERVATION_HAS_ALLOCATORS;
    bool has_cache = shown->flags & VRL_RESERVATION_HAS_CACHE;
    bool has_no_size = shown->flags & VRL_RESERVATION_NO_SIZE;
    bool is_measured = shown->flags & VRL_RESERVATION_ACTUAL_KNOWN;
    /* clang-format off */
    return json_pack("{sI so so sI sI ss so so so sb so so so so so so so sb "
                     "sb sb sb sb sb so so so si so so ss? sb sb so so so so ss? so "
                     "sb sb sb so so so so so si sb so s[]}",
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
        "obstacle", report_obstacle_word(detail->obstacle),
        "parkable", (int)(shown->flags & VRL_RESERVATION_PARKABLE),
        "waking", (int)(shown->flags & VRL_RESERVATION_WAKING),
        "parked_bytes", json_bytes(shown->parked_bytes),
        "swapped_bytes", json_bytes(shown->swapped_bytes),
        "disk_bytes", json_bytes(shown->disk_bytes),
        "immovable_bytes", json_bytes(shown->immovable_bytes),
        "hindrance", hindrances[shown->hindrance],
        "deficit_bytes", json_bytes(shown->deficit_bytes),
        "no_size", (int)has_no_size,
        "has_turn", (int)(shown->flags & VRL_RESERVATION_HAS_TURN),
        "paused", has_no_size && shown->obstacle,
        "waits_for", json_figure(shown->waits_for, shown->waits_for),
        "paused_ms", json_figure(has_no_size, shown->paused_ns / MILLISECOND),
        "switching_ms", json_figure(has_no_size, shown->switching_ns / MILLISECOND),
        "switches", json_figure(has_no_size, shown->switch_count),
        "cards", json_cards(detail),
        "cards_needed", (int)detail->cards_needed,
        "obstacle_elsewhere", (int)detail->is_obstacle_elsewhere,
        "notes", report_notes(shown, detail, device, awaited_task),
        "nested");
    /* clang-format on */
}

static const char *find_task(const ledger_reading *view, vrl_lease_id id)
{
    for (size_t i = 0; id && i < view->scan.holders.count; i++)
        if (view->scan.holders.items[i]->rank.id == id)
            return view->scan.holders.items[i]->task;
    return NULL;
}

/* One device's part of the report, while it is made. */
typedef struct device_part {
    ledger_reading *view;
    const json_t *device;
    waiter_places *places;
} device_part;

static vrl_status add_entries(const device_part *part, vrl_lease_id parent_id, bool of_waiters,
                              unsigned depth, json_t *array)
{
    ledger_reading *view = part->view;
    uint32_t key = card_key(view->ledger->cards[0].uuid, parent_id);
    vrl_listing *listing;
    vrl_status status = listing_make(view, key, of_waiters, &listing);
    for (size_t i = 0; i < vrl_listing_count(listing) && status == VRL_OK; i++) {
        const vrl_reservation *shown = vrl_listing_at(listing, i);
        const listing_detail *detail = listing_detail_at(listing, i);
        json_t *entry = json_entry(shown, detail, part->device, find_task(view, shown->waits_for));
        status = json_append(array, entry);
        if (status == VRL_OK)
            status = waiter_places_add(part->places, detail, part->device, array, entry);
        for (int waiters = 0; waiters <= 1 && !of_waiters && depth < MAX_JOB_DEPTH; waiters++)
            if (status == VRL_OK)
                status = add_entries(part, shown->id, waiters, depth + 1,
                                     json_object_get(entry, "nested"));
    }
    vrl_listing_free(listing);
    return status;
}

static vrl_status add_fault(json_t *report, const char *uuid, const char *message)
{
    return json_append(json_object_get(report, "faults"),
                       json_pack("{so so}", "uuid", json_text(*uuid ? uuid : NULL), "message",
                                 json_text(message)));
}

/* A card that is known only from records, while the driver has a fault that may be that card's. */
static bool is_lost(const json_t *report, const char *uuid)
{
    const json_t *faults = json_object_get(report, "faults");
    for (size_t i = 0; i < json_array_size(faults); i++) {
        const char *faulty = text_of(json_array_get(faults, i), "uuid");
        if (*faulty ? strcmp(faulty, uuid) == 0 : strncmp(uuid, "GPU-", strlen("GPU-")) == 0)
            return true;
    }
    return false;
}

static json_t *json_device(const ledger_reading *view, const vrl_device *device, bool is_responding)
{
    vrl_usage usage = reading_usage(view, 0);
    char user[USER_NAME_BYTES];
    user_name(usage.keep_free_uid, user);
    /* clang-format off */
    return json_pack("{so sn so sb sb so so so so so so so so so so s[] s[] s[] s[]}",
        "uuid", json_text(view->ledger->cards[0].uuid),
        "index",
        "name", json_text(vrl_device_name(device)),
        "unified", (int)vrl_device_is_unified(device),
        "responding", (int)is_responding,
        "total_bytes", json_bytes(usage.total_bytes),
        "capacity_bytes", json_bytes(usage.capacity_bytes),
        "reserved_bytes", json_bytes(usage.reserved_bytes),
        "available_bytes", json_bytes(is_responding ? usage.available_bytes : 0),
        "free_bytes", json_bytes(is_responding ? usage.free_bytes : 0),
        "outside_bytes", json_bytes(usage.outside_bytes),
        "keep_free_bytes", json_bytes(usage.keep_free_bytes),
        "keep_free_user", json_text(usage.keep_free_bytes ? user : NULL),
        "keep_free_uid", json_figure(usage.keep_free_uid >= 0, (uint64_t)usage.keep_free_uid),
        "deficit_bytes", json_bytes(usage.deficit_bytes),
        "leases", "queue", "outside", "taken_by");
    /* clang-format on */
}

/* `device` is NULL for one that is known only from records. */
static vrl_status add_device(ledger_reading *view, vrl_device *device, waiter_places *places,
                             json_t *report)
{
    const char *uuid = view->ledger->cards[0].uuid;
    bool has_answered = reading_check_answer(view, 0) == VRL_OK;
    vrl_status status = has_answered ? VRL_OK : add_fault(report, uuid, vrl_error_message());
    if (status != VRL_OK)
        return status;
    json_t *shown = json_device(view, device, device ? has_answered : !is_lost(report, uuid));
    status = json_append(json_object_get(report, "devices"), shown);
    if (status == VRL_OK && device)
        status = report_add_outsiders(view, device, json_object_get(shown, "outside"));
    if (status == VRL_OK && number_of(shown, "deficit_bytes"))
        status = report_add_takers(view, json_object_get(shown, "outside"),
                                   json_object_get(shown, "taken_by"));
    device_part part = {view, shown, places};
    if (status == VRL_OK)
        status = add_entries(&part, 0, false, 0, json_object_get(shown, "leases"));
    if (status == VRL_OK)
        status = add_entries(&part, 0, true, 0, json_object_get(shown, "queue"));
    return status;
}

/* Closes `ledger`. */
static vrl_status add_ledger(vrl_ledger *ledger, vrl_device *device, waiter_places *places,
                             json_t *report)
{
    ledger_reading view = reading_make(ledger);
    vrl_status status = reading_take_settled(&view);
    if (status == VRL_OK)
        status = add_device(&view, device, places, report);
    reading_free(&view);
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

static vrl_status add_cards_of(const lease_record *who, waiter_places *places, json_t *report)
{
    vrl_status status = VRL_OK;
    for (unsigned i = 0; who && !who->is_damaged && i < who->count && status == VRL_OK; i++) {
        vrl_ledger *ledger;
        if (who->cards[i].parent_id ||
            is_shown(json_object_get(report, "devices"), who->cards[i].uuid))
            continue;
        status = ledger_open_cards(NULL, &who->cards[i], 1, &ledger);
        if (status == VRL_OK)
            status = settings_load(&ledger->settings);
        if (status == VRL_OK)
            status = add_ledger(ledger, NULL, places, report);
        else
            vrl_ledger_close(ledger);
    }
    return status;
}

/* Host devices, lost cards and those that a program opened by UUID exist only through records. */
static vrl_status add_recorded_devices(waiter_places *places, json_t *report)
{
    char *folder;
    int folder_fd = -1;
    scan records = {0};
    vrl_status status = folder_path(NULL, &folder);
    if (status == VRL_OK)
        status = folder_open(folder, &folder_fd);
    if (status == VRL_OK)
        status = scan_take(folder_fd, SCAN_RECORDS, &records);
    for (size_t i = 0; i < records.holders.count && status == VRL_OK; i++)
        status = add_cards_of(records.holders.items[i], places, report);
    for (size_t i = 0; i < records.waiters.count && status == VRL_OK; i++)
        status = add_cards_of(scan_waiter(&records, i), places, report);
    scan_free(&records);
    private_close(&folder_fd);
    free(folder);
    return status;
}

static vrl_status add_devices(const char *selector, bool may_be_empty, waiter_places *places,
                              json_t *report)
{
    bool is_any = device_selector_is_any(selector);
    device_list found;
    device_faults faults = {0};
    vrl_status status = is_any ? device_list_cards_with_faults(&found, &faults)
                               : device_select_with_faults(selector, &found, &faults);
    char why_none[ERROR_MESSAGE_BYTES];
    text_copy(why_none, sizeof why_none, vrl_error_message());
    if (is_any && status == VRL_E_NO_DEVICE)
        status = VRL_OK;
    for (size_t i = 0; i < faults.count && status == VRL_OK; i++)
        status = add_fault(report, faults.items[i].uuid, faults.items[i].message);
    free(faults.items);
    for (size_t i = 0; i < found.count && status == VRL_OK; i++) {
        vrl_ledger *ledger;
        status = open_whole_card(found.items[i], &ledger);
        if (status == VRL_OK)
            status = add_ledger(ledger, found.items[i], places, report);
    }
    device_list_close(&found);
    if (status == VRL_OK && is_any)
        status = add_recorded_devices(places, report);
    if (status == VRL_OK && json_array_size(json_object_get(report, "devices")) == 0 &&
        !may_be_empty)
        return FAIL(VRL_E_NO_DEVICE, "%s", why_none);
    return status;
}

static vrl_status make(const char *selector, bool may_be_empty, json_t **out)
{
    *out = json_pack("{si s[] s[]}", "schema", SCHEMA_VERSION, "devices", "faults");
    waiter_places places = {0};
    vrl_status status = *out ? add_devices(selector, may_be_empty, &places, *out) : FAIL_HOST_OOM();
    if (status == VRL_OK) {
        waiter_places_keep_nearest(&places);
        report_add_indexes(*out);
    }
    free(places.items);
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
