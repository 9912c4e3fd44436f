/* The report as one sorted list: holders, waiters, programs with no lease, and the first few
 * submitted jobs. */
#ifndef VRL_CLI_TOP_ROWS_H
#define VRL_CLI_TOP_ROWS_H

#include "top/cards.h"

#include "base/array.h"

#include <jansson.h>
#include <stdint.h>

typedef enum row_kind {
    ROW_HOLDER,
    ROW_WAITER,
    ROW_OUTSIDER,
    ROW_SUBMITTED
} row_kind;

typedef enum sort_key {
    SORT_RANK,
    SORT_BUDGET,
    SORT_HELD,
    SORT_UNUSED,
    SORT_TIME,
    SORT_USER,
    SORT_TASK,
    SORT_KEY_COUNT
} sort_key;

typedef struct row {
    const json_t *entry; /* borrowed from the report, as `root` is */
    const json_t *root;  /* the entry itself, or the job that it is nested in */
    row_kind kind;       /* the root's */
    size_t device;
    char device_label[CARD_LABEL_BYTES];
    bool is_repeat; /* an earlier device has the same job */
    size_t rank;
    unsigned depth;
    uint64_t id; /* an outsider's is its PID */
} row;

/* Zero it to start; free() `all.items` at the end. */
typedef struct rows {
    ARRAY(row) all;
    size_t submitted_count; /* those with no row included */
    sort_key key;
    bool is_reversed;
    size_t selected; /* 0 also when there is none */
} rows;

/* The selection stays with its entry while that lasts. False when memory ran out. */
bool rows_fill(rows *self, const json_t *report);

/* NULL if there are no rows. */
const row *rows_selected(const rows *self);
void rows_move_selection(rows *self, long steps);
/* Jobs, however many cards each has. With a `flag`, only those that have it set. */
size_t rows_count_of(const rows *self, row_kind kind, const char *flag);

const char *sort_key_name(sort_key key);

#endif
