#include "fuzz.h"

#include "base/hash.h"

#include <endian.h>
#include <locale.h>
#include <stdarg.h>
#include <wchar.h>

/* From docs/format.md. */
#define RECORD_LENGTH_OFFSET 6
#define RECORD_CHECKSUM_OFFSET 8
#define RECORD_HEADER_BYTES 16

void report_broken(const char *property, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s\nThe latest error: %s\n", file, line, property,
            vrl_error_message());
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static bool has_locale;
    has_locale = has_locale || setlocale(LC_CTYPE, "C.UTF-8");
    CHECK(has_locale);
    char *input = copy_of(data, bytes);
    fuzz(input, bytes);
    free(input);
    return 0;
}

char *copy_of(const void *data, size_t bytes)
{
    char *copy = malloc(bytes + 1);
    CHECK(copy);
    *(char *)mempcpy(copy, data, bytes) = '\0';
    return copy;
}

char *text_from(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    CHECK(length >= 0);
    return text;
}

FILE *file_of(const char *data, size_t bytes)
{
    FILE *file = fmemopen((char *)data, bytes, "r");
    CHECK(file);
    return file;
}

/* Returns 0 at the end, and -1 at what is not UTF-8. */
static long next_code(const char **text)
{
    wchar_t code;
    size_t length = mbrtowc(&code, *text, strnlen(*text, 4) + 1, &(mbstate_t){0});
    if (length > 4 || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return -1;
    *text += length;
    return code;
}

bool is_utf8(const char *text)
{
    long code;
    do
        code = next_code(&text);
    while (code > 0);
    return code == 0;
}

bool is_printable(const char *text)
{
    /* Unicode's controls, its Bidi_Control, and the ends of a line and a paragraph. */
    static const long barred[][2] = {{0x01, 0x1f},     {0x7f, 0x9f},     {0x061c, 0x061c},
                                     {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2066, 0x2069}};
    long code;
    while ((code = next_code(&text)) > 0)
        for (size_t i = 0; i < COUNT_OF(barred); i++)
            if (code >= barred[i][0] && code <= barred[i][1])
                return false;
    return code == 0;
}

char *utf16_of(const char *text, size_t bytes, bool is_little_endian, size_t *out_bytes)
{
    if (strlen(text) != bytes || !is_utf8(text))
        return NULL;
    uint16_t *units = calloc(bytes + 2, sizeof *units);
    CHECK(units);
    size_t count = 0;
    for (long code = 0xfeff; code > 0; code = next_code(&text)) {
        if (code > 0xffff)
            units[count++] = (uint16_t)(0xd800 + ((code - 0x10000) >> 10));
        units[count++] = (uint16_t)(code > 0xffff ? 0xdc00 + (code & 0x3ff) : code);
    }
    for (size_t i = 0; i < count; i++)
        units[i] = is_little_endian ? htole16(units[i]) : htobe16(units[i]);
    *out_bytes = count * sizeof *units;
    return (char *)units;
}

bool is_accepted(vrl_status status)
{
    CHECK(status == VRL_OK ||
          (status == VRL_E_INVALID && *vrl_error_message() && is_printable(vrl_error_message())));
    return status == VRL_OK;
}

size_t seal_record(unsigned char *record, size_t bytes)
{
    if (bytes < RECORD_HEADER_BYTES)
        return 0;
    size_t length = record[RECORD_LENGTH_OFFSET] | (size_t)record[RECORD_LENGTH_OFFSET + 1] << 8;
    if (length < RECORD_HEADER_BYTES || length > bytes)
        return 0;
    uint64_t sum =
        htole64(hash_bytes(record + RECORD_HEADER_BYTES, length - RECORD_HEADER_BYTES, 1));
    memcpy(record + RECORD_CHECKSUM_OFFSET, &sum, sizeof sum);
    return length;
}
