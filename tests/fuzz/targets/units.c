/* Sizes, durations, shares and whole numbers. */
#include "fuzz.h"

#include "base/clock.h"
#include "base/units.h"

#include <inttypes.h>

#define WHOLE_BYTES (80 * GIB)
#define UNTOUCHED UINT64_MAX

typedef vrl_status (*parser)(const char *text, uint64_t *out);

static vrl_status parse_size(const char *text, uint64_t *out)
{
    return vrl_size_parse(text, WHOLE_BYTES, out);
}

static vrl_status parse_integer(const char *text, uint64_t *out)
{
    return integer_parse(text, 0, INT64_MAX, (int64_t *)out);
}

/* It frees `text`. UNTOUCHED if that is refused. */
static uint64_t value_of(parser parse, char *text)
{
    uint64_t value = UNTOUCHED;
    CHECK(is_accepted(parse(text, &value)) == (value != UNTOUCHED));
    free(text);
    return value;
}

static bool read_value(parser parse, const char *text, uint64_t *out)
{
    *out = value_of(parse, text_from("%s", text));
    CHECK(value_of(parse, text_from("\xc2\xa0 %s\t\xc2\xa0", text)) == *out);
    return *out != UNTOUCHED;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return max_u64(a, b) - min_u64(a, b);
}

static void check_size(const char *text, uint64_t bytes)
{
    CHECK(bytes <= (strchr(text, '%') ? WHOLE_BYTES : VRL_MAX_BYTES));
    CHECK(value_of(parse_size, text_from("%" PRIu64 "B", bytes)) == bytes);
    uint64_t shown = value_of(parse_size, text_from("%s", SIZE_TEXT(bytes)));
    CHECK(distance(shown, bytes) <= bytes / 200 + 1);
}

static void check_duration(uint64_t ns)
{
    CHECK(ns <= MAX_DURATION_NS);
    CHECK(value_of(vrl_duration_parse,
                   text_from("%" PRIu64 ".%09" PRIu64, ns / SECOND, ns % SECOND)) == ns);
    uint64_t shown = value_of(vrl_duration_parse, text_from("%s", DURATION_TEXT(ns)));
    CHECK(shown <= ns && ns - shown <= max_u64(ns / 24, SECOND));
}

static void check_share(uint64_t ppm)
{
    CHECK(ppm > 0 && ppm <= WHOLE_PPM);
    CHECK(value_of(share_parse,
                   text_from("%" PRIu64 ".%04" PRIu64 "%%", ppm / 10000, ppm % 10000)) == ppm);
}

void fuzz(const char *input, size_t bytes)
{
    (void)bytes;
    uint64_t value;
    if (read_value(parse_size, input, &value))
        check_size(input, value);
    if (read_value(vrl_duration_parse, input, &value))
        check_duration(value);
    if (read_value(share_parse, input, &value))
        check_share(value);
    if (read_value(parse_integer, input, &value))
        CHECK(value_of(parse_integer, text_from("%" PRIu64, value)) == value);
}
