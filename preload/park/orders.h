/* Carrying out the keeper's orders, and keeping the accounts right meanwhile. Only the control
 * thread calls these. */
#ifndef VRL_PARK_ORDERS_H
#define VRL_PARK_ORDERS_H

#include "ledger/parley.h"

/* Puts the result in `report`, which lasts from one call to the next. */
void orders_carry_out(const parley *order, parley *report);

/* Brings the rest of it up to date. */
void orders_describe(parley *report);

/* From exit(): waits for a move to end, and lets no other park begin. */
void orders_end(void);

void orders_reset_in_child(void);

#endif
