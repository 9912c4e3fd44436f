/* Printing text in lines of a limited width. The text must be valid UTF-8 with no control
 * characters, and LC_CTYPE should be UTF-8, or else all but ASCII counts as wide. */
#ifndef VRL_CLI_WRAP_H
#define VRL_CLI_WRAP_H

#include <stddef.h>
#include <stdio.h>

typedef struct wrap {
    FILE *out;
    size_t width;
    size_t indent; /* of the lines that continue one */
    size_t column; /* after what has been printed on this line */
    size_t gap;    /* blanks that come before the next text, if that stays on this line */
} wrap;

size_t text_columns(const char *text);

/* How many bytes of it fit in so many columns. */
size_t text_bytes_in_columns(const char *text, size_t columns);

/* Ends the present line, if it has any text. The next text is at `start`. */
void wrap_begin(wrap *self, size_t start, size_t indent);

/* The next text is at that column, if the line has not come so far. */
void wrap_skip_to(wrap *self, size_t column);

/* Both leave a gap of one blank. A phrase is kept on one line if any has room for it. Words fill
 * each line, and only one that is longer than a line is broken. */
void wrap_phrase(wrap *self, const char *text);
void wrap_words(wrap *self, const char *text);

#endif
