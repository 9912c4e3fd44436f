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

static void note_parking(json_t **notes, const vrl_reservation *entry)
{
    static const char *const hindrances[] = {
        [VRL_HINDRANCE_UNIFIED] = "parking frees nothing on this card",
        [VRL_HINDRANCE_HOST_RAM] = "cannot park: host RAM has no room",
        [VRL_HINDRANCE_TURNS] =
            "cannot take turns: host RAM will not hold it beside the parked jobs",
        [VRL_HINDRANCE_BUSY] = "could not park: it did not come to rest",
        [VRL_HINDRANCE_IMMOVABLE] = "cannot park: its memory cannot move",
        [VRL_HINDRANCE_ESCAPED] = "cannot park: a process has no gate",
        [VRL_HINDRANCE_FAILED] = "could not park: the driver or the system failed",
    };
    if (entry->state == VRL_LEASE_PARKED)
        note(notes, "%s in host RAM%s", SIZE_TEXT(entry->parked_bytes),
             entry->flags & VRL_RESERVATION_PARKED_BY_HAND ? ", until woken" : "");
    else if (entry->hindrance)
        note(notes, "%s", hindrances[entry->hindrance]);
    else if (entry->flags & VRL_RESERVATION_WAKING)
        note(notes, "to wake");
    else if (entry->flags & VRL_RESERVATION_PARKABLE)
        note(notes, entry->flags & VRL_RESERVATION_IDLE ? "idle, parkable" : "parkable");
}

/* The weightiest come first, since a narrow screen shows only those, and the views mark the
 * first of a troubled entry. */
json_t *report_notes(const vrl_reservation *entry)
{
    static const char *const obstacles[] = {
        [VRL_OBSTACLE_CAPACITY] = "it is above the capacity",
        [VRL_OBSTACLE_LEASES] = "for jobs to end",
        [VRL_OBSTACLE_SERVICES] =
            "it cannot fit beside services, floors and parked jobs, so others pass it",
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
    note_parking(&notes, entry);
    if (entry->obstacle)
        note(&notes, "%s", obstacles[entry->obstacle]);
    if (entry->flags & VRL_RESERVATION_SERVICE)
        note(&notes, "service");
    if (entry->flags & (VRL_RESERVATION_ELASTIC | VRL_RESERVATION_RANGED))
        note(&notes, "%s: %s to %s", entry->flags & VRL_RESERVATION_ELASTIC ? "elastic" : "range",
             SIZE_TEXT(entry->floor_bytes), SIZE_TEXT(entry->ceiling_bytes));
    if (entry->flags & VRL_RESERVATION_HAS_CACHE)
        note_cache(&notes, entry);
    if (entry->priority)
        note(&notes, "priority %d", (int)entry->priority);
    if (entry->actual_bytes > 0 &&
        !(entry->flags & (VRL_RESERVATION_ENFORCED | VRL_RESERVATION_ELASTIC)))
        note(&notes, "not capped");
    return notes;
}
