/* Bringing a process's work on the cards to rest. Only the control thread calls these. */
#ifndef VRL_PARK_QUIESCE_H
#define VRL_PARK_QUIESCE_H

#include "control/protocol.h"

/* Shuts the gate, and waits for the calls inside and for the cards. If it fails, the gate is as it
 * was. */
vrl_status quiesce_process(uint64_t timeout_ns);

/* The same for a parked process. It cannot fail, since only releases pass its gate. */
void quiesce_parked(void);

/* Carries out CONTROL_REST. With VRL_OK the gate is GATE_SHUT, or GATE_PARKED as it was, and no
 * work is in flight. With VRL_E_TIMEOUT it is GATE_STEPPING, or open for the sake of a capture. */
vrl_status quiesce_round(const control_message *order);

#endif
