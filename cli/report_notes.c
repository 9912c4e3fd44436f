#include "report_notes.h"

#include "json.h"

#include "swap_words.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdarg.h>

#define NOTE_BYTES 512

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
    char text[NOTE_BYTES] = "";
    if (entry->state == VRL_LEASE_PARKED) {
        words_for_swapped(entry->swapped_bytes, entry->parked_bytes, entry->disk_bytes, "", text,
                          sizeof text);
        note(notes, "%s%s", text,
             entry->flags & VRL_RESERVATION_PARKED_BY_HAND ? ", until woken" : "");
    }
    if (entry->hindrance)
        note(notes, "%s", hindrances[entry->hindrance]);
    else if (entry->flags & VRL_RESERVATION_WAKING)
        note(notes, "to wake");
    else if (entry->flags & VRL_RESERVATION_NO_SIZE)
        note(notes, entry->flags & VRL_RESERVATION_IDLE ? "idle, no size" : "no size");
    else if (entry->flags & VRL_RESERVATION_PARKABLE && entry->state != VRL_LEASE_PARKED)
        note(notes, entry->flags & VRL_RESERVATION_IDLE ? "idle, parkable" : "parkable");
    if (entry->immovable_bytes) {
        *text = '\0';
        words_for_immovable(entry->immovable_bytes, entry->immovable_reasons, text, sizeof text);
        note(notes, "%s", text);
    }
}

/* For a note with other people's text in it. */
static void note_safely(json_t **notes, const char *raw)
{
    char safe[TEXT_ESCAPED_BYTES(NOTE_BYTES)];
    note(notes, "%s", text_for_terminal(raw, safe, sizeof safe));
}

static void note_deficit(json_t **notes, const vrl_reservation *entry, const json_t *device)
{
    const json_t *takers = json_object_get(device, "taken_by");
    char raw[NOTE_BYTES] = "";
    text_append(raw, sizeof raw, "%s of its budget is taken", SIZE_TEXT(entry->deficit_bytes));
    for (size_t i = 0; i < json_array_size(takers); i++) {
        const json_t *each = json_array_get(takers, i);
        text_append(raw, sizeof raw, "%s%.40s (%.32s, pid %" PRIu64 ", %s)", i ? ", " : " by ",
                    text_of(each, "name"), text_of(each, "user"), number_of(each, "pid"),
                    has_number(each, "used_bytes") ? SIZE_TEXT(number_of(each, "used_bytes"))
                                                   : "size unknown");
    }
    if (json_array_size(takers) == 0)
        text_append(raw, sizeof raw, " by memory that the driver lists for no program");
    note_safely(notes, raw);
}

/* `awaited_task` is NULL unless it waits for a job that is in the ledger. */
static void note_obstacle(json_t **notes, const vrl_reservation *entry,
                          const listing_detail *detail, const json_t *device,
                          const char *awaited_task)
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
        [VRL_OBSTACLE_DRIVER] = "the card does not answer",
        [VRL_OBSTACLE_TURN] = "for its turn",
        [VRL_OBSTACLE_LOAD] = "too many jobs are paused or still growing",
        [VRL_OBSTACLE_HOST_RAM] = "host RAM is too small for turns",
    };
    char raw[NOTE_BYTES] = "";
    if (entry->flags & VRL_RESERVATION_NO_SIZE)
        text_append(raw, sizeof raw, "paused: ");
    if (entry->flags & VRL_RESERVATION_SWITCHING)
        text_append(raw, sizeof raw, "room is being made");
    else if (detail->is_passed_over)
        text_append(raw, sizeof raw, "room is being made on another card");
    else if (detail->is_obstacle_elsewhere)
        text_append(raw, sizeof raw, "it fits here, and waits for another card");
    else if (detail->obstacle == VRL_OBSTACLE_KEEP_FREE)
        text_append(raw, sizeof raw, "the room is kept free by %.32s",
                    has_number(device, "keep_free_uid") ? text_of(device, "keep_free_user") : "?");
    else if (awaited_task)
        text_append(raw, sizeof raw, "%s, after %.40s", obstacles[detail->obstacle], awaited_task);
    else
        text_append(raw, sizeof raw, "%s", obstacles[detail->obstacle]);
    note_safely(notes, raw);
}

static void note_cards(json_t **notes, const listing_detail *detail)
{
    unsigned count = detail->record->count;
    if (detail->cards_needed == count)
        note(notes, "needs %u cards at once", count);
    else if (detail->cards_needed == 1)
        note(notes, "takes any of %u cards", count);
    else
        note(notes, "needs any %u of %u cards at once", detail->cards_needed, count);
}

static void note_lost_time(json_t **notes, const vrl_reservation *entry)
{
    if (!entry->switch_count) {
        note(notes, "paused %s in all", DURATION_TEXT(entry->paused_ns));
        return;
    }
    note(notes, "paused %s in all, %s of it in %" PRIu64 " switch%s",
         DURATION_TEXT(entry->paused_ns), DURATION_TEXT(entry->switching_ns), entry->switch_count,
         entry->switch_count == 1 ? "" : "es");
}

/* The weightiest come first, since a narrow screen shows only those, and the views mark the
 * first of a troubled entry. */
json_t *report_notes(const vrl_reservation *entry, const listing_detail *detail,
                     const json_t *device, const char *awaited_task)
{
    bool has_no_size = entry->flags & VRL_RESERVATION_NO_SIZE;
    json_t *notes = json_array();
    if (entry->deficit_bytes)
        note_deficit(&notes, entry, device);
    if (entry->flags & VRL_RESERVATION_DAMAGED)
        note(&notes, "its record is damaged or gone");
    if (entry->flags & VRL_RESERVATION_OVERDUE)
        note(&notes, "not answering: its target is %s", SIZE_TEXT(entry->target_bytes));
    if (entry->flags & VRL_RESERVATION_UNDERUSED)
        note(&notes, "uses %u%% of its budget", percent(entry->held_bytes, entry->budget_bytes));
    if (entry->flags & VRL_RESERVATION_HAS_TURN)
        note(&notes, "has the turn");
    if (entry->obstacle && has_no_size)
        note_obstacle(&notes, entry, detail, device, awaited_task);
    note_parking(&notes, entry);
    if (entry->obstacle && !has_no_size)
        note_obstacle(&notes, entry, detail, device, NULL);
    if (entry->state == VRL_LEASE_WAITING && detail->record->count > 1)
        note_cards(&notes, detail);
    if (entry->switch_count || entry->paused_ns >= SECOND)
        note_lost_time(&notes, entry);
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
