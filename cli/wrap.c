#include "wrap.h"

#include "base/arith.h"

#include <string.h>
#include <wchar.h>

/* Returns its length in bytes. */
static size_t measure_character(const char *text, size_t *out_columns)
{
    size_t length = 1;
    while ((text[length] & 0xc0) == 0x80)
        length++;
    wchar_t code;
    int columns = mbrtowc(&code, text, length, &(mbstate_t){0}) == length ? wcwidth(code) : -1;
    *out_columns = columns < 0 ? 2 : (size_t)columns;
    return length;
}

static size_t columns_of(const char *text, size_t bytes)
{
    size_t sum = 0;
    for (size_t at = 0, columns; at < bytes; sum += columns)
        at += measure_character(text + at, &columns);
    return sum;
}

size_t text_columns(const char *text)
{
    return columns_of(text, strlen(text));
}

size_t text_bytes_in_columns(const char *text, size_t columns)
{
    size_t bytes = 0;
    while (text[bytes]) {
        size_t needed;
        size_t length = measure_character(text + bytes, &needed);
        if (needed > columns)
            break;
        columns -= needed;
        bytes += length;
    }
    return bytes;
}

void wrap_begin(wrap *self, size_t start, size_t indent)
{
    if (self->column)
        fputc('\n', self->out);
    self->column = 0;
    self->gap = start;
    self->indent = indent;
}

void wrap_skip_to(wrap *self, size_t column)
{
    self->gap = max_u64(self->gap, sub_or_zero(column, self->column));
}

static size_t room_of(const wrap *self)
{
    return sub_or_zero(self->width, self->column + self->gap);
}

static void make_room(wrap *self, size_t columns)
{
    if (columns > room_of(self) && self->indent + columns <= self->width)
        wrap_begin(self, self->indent, self->indent);
}

static void put_word(wrap *self, const char *word, size_t bytes)
{
    make_room(self, columns_of(word, bytes));
    while (bytes) {
        size_t part = min_u64(text_bytes_in_columns(word, room_of(self)), bytes);
        if (part) {
            fprintf(self->out, "%*s%.*s", (int)self->gap, "", (int)part, word);
            self->column += self->gap + columns_of(word, part);
            self->gap = 0;
        }
        word += part;
        bytes -= part;
        if (bytes)
            wrap_begin(self, self->indent, self->indent);
    }
}

void wrap_words(wrap *self, const char *text)
{
    do {
        size_t bytes = strcspn(text, " ");
        put_word(self, text, bytes);
        self->gap++;
        text += bytes;
    } while (*text++);
}

void wrap_phrase(wrap *self, const char *text)
{
    make_room(self, text_columns(text));
    wrap_words(self, text);
}
