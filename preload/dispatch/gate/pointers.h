/* Questions about an address. The driver would answer for our segment, and these answer for the
 * allocation, as the driver does for its own. */
#ifndef VRL_GATE_POINTERS_H
#define VRL_GATE_POINTERS_H

#include "entries.h"

/* NULL for any other call. */
call_handler pointers_handler(const char *name);

#endif
