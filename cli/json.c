#include "json.h"

#include "cli.h"

#include "base/error.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    size_t bytes = TEXT_ESCAPED_BYTES(strlen(text));
    char *valid = malloc(bytes);
    json_t *value = valid ? json_string(text_as_utf8(text, valid, bytes)) : NULL;
    free(valid);
    return value;
}

json_t *json_bytes(uint64_t bytes)
{
    return bytes > INT64_MAX ? json_null() : json_integer((json_int_t)bytes);
}

vrl_status json_append(json_t *array, json_t *item)
{
    return json_array_append_new(array, item) == 0 ? VRL_OK : FAIL_HOST_OOM();
}

const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

uint64_t number_of(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool has_number(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key));
}

typedef struct writer {
    json_dump_callback_t write;
    void *context;
} writer;

/* Printable ASCII only, since terminals obey control characters that JSON lets through. Jansson can
 * escape all of them but this one. */
static int escape_part(const char *text, size_t length, void *context)
{
    static const char escaped[] = "\\u007F";
    const writer *out = context;
    for (const char *found; (found = memchr(text, '\x7f', length));) {
        size_t before = (size_t)(found - text);
        if (out->write(text, before, out->context) != 0 ||
            out->write(escaped, sizeof escaped - 1, out->context) != 0)
            return -1;
        text += before + 1;
        length -= before + 1;
    }
    return out->write(text, length, out->context);
}

bool json_write(const json_t *value, json_dump_callback_t write, void *context)
{
    return json_dump_callback(value, escape_part, &(writer){write, context},
                              JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6)) == 0;
}

static int print_part(const char *text, size_t length, void *unused)
{
    (void)unused;
    return fwrite(text, 1, length, stdout) == length ? 0 : -1;
}

int json_print_and_finish(const json_t *value)
{
    json_write(value, print_part, NULL);
    return print_and_finish("\n");
}
