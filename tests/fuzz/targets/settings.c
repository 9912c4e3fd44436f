/* The settings file. */
#include "fuzz.h"

#include "base/clock.h"
#include "ledger/store/settings.h"

#include <vramlet/ledger.h>

#include <inttypes.h>

static bool parse(const char *text, size_t bytes, settings *out)
{
    char *copy = copy_of(text, bytes);
    bool is_read = is_accepted(settings_parse(copy, bytes, out));
    free(copy);
    return is_read;
}

/* It frees `text`. */
static bool means(char *text, size_t bytes, const settings *wanted)
{
    settings found;
    bool is_same = parse(text, bytes, &found) && memcmp(&found, wanted, sizeof found) == 0;
    free(text);
    return is_same;
}

static char *write_out(const settings *self)
{
    const char *quote = strchr(self->swap_dir, '"') ? "'" : "\"";
    return text_from(
        "%sreserve_factor = %.6f\nuser_quota = %.6f\npatience = %" PRIu64 ".%09" PRIu64
        "\nmax_priority = %" PRId64 "\n%sswap_limit = %" PRIu64 "B\n%sswap_dir = %s%s%s"
        "\nidle_time = %" PRIu64 ".%09" PRIu64 "\n%sturn = %" PRIu64 ".%09" PRIu64,
        self->reserve_ppm ? "" : "#", (double)self->reserve_ppm / WHOLE_PPM,
        (double)self->quota_ppm / WHOLE_PPM, self->patience_ns / SECOND, self->patience_ns % SECOND,
        self->max_priority, self->swap_limit_bytes == SWAP_LIMIT_DEFAULT ? "#" : "",
        self->swap_limit_bytes, *self->swap_dir ? "" : "#", quote, self->swap_dir, quote,
        self->idle_ns / SECOND, self->idle_ns % SECOND, self->turn_ns ? "" : "#",
        self->turn_ns / SECOND, self->turn_ns % SECOND);
}

void fuzz(const char *input, size_t bytes)
{
    settings found;
    if (!parse(input, bytes, &found)) {
        CHECK(strstr(vrl_error_message(), "line ") || strstr(vrl_error_message(), "not text"));
        return;
    }
    CHECK(found.reserve_ppm <= WHOLE_PPM && found.quota_ppm > 0 && found.quota_ppm <= WHOLE_PPM);
    CHECK(found.patience_ns <= MAX_DURATION_NS);
    CHECK(found.idle_ns >= SHORTEST_IDLE_NS && found.idle_ns <= MAX_DURATION_NS);
    CHECK(found.turn_ns <= MAX_DURATION_NS);
    CHECK(found.max_priority >= 0 && found.max_priority <= VRL_MAX_PRIORITY);
    CHECK(found.swap_limit_bytes <= VRL_MAX_BYTES || found.swap_limit_bytes == SWAP_LIMIT_DEFAULT);
    CHECK(!*found.swap_dir || *found.swap_dir == '/');
    if (!strchr(found.swap_dir, '"') ||
        !strchr(found.swap_dir, '\'')) { /* else it has no quoted form */
        char *text = write_out(&found);
        CHECK(means(text, strlen(text), &found));
    }
    for (int is_little_endian = 0; is_little_endian < 2; is_little_endian++) {
        size_t wide_bytes;
        char *wide = utf16_of(input, bytes, is_little_endian, &wide_bytes);
        CHECK(!wide || means(wide, wide_bytes, &found));
    }
}
