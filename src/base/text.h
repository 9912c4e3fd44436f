/* Bounded strings, and users' text made safe to show. Every result ends with a NUL. */
#ifndef VRL_BASE_TEXT_H
#define VRL_BASE_TEXT_H

#include <stddef.h>

/* Enough for either conversion below to keep all of a text of `bytes`. */
#define TEXT_ESCAPED_BYTES(bytes) (4 * (bytes) + 1)

void text_copy(char *out, size_t out_bytes, const char *text);
__attribute__((format(printf, 3, 4))) void text_append(char *out, size_t out_bytes,
                                                       const char *format, ...);

/* Spells out control characters, direction overrides and invalid UTF-8, as in "\x1b". */
const char *text_for_terminal(const char *text, char *out, size_t out_bytes);

/* Replaces invalid UTF-8 with U+FFFD. */
const char *text_as_utf8(const char *text, char *out, size_t out_bytes);

/* Blanks include the no-break space, which text pasted from a page often has. */
const char *text_skip_blanks(const char *text);
char *text_trim(char *text);

#endif
