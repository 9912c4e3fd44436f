/* Carrying out the supervisor's orders. Only the control
 * thread calls these. */
#ifndef VRL_PARK_ORDERS_H
#define VRL_PARK_ORDERS_H

#include "control/protocol.h"

/* Puts the result in `report`, which lasts from one call to the next. An order that waits
 * ends when `stop_fd` is readable. */
void orders_carry_out(const control_message *order, control_message *report, int stop_fd);

/* Updates the fields of the report that do not depend on an order. */
void orders_describe(control_message *report);
/* Only its worked_ns. */
void orders_note_work(control_message *report);

/* Between orders: gives host copies back where that is due. True if it gave some. */
bool orders_reclaim(const control_message *report);

/* From exit(): waits for the present order, and lets no park begin or go on. */
void orders_end(void);

void orders_reset_in_child(void);

#endif
