/* What the table, `top` and the page point out about an entry, in the same words. */
#include "report.h"

#include "base/units.h"

#include <stdarg.h>

/* Drops the whole array when memory runs out. */
__attribute__((format(printf, 2, 3))) static void note(json_t **notes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (json_array_append_new(*notes, json_vsprintf(format, arguments)) != 0) {
        json_decref(*notes);
        *notes = NULL;
    }
    va_end(arguments);
}

static unsigned percent(uint64_t part, uint64_t whole)
{
    return (unsigned)(100 * part / whole);
}

static void note_cache(json_t **notes, const vrl_reservation *entry)
{
    uint64_t lookups = entry->cache_hits + entry->cache_misses;
    if (lookups)
        note(notes, "cache: %s, %u%% hits", SIZE_TEXT(entry->cache_bytes),
             percent(entry->cache_hits, lookups));
    else
        note(notes, "cache: %s", SIZE_TEXT(entry->cache_bytes));
}

/* The weightiest come first, since a narrow screen shows only those. */
json_t *report_notes(const vrl_reservation *entry)
{
    static const char *const obstacles[] = {
        [VRL_OBSTACLE_CAPACITY] = "it is above the capacity",
        [VRL_OBSTACLE_LEASES] = "for jobs to end",
        [VRL_OBSTACLE_SERVICES] = "it cannot fit beside the services and floors, so others pass it",
        [VRL_OBSTACLE_OUTSIDE] = "for memory in use outside the ledger",
        [VRL_OBSTACLE_QUOTA] = "its user's quota is used up",
        [VRL_OBSTACLE_QUEUE] = "behind an earlier waiter",
        [VRL_OBSTACLE_STOPPED] = "it is stopped, so others pass it",
        [VRL_OBSTACLE_KEEP_FREE] = "the room is kept free",
    };
    json_t *notes = json_array();
    if (entry->flags & VRL_RESERVATION_DAMAGED)
        note(&notes, "its record is damaged or gone");
    if (entry->flags & VRL_RESERVATION_OVERDUE)
        note(&notes, "not answering: its target is %s", SIZE_TEXT(entry->target_bytes));
    if (entry->flags & VRL_RESERVATION_UNDERUSED)
        note(&notes, "uses %u%% of its budget", percent(entry->held_bytes, entry->budget_bytes));
    if (entry->obstacle)
        note(&notes, "%s", obstacles[entry->obstacle]);
    if (entry->flags & VRL_RESERVATION_SERVICE)
        note(&notes, "service");
    if (entry->flags & VRL_RESERVATION_ELASTIC)
        note(&notes, "elastic: %s to %s", SIZE_TEXT(entry->floor_bytes),
             SIZE_TEXT(entry->ceiling_bytes));
    if (entry->flags & VRL_RESERVATION_HAS_CACHE)
        note_cache(&notes, entry);
    if (entry->priority)
        note(&notes, "priority %d", (int)entry->priority);
    if (entry->actual_bytes > 0 &&
        !(entry->flags & (VRL_RESERVATION_ENFORCED | VRL_RESERVATION_ELASTIC)))
        note(&notes, "not capped");
    return notes;
}
