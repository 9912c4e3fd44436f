/* Users' text made safe to show, and trimming. */
#include "fuzz.h"

#include "base/text.h"

typedef const char *(*conversion)(const char *text, char *out, size_t out_bytes);

static void check_conversion(conversion convert, bool (*is_fit)(const char *), const char *text)
{
    size_t length = strlen(text);
    char *whole = malloc(TEXT_ESCAPED_BYTES(length));
    char *roomy = malloc(2 * TEXT_ESCAPED_BYTES(length));
    char *cut = malloc(length / 2 + 1);
    CHECK(whole && roomy && cut);
    CHECK(is_fit(convert(text, whole, TEXT_ESCAPED_BYTES(length))));
    CHECK(is_fit(text) == (strcmp(whole, text) == 0));
    CHECK(strcmp(convert(text, roomy, 2 * TEXT_ESCAPED_BYTES(length)), whole) == 0);
    CHECK(is_fit(convert(text, cut, length / 2 + 1)));
    CHECK(strncmp(cut, whole, strlen(cut)) == 0);
    CHECK(strlen(cut) + strlen("\\u202e") > length / 2);
    free(whole);
    free(roomy);
    free(cut);
}

static void check_trim(const char *text)
{
    char *bare = text_from("%s", text);
    char *padded = text_from("\t\xc2\xa0%s\xc2\xa0\r\n", text);
    const char *trimmed = text_trim(bare);
    CHECK(strcmp(trimmed, text_trim(padded)) == 0);
    CHECK(text_skip_blanks(trimmed) == trimmed);
    CHECK(!*text_skip_blanks(text + (trimmed - bare) + strlen(trimmed)));
    free(bare);
    free(padded);
}

void fuzz(const char *input, size_t bytes)
{
    (void)bytes;
    check_conversion(text_for_terminal, is_printable, input);
    check_conversion(text_as_utf8, is_utf8, input);
    check_trim(input);
}
