/* All that `top` shows. */
#ifndef VRL_CLI_TOP_VIEW_H
#define VRL_CLI_TOP_VIEW_H

#include "top/table.h"

#include "base/error.h"

typedef struct view {
    uint64_t interval_ns;
    json_t *report;
    report_history history;
    rows rows;
    table table;
    char failure[ERROR_MESSAGE_BYTES]; /* why the report is not fresh, or empty */
    char message[ERROR_MESSAGE_BYTES]; /* an answer to the latest key, or empty */
    uint64_t message_ns;
    vrl_lease_id cancel_id; /* if not 0, the message asks whether to cancel this */
} view;

void view_draw(view *self);

#endif
