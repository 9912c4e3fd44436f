/* Writing on one line of the terminal. Nothing wraps, and no text can steer the terminal. */
#ifndef VRL_CLI_TOP_PEN_H
#define VRL_CLI_TOP_PEN_H

#include <vramlet/base.h>

#include <curses.h>

typedef struct pen {
    int y;
    int x;
    int end;     /* the first column that it may not touch */
    attr_t base; /* added to the style of all that it writes */
} pen;

/* Each has a stand-in, for a locale that is not UTF-8. */
typedef enum glyph {
    GLYPH_HELD,
    GLYPH_PROMISED,
    GLYPH_AVAILABLE,
    GLYPH_KEPT_FREE,
    GLYPH_RULE,
    GLYPH_CUT
} glyph;

typedef enum ink {
    INK_PLAIN,
    INK_FAINT,
    INK_WARNING,
    INK_WAITING,
    INK_CHART,
    INK_FIRST_HOLDER /* and on, round and round */
} ink;

/* After the screen has been made. It heeds NO_COLOR. */
void inks_prepare(void);
attr_t style_of(unsigned which);

/* For a whole line. */
pen pen_at(int y);

/* The arguments may hold other users' text. What does not fit is cut, with a mark. */
__attribute__((format(printf, 3, 4))) void pen_write(pen *self, attr_t style, const char *format,
                                                     ...);

/* Takes `width` columns, and one after them. A negative width aligns to the left. */
void pen_cell(pen *self, attr_t style, int width, const char *text);

/* At the end of the line, which then ends before it. */
void pen_write_last(pen *self, attr_t style, const char *text);

void pen_repeat(pen *self, attr_t style, glyph what, int count);
/* A cell that is filled from below, from 1 to 8 eighths. */
void pen_level(pen *self, attr_t style, unsigned eighths);
void pen_blank_to_end(pen *self);

/* Three digits and a unit, such as "10.5G". */
#define SHORT_SIZE(bytes) short_size((bytes), (char[VRL_SIZE_TEXT_BYTES]){0})
const char *short_size(uint64_t bytes, char out[VRL_SIZE_TEXT_BYTES]);

#endif
