#include "serve/history.h"

#include "json.h"
#include "report.h"
#include "serve/reply.h"

#include "base/arith.h"
#include "base/clock.h"

#include <stdlib.h>

/* More bands than this cannot be told apart. */
#define NAMED_HOLDERS 8
#define NAMED_TURNS 16

static bool is_among_largest(const json_t *leases, size_t index, const uint64_t *shares)
{
    size_t ahead = 0;
    for (size_t i = 0; i < json_array_size(leases) && ahead < NAMED_HOLDERS; i++)
        ahead += shares[i] > shares[index] || (shares[i] == shares[index] && i < index);
    return ahead < NAMED_HOLDERS;
}

static json_t *sample_holder(const json_t *lease)
{
    return json_pack("{sO sO sO sO}", "id", json_object_get(lease, "id"), "task",
                     json_object_get(lease, "task"), "reserved_bytes",
                     json_object_get(lease, "reserved_bytes"), "held_bytes",
                     json_object_get(lease, "held_bytes"));
}

static const char *turn_state_of(const json_t *lease)
{
    if (is_set(lease, "has_turn"))
        return "turn";
    if (is_set(lease, "paused"))
        return "paused";
    return report_is_in_state(lease, VRL_LEASE_PARKED) ? "parked" : "running";
}

/* Apart from the largest holders, since a paused job holds little. Those that have the turn always
 * get a place. */
static json_t *sample_turns(const json_t *leases)
{
    uint64_t other_places = NAMED_TURNS;
    for (size_t i = 0; i < json_array_size(leases); i++)
        other_places = sub_or_zero(other_places, is_set(json_array_get(leases, i), "has_turn"));
    json_t *turns = json_array();
    for (size_t i = 0; i < json_array_size(leases) && json_array_size(turns) < NAMED_TURNS; i++) {
        const json_t *lease = json_array_get(leases, i);
        bool has_turn = is_set(lease, "has_turn");
        if (!is_set(lease, "no_size") || (!has_turn && !other_places))
            continue;
        other_places -= !has_turn;
        json_array_append_new(turns, json_pack("{sO sO ss}", "id", json_object_get(lease, "id"),
                                               "task", json_object_get(lease, "task"), "state",
                                               turn_state_of(lease)));
    }
    return turns;
}

static json_t *sample_device(const json_t *device)
{
    const json_t *leases = json_object_get(device, "leases");
    uint64_t *shares = calloc(json_array_size(leases) + 1, sizeof *shares);
    if (!shares)
        return NULL;
    for (size_t i = 0; i < json_array_size(leases); i++)
        shares[i] = number_of(json_array_get(leases, i), "reserved_bytes");
    json_t *holders = json_array();
    uint64_t other_bytes = 0;
    uint64_t other_held_bytes = 0;
    for (size_t i = 0; i < json_array_size(leases); i++) {
        const json_t *lease = json_array_get(leases, i);
        if (is_among_largest(leases, i, shares)) {
            json_array_append_new(holders, sample_holder(lease));
        } else {
            other_bytes += shares[i];
            other_held_bytes += number_of(lease, "held_bytes");
        }
    }
    free(shares);
    return json_pack("{sO sO so so s{so so}}", "uuid", json_object_get(device, "uuid"),
                     "outside_bytes", json_object_get(device, "outside_bytes"), "holders", holders,
                     "turns", sample_turns(leases), "others", "reserved_bytes",
                     json_bytes(other_bytes), "held_bytes", json_bytes(other_held_bytes));
}

static char *as_text(const json_t *value)
{
    struct evbuffer *buffer = evbuffer_new();
    if (!buffer)
        return NULL;
    char *text = buffer_add_json(buffer, value) ? calloc(evbuffer_get_length(buffer) + 1, 1) : NULL;
    if (text)
        evbuffer_remove(buffer, text, evbuffer_get_length(buffer));
    evbuffer_free(buffer);
    return text;
}

void history_add(history *self, const json_t *report)
{
    const json_t *devices = json_object_get(report, "devices");
    json_t *sampled = json_array();
    for (size_t i = 0; i < min_u64(json_array_size(devices), MAX_WATCHED_DEVICES); i++)
        json_array_append_new(sampled, sample_device(json_array_get(devices, i)));
    json_t *sample =
        json_pack("{sI so}", "time_ms", (json_int_t)(clock_unix_ns() / (int64_t)MILLISECOND),
                  "devices", sampled);
    char *text = as_text(sample);
    json_decref(sample);
    if (!text)
        return;
    char **place = &self->samples[self->added++ % HISTORY_SAMPLES];
    free(*place);
    *place = text;
}

bool history_write(const history *self, size_t count, struct evbuffer *out)
{
    size_t first = sub_or_zero(self->added, min_u64(count, HISTORY_SAMPLES));
    bool is_whole = evbuffer_add_printf(out, "{\"schema\":1,\"samples\":[") > 0;
    for (size_t i = first; i < self->added; i++)
        is_whole &= evbuffer_add_printf(out, "%s%s", i > first ? "," : "",
                                        self->samples[i % HISTORY_SAMPLES]) > 0;
    return is_whole && evbuffer_add_printf(out, "]}\n") > 0;
}

void history_free(history *self)
{
    for (size_t i = 0; i < HISTORY_SAMPLES; i++)
        free(self->samples[i]);
}
