#include "json.h"

#include "cli.h"

#include "base/error.h"
#include "base/text.h"

json_t *json_text(const char *text)
{
    char valid[TEXT_ESCAPED_BYTES(ERROR_MESSAGE_BYTES)];
    return text ? json_string(text_as_utf8(text, valid, sizeof valid)) : json_null();
}

json_t *json_bytes(uint64_t bytes)
{
    return bytes > INT64_MAX ? json_null() : json_integer((json_int_t)bytes);
}

/* Printable ASCII only, since terminals obey control characters that JSON lets through. Jansson can
 * escape all of them but this one. */
static int print_part(const char *text, size_t length, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\x7f')
            fputs("\\u007F", stdout);
        else
            putchar(text[i]);
    }
    return 0;
}

int json_print_and_finish(const json_t *value)
{
    json_dump_callback(value, print_part, NULL,
                       JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    return print_and_finish("\n");
}
