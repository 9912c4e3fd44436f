/* Heap traces. */
#include "fuzz.h"

#include "heap/trace.h"

#include <inttypes.h>

static bool read_trace(const char *text, size_t bytes, trace *out)
{
    FILE *file = file_of(text, bytes);
    bool is_read = is_accepted(trace_read(file, out));
    CHECK(is_read || strncmp(vrl_error_message(), "line ", 5) == 0);
    fclose(file);
    return is_read;
}

static bool is_same_block(const trace_event *a, const trace_event *b)
{
    return a->bytes == b->bytes && a->slot == b->slot && a->stream == b->stream;
}

/* What a replay relies on, with no check of its own. */
static void check_balance(const trace *self)
{
    const trace_event **live = calloc(self->slot_count + 1, sizeof(trace_event *));
    CHECK(live);
    for (size_t i = 0; i < self->events.count; i++) {
        const trace_event *each = &self->events.items[i];
        CHECK(each->slot < self->slot_count && each->stream < self->stream_count);
        CHECK(each->bytes <= VRL_MAX_BYTES && (each->is_free || i < self->lines.count));
        CHECK(each->is_free ? live[each->slot] && is_same_block(each, live[each->slot])
                            : !live[each->slot]);
        live[each->slot] = each->is_free ? NULL : each;
    }
    for (size_t i = 0; i < self->slot_count; i++)
        CHECK(!live[i]);
    for (size_t i = 1; i < self->lines.count; i++)
        CHECK(self->lines.items[i - 1] < self->lines.items[i]);
    free(live);
}

static char *write_out(const trace *self, size_t *out_bytes)
{
    char *text;
    FILE *file = open_memstream(&text, out_bytes);
    CHECK(file);
    for (size_t i = 0; i < self->lines.count; i++) {
        const trace_event *each = &self->events.items[i];
        if (each->is_free)
            fprintf(file, "f %" PRIu32 "\n", each->slot);
        else
            fprintf(file, "a %" PRIu32 " %" PRIu64 " %u\n", each->slot, each->bytes, each->stream);
    }
    fclose(file);
    return text;
}

/* It frees `text`. */
static void check_means(char *text, size_t bytes, const trace *wanted)
{
    trace found;
    CHECK(read_trace(text, bytes, &found) && found.lines.count == wanted->lines.count);
    for (size_t i = 0; i < found.lines.count; i++)
        CHECK(is_same_block(&found.events.items[i], &wanted->events.items[i]) &&
              found.events.items[i].is_free == wanted->events.items[i].is_free);
    trace_free(&found);
    free(text);
}

void fuzz(const char *input, size_t bytes)
{
    trace found;
    if (read_trace(input, bytes, &found)) {
        check_balance(&found);
        size_t other_bytes;
        char *other = write_out(&found, &other_bytes);
        check_means(other, other_bytes, &found);
        other = utf16_of(input, bytes, bytes % 2, &other_bytes);
        if (other)
            check_means(other, other_bytes, &found);
    }
    trace_free(&found);
}
