#include "base/lines.h"

#include "base/error.h"

#include <string.h>

#define UTF8_BOM "\xef\xbb\xbf"

static int next_unit(line_reader *self)
{
    int first = getc_unlocked(self->file);
    if (self->encoding == LINES_UTF8 || first == EOF)
        return first;
    int second = getc_unlocked(self->file) & 0xff;
    return self->encoding == LINES_UTF16_LITTLE ? first | second << 8 : first << 8 | second;
}

/* UTF-16 comes out as UTF-8, and half a surrogate pair as a NUL, which is not text. */
static int next_character(line_reader *self)
{
    if (self->pending_bytes > 0)
        return 0x80 | (self->code >> 6 * --self->pending_bytes & 0x3f);
    int code = next_unit(self);
    if (self->encoding == LINES_UTF8 || code < 0x80)
        return code;
    if (code >= 0xd800 && code <= 0xdfff) {
        int low = next_unit(self);
        if (code >= 0xdc00 || low < 0xdc00 || low > 0xdfff)
            return '\0';
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    self->code = code;
    self->pending_bytes = 1 + (code >= 0x800) + (code >= 0x10000);
    return (0xff80 >> self->pending_bytes & 0xff) | code >> 6 * self->pending_bytes;
}

static vrl_status sniff(line_reader *self, const char *start, size_t *length)
{
    if (strncmp(start, "\x1f\x8b", 2) == 0)
        return FAIL(VRL_E_INVALID, "it is compressed; pipe it through zcat, and name the file -");
    if (start[0] == '\x80')
        return FAIL(VRL_E_INVALID,
                    "it is a pickle; convert a memory snapshot with python -m vramlet.snapshot");
    if (strncmp(start, "\xff\xfe", 2) == 0 || strncmp(start, "\xfe\xff", 2) == 0) {
        self->encoding = start[0] == '\xff' ? LINES_UTF16_LITTLE : LINES_UTF16_BIG;
        *length = 0;
    }
    return VRL_OK;
}

vrl_status line_read(line_reader *self)
{
    char *line = self->line;
    self->number++;
    size_t length = 0;
    int next = next_character(self);
    if (next == '\n' && self->follows_return)
        next = next_character(self);
    for (; next != EOF && next != '\n' && next != '\r'; next = next_character(self)) {
        if (next == '\0')
            return FAIL(VRL_E_INVALID, "it is not text; save it as UTF-8");
        if (length == self->most_bytes)
            return FAIL(VRL_E_INVALID, "it is longer than %zu bytes", self->most_bytes);
        line[length++] = (char)next;
        bool is_start = self->number == 1 && length == 2 && self->encoding == LINES_UTF8;
        vrl_status status = is_start ? sniff(self, line, &length) : VRL_OK;
        if (status != VRL_OK)
            return status;
    }
    line[length] = '\0';
    self->follows_return = next == '\r';
    self->is_at_end = next == EOF;
    /* On any line, since files may have been joined. */
    if (strncmp(line, UTF8_BOM, strlen(UTF8_BOM)) == 0)
        memset(line, ' ', strlen(UTF8_BOM));
    for (char *at = line; (at = strstr(at, "\xc2\xa0"));)
        memset(at, ' ', 2);
    return ferror(self->file) ? FAIL_ERRNO("cannot read it") : VRL_OK;
}
