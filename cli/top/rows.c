#include "top/rows.h"

#include "json.h"
#include "own_jobs.h"
#include "report.h"

#include "base/arith.h"

#include <stdlib.h>
#include <strings.h>

const char *sort_key_name(sort_key key)
{
    static const char *const names[SORT_KEY_COUNT] = {"rank", "budget", "held", "unused",
                                                      "time", "user",   "task"};
    return names[key];
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* What was promised and is not in use, as far as that is known. */
static uint64_t unused_bytes(const json_t *entry)
{
    const char *use = has_number(entry, "live_bytes") ? "live_bytes" : "held_bytes";
    return has_number(entry, use)
               ? sub_or_zero(number_of(entry, "reserved_bytes"), number_of(entry, use))
               : 0;
}

/* The largest and the oldest come first. */
static int compare_entries(sort_key key, const json_t *a, const json_t *b)
{
    switch (key) {
    case SORT_BUDGET:
        return compare_numbers(number_of(b, "budget_bytes"), number_of(a, "budget_bytes"));
    case SORT_HELD:
        return compare_numbers(number_of(b, "held_bytes"), number_of(a, "held_bytes"));
    case SORT_UNUSED:
        return compare_numbers(unused_bytes(b), unused_bytes(a));
    case SORT_TIME:
        return compare_numbers(number_of(a, "start_time"), number_of(b, "start_time"));
    case SORT_USER:
        return strcasecmp(text_of(a, "user"), text_of(b, "user"));
    case SORT_TASK:
        return strcasecmp(text_of(a, "task"), text_of(b, "task"));
    default:
        return 0;
    }
}

/* Only holders are sorted. Waiters stay in the queue's order. */
static int compare_rows(const void *first, const void *second, void *context)
{
    const rows *self = context;
    const row *a = first;
    const row *b = second;
    int by_rank = compare_numbers(a->rank, b->rank);
    if (a->kind != b->kind)
        return compare_numbers(a->kind, b->kind);
    if (a->kind != ROW_HOLDER || a->root == b->root)
        return by_rank;
    int by_key = compare_entries(self->key, a->root, b->root);
    return (by_key ? by_key : by_rank) * (self->is_reversed ? -1 : 1);
}

static bool has_job(const rows *self, const row *wanted)
{
    for (size_t i = 0; i < self->all.count; i++)
        if (self->all.items[i].id == wanted->id && self->all.items[i].kind == wanted->kind)
            return true;
    return false;
}

static bool add_rows(rows *self, const json_t *entries, row like)
{
    size_t most = like.kind == ROW_SUBMITTED ? SUBMITTED_SHOWN : SIZE_MAX;
    for (size_t i = 0; i < min_u64(json_array_size(entries), most); i++) {
        row next = like;
        next.entry = json_array_get(entries, i);
        next.root = like.depth ? like.root : next.entry;
        next.rank = self->all.count;
        next.id = number_of(next.entry, like.kind == ROW_OUTSIDER ? "pid" : "id");
        next.is_repeat = number_of(next.entry, "cards_needed") > 1 && has_job(self, &next);
        if (!ARRAY_PUSH(&self->all, next))
            return false;
        next.depth++;
        if (!add_rows(self, json_object_get(next.entry, "nested"), next))
            return false;
    }
    return true;
}

bool rows_fill(rows *self, const json_t *report)
{
    static const char *const lists[] = {
        [ROW_HOLDER] = "leases", [ROW_WAITER] = "queue", [ROW_OUTSIDER] = "outside"};
    const json_t *devices = json_object_get(report, "devices");
    row was = rows_selected(self) ? *rows_selected(self) : (row){0};
    bool is_whole = true;
    self->all.count = 0;
    for (size_t d = 0; d < json_array_size(devices); d++) {
        const json_t *device = json_array_get(devices, d);
        row like = {.device = d};
        card_label(device, like.device_label);
        for (; like.kind < COUNT_OF(lists) && is_whole; like.kind++)
            is_whole = add_rows(self, json_object_get(device, lists[like.kind]), like);
    }
    const json_t *submitted = json_object_get(report, "submitted");
    self->submitted_count = json_array_size(submitted);
    is_whole =
        is_whole && add_rows(self, submitted, (row){.kind = ROW_SUBMITTED, .device_label = "-"});
    if (self->all.count)
        qsort_r(self->all.items, self->all.count, sizeof(row), compare_rows, self);
    bool is_found = false; /* a waiter may have moved to another card */
    for (size_t i = 0; i < self->all.count; i++)
        if (self->all.items[i].id == was.id &&
            (!is_found || self->all.items[i].device == was.device)) {
            self->selected = i;
            is_found = true;
        }
    rows_move_selection(self, 0);
    return is_whole;
}

const row *rows_selected(const rows *self)
{
    return self->selected < self->all.count ? &self->all.items[self->selected] : NULL;
}

void rows_move_selection(rows *self, long steps)
{
    uint64_t wanted = steps < 0 ? sub_or_zero(self->selected, (uint64_t)-steps)
                                : self->selected + (uint64_t)steps;
    self->selected = min_u64(wanted, sub_or_zero(self->all.count, 1));
}

size_t rows_count_of(const rows *self, row_kind kind, const char *flag)
{
    size_t count = 0;
    for (size_t i = 0; i < self->all.count; i++) {
        const row *each = &self->all.items[i];
        count += each->kind == kind && each->depth == 0 && !each->is_repeat &&
                 (!flag || is_set(each->entry, flag));
    }
    return count;
}
