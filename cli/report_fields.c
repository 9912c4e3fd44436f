/* Reading a report, for the views that are drawn from it. */
#include "report.h"

#include "json.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/text.h"

#include <string.h>

const char *report_state_label(const json_t *entry, char out[STATE_LABEL_BYTES])
{
    text_copy(out, STATE_LABEL_BYTES, text_of(entry, "state"));
    for (char *gap = out; (gap = strchr(gap, '_'));)
        *gap = ' ';
    return out;
}

uint64_t report_age_ns(const json_t *entry)
{
    uint64_t start =
        number_of(entry, has_number(entry, "start_time") ? "start_time" : "submit_time");
    return start ? sub_or_zero((uint64_t)clock_unix_ns() / SECOND, start) * SECOND : 0;
}

bool report_is_in_state(const json_t *entry, vrl_lease_state state)
{
    return strcmp(text_of(entry, "state"), report_state_word(state)) == 0;
}

bool report_is_troubled(const json_t *entry)
{
    return is_set(entry, "damaged") || is_set(entry, "overdue") || is_set(entry, "underused") ||
           number_of(entry, "deficit_bytes");
}

static const json_t *find_in(const json_t *entries, vrl_lease_id id)
{
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(entries) && !found; i++) {
        const json_t *entry = json_array_get(entries, i);
        found =
            number_of(entry, "id") == id ? entry : find_in(json_object_get(entry, "nested"), id);
    }
    return found;
}

const json_t *report_find_entry(const json_t *report, vrl_lease_id id)
{
    const json_t *devices = json_object_get(report, "devices");
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(devices) && !found; i++) {
        const json_t *device = json_array_get(devices, i);
        found = find_in(json_object_get(device, "leases"), id);
        found = found ? found : find_in(json_object_get(device, "queue"), id);
    }
    return found;
}

uint64_t report_sum(const json_t *device, const char *list, const char *field)
{
    const json_t *entries = json_object_get(device, list);
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(entries); i++)
        sum = add_or_max(sum, number_of(json_array_get(entries, i), field));
    return sum;
}
