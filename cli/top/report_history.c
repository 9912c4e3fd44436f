#include "top/report_history.h"

#include "json.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"

#include <string.h>

static const char *const lists[] = {"leases", "queue"};

static bool is_waiter(const json_t *entry)
{
    return report_is_in_state(entry, VRL_LEASE_WAITING);
}

static void add_event(report_history *self, const json_t *entry, const char *verb,
                      const char *object)
{
    event *next = &self->events[self->event_count++ % KEPT_EVENTS];
    next->time = time(NULL);
    snprintf(next->text, sizeof next->text, "%s %s: %s (%s)", verb, object, text_of(entry, "task"),
             text_of(entry, "user"));
}

static void note_if_changed(report_history *self, const json_t *entry, const json_t *before)
{
    const json_t *was = report_find_entry(before, number_of(entry, "id"));
    if (was && strcmp(text_of(was, "state"), text_of(entry, "state")) == 0)
        return;
    if (was && !is_waiter(was))
        add_event(self, entry, "now", STATE_LABEL(entry));
    else
        add_event(self, entry, is_waiter(entry) ? "queued for" : "started with",
                  SIZE_TEXT(number_of(entry, "budget_bytes")));
}

static void note_if_gone(report_history *self, const json_t *entry, const json_t *now)
{
    if (!report_find_entry(now, number_of(entry, "id")))
        add_event(self, entry, is_waiter(entry) ? "left the queue after" : "ended after",
                  DURATION_TEXT(report_age_ns(entry)));
}

static void compare_each(report_history *self, const json_t *report, const json_t *other,
                         void (*note)(report_history *self, const json_t *entry,
                                      const json_t *other))
{
    const json_t *devices = json_object_get(report, "devices");
    for (size_t d = 0; d < json_array_size(devices); d++) {
        for (size_t l = 0; l < COUNT_OF(lists); l++) {
            const json_t *entries = json_object_get(json_array_get(devices, d), lists[l]);
            for (size_t i = 0; i < json_array_size(entries); i++) {
                const json_t *entry = json_array_get(entries, i);
                if (d == 0 || report_find_entry(report, number_of(entry, "id")) == entry)
                    note(self, entry, other);
            }
        }
    }
}

static unsigned letter_of(const report_history *self, vrl_lease_id id)
{
    unsigned letter = 0;
    while (letter < LETTERS && self->lease_of_letter[letter] != id)
        letter++;
    return letter;
}

unsigned report_history_letter(const report_history *self, const json_t *lease)
{
    return letter_of(self, number_of(lease, "id"));
}

/* 0 if all have one. */
static vrl_lease_id largest_with_no_letter(const report_history *self, const json_t *devices)
{
    const json_t *largest = NULL;
    for (size_t d = 0; d < json_array_size(devices); d++) {
        const json_t *leases = json_object_get(json_array_get(devices, d), "leases");
        for (size_t i = 0; i < json_array_size(leases); i++) {
            const json_t *each = json_array_get(leases, i);
            if (report_history_letter(self, each) == LETTERS &&
                (!largest ||
                 number_of(each, "reserved_bytes") > number_of(largest, "reserved_bytes")))
                largest = each;
        }
    }
    return number_of(largest, "id");
}

static void assign_letters(report_history *self, const json_t *report)
{
    for (unsigned letter = 0; letter < LETTERS; letter++)
        if (!self->lease_of_letter[letter] ||
            !report_find_entry(report, self->lease_of_letter[letter]))
            self->lease_of_letter[letter] =
                largest_with_no_letter(self, json_object_get(report, "devices"));
}

/* The device's own trend, else the least recently used one. */
static size_t trend_index(const report_history *self, const char *uuid)
{
    size_t least_recent = 0;
    for (size_t i = 0; i < MAX_WATCHED_DEVICES; i++) {
        if (strcmp(self->trends[i].uuid, uuid) == 0)
            return i;
        if (self->trends[i].last_report < self->trends[least_recent].last_report)
            least_recent = i;
    }
    return least_recent;
}

static uint16_t thousandths(uint64_t bytes, uint64_t total_bytes)
{
    total_bytes = max_u64(total_bytes, 1);
    return (uint16_t)((min_u64(bytes, total_bytes) * 1000 + total_bytes - 1) / total_bytes);
}

static void add_sample(report_history *self, const json_t *device)
{
    const char *uuid = text_of(device, "uuid");
    trend *own = &self->trends[trend_index(self, uuid)];
    if (strcmp(own->uuid, uuid) != 0 || own->last_report + 1 != self->report_count) {
        text_copy(own->uuid, sizeof own->uuid, uuid);
        own->first_report = self->report_count;
    }
    uint64_t used_bytes =
        number_of(device, "outside_bytes") + report_sum(device, "leases", "held_bytes");
    own->last_report = self->report_count;
    own->samples[self->report_count % TREND_SAMPLES] =
        thousandths(used_bytes, number_of(device, "total_bytes"));
}

void report_history_add(report_history *self, const json_t *before, const json_t *now)
{
    const json_t *devices = json_object_get(now, "devices");
    self->report_count++;
    for (size_t i = 0; i < min_u64(json_array_size(devices), MAX_WATCHED_DEVICES); i++)
        add_sample(self, json_array_get(devices, i));
    assign_letters(self, now);
    if (before) {
        compare_each(self, before, now, note_if_gone);
        compare_each(self, now, before, note_if_changed);
    }
}

unsigned report_history_use(const report_history *self, const json_t *device, size_t reports_ago)
{
    const char *uuid = text_of(device, "uuid");
    const trend *own = &self->trends[trend_index(self, uuid)];
    if (strcmp(own->uuid, uuid) != 0 || reports_ago >= TREND_SAMPLES ||
        reports_ago > own->last_report - own->first_report)
        return 0;
    return own->samples[(own->last_report - reports_ago) % TREND_SAMPLES];
}

const event *report_history_event(const report_history *self, size_t events_ago)
{
    return events_ago < min_u64(self->event_count, KEPT_EVENTS)
               ? &self->events[(self->event_count - 1 - events_ago) % KEPT_EVENTS]
               : NULL;
}
