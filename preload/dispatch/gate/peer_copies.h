/* Copies between two cards that have no peer access. The driver stages those through the host if it
 * can tell each end's context. Mapped memory has none, so we name it, by cuMemcpyPeer and its kin.
 */
#ifndef VRL_GATE_PEER_COPIES_H
#define VRL_GATE_PEER_COPIES_H

#include "entries.h"

/* NULL for any other call. */
call_handler peer_copies_handler(const char *name);

#endif
