/* The middle of the screen: a line for each row, with its notes where there is room. */
#ifndef VRL_CLI_TOP_TABLE_H
#define VRL_CLI_TOP_TABLE_H

#include "top/report_history.h"
#include "top/rows.h"

typedef struct table {
    const rows *rows;
    const report_history *history;
    int device_width;     /* 0 hides that column */
    bool shows_all_notes; /* as it was last drawn */
    size_t first;         /* the row at its top, which follows the selection */
} table;

/* From line `y`, in at most `height` lines. Returns the line after its last. */
int table_draw(table *self, int y, int height);

/* One line with all that the table leaves out about the selected row. */
void table_draw_details(const table *self, int y);

#endif
