#include "base/lines.h"

#include "base/error.h"

#include <string.h>

/* In a conda environment GNU libiconv's header may hide glibc's, and we link to libc alone. */
#ifdef _LIBICONV_VERSION
#undef iconv_open
#undef iconv
#undef iconv_close
iconv_t iconv_open(const char *to, const char *from);
size_t iconv(iconv_t converter, char **in, size_t *in_bytes, char **out, size_t *out_bytes);
int iconv_close(iconv_t converter);
#endif

#define UTF8_BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

/* The next byte of UTF-8, or EOF. Invalid UTF-16 gives a NUL, which is refused as not text. */
static int next_byte(line_reader *self)
{
    if (!self->decoder)
        return getc_unlocked(self->file);
    if (self->utf8_at == self->utf8_bytes) {
        self->utf16_bytes += fread(self->utf16 + self->utf16_bytes, 1,
                                   sizeof self->utf16 - self->utf16_bytes, self->file);
        char *from = self->utf16, *to = self->utf8;
        iconv(self->decoder, &from, &self->utf16_bytes, &to, &(size_t){sizeof self->utf8});
        memmove(self->utf16, from, self->utf16_bytes);
        self->utf8_at = 0;
        self->utf8_bytes = (size_t)(to - self->utf8);
        if (!self->utf8_bytes)
            return self->utf16_bytes ? '\0' : EOF;
    }
    return (unsigned char)self->utf8[self->utf8_at++];
}

/* Acts on the file's first two bytes, and drops them if they are UTF-16's BOM. */
static vrl_status check_start(line_reader *self, const char *start, size_t *length)
{
    if (strncmp(start, "\x1f\x8b", 2) == 0)
        return FAIL(VRL_E_INVALID, "it is compressed; unpack it first, as with zcat");
    if (start[0] == '\x80')
        return FAIL(VRL_E_INVALID,
                    "it is a pickle; convert a memory snapshot with python -m vramlet.snapshot");
    if (strncmp(start, "\xff\xfe", 2) == 0 || strncmp(start, "\xfe\xff", 2) == 0) {
        iconv_t decoder = iconv_open("UTF-8", start[0] == '\xff' ? "UTF-16LE" : "UTF-16BE");
        if (decoder == (iconv_t)-1)
            return FAIL_ERRNO("cannot decode UTF-16 here; save it as UTF-8");
        self->decoder = decoder;
        *length = 0;
    }
    return VRL_OK;
}

vrl_status line_read(line_reader *self)
{
    char *line = self->line;
    self->number++;
    size_t length = 0;
    int next = next_byte(self);
    if (next == '\n' && self->follows_return)
        next = next_byte(self);
    for (; next != EOF && next != '\n' && next != '\r'; next = next_byte(self)) {
        if (next == '\0')
            return FAIL(VRL_E_INVALID, "it is not text; save it as UTF-8");
        if (length == self->max_bytes)
            return FAIL(VRL_E_INVALID, "it is longer than %zu bytes", self->max_bytes);
        line[length++] = (char)next;
        bool is_start = self->number == 1 && length == 2 && !self->decoder;
        vrl_status status = is_start ? check_start(self, line, &length) : VRL_OK;
        if (status != VRL_OK)
            return status;
    }
    line[length] = '\0';
    self->follows_return = next == '\r';
    self->is_at_end = next == EOF;
    /* On any line, since files may have been joined. */
    if (strncmp(line, UTF8_BOM, strlen(UTF8_BOM)) == 0)
        memset(line, ' ', strlen(UTF8_BOM));
    char *end = strstr(line, NO_BREAK_SPACE);
    for (const char *at = end; at && *at; at++, end++) {
        bool is_space = strncmp(at, NO_BREAK_SPACE, 2) == 0;
        at += is_space;
        *end = (char)(is_space ? ' ' : *at);
    }
    if (end)
        *end = '\0';
    return ferror(self->file) ? FAIL_ERRNO("cannot read it") : VRL_OK;
}

void line_reader_close(line_reader *self)
{
    if (self->decoder)
        iconv_close(self->decoder);
}
