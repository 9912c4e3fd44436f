/* Lines of a text file, with any line end, in UTF-8 or UTF-16. */
#ifndef VRL_BASE_LINES_H
#define VRL_BASE_LINES_H

#include <vramlet/base.h>

#include <stdio.h>

/* Set the first three, and zero the rest. */
typedef struct line_reader {
    FILE *file;
    char *line; /* with room for `most_bytes` and a NUL */
    size_t most_bytes;
    enum {
        LINES_UTF8,
        LINES_UTF16_LITTLE,
        LINES_UTF16_BIG
    } encoding;
    int code;          /* the latest character of UTF-16 */
    int pending_bytes; /* of its UTF-8 */
    bool follows_return;
    bool is_at_end; /* the latest line was the last */
    uint32_t number;
} line_reader;

/* A BOM and no-break spaces become blanks. VRL_E_INVALID: too long, or not text. VRL_E_SYSTEM. */
vrl_status line_read(line_reader *self);

#endif
