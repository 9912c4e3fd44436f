/* The thread of `vramlet run` that parks and wakes its job. Whoever else uses the lease meanwhile
 * must hold the ledger's lock. */
#ifndef VRL_CLI_RUN_WARDEN_H
#define VRL_CLI_RUN_WARDEN_H

#include "ledger/ledger.h"

typedef struct warden warden;

/* Before the job starts. `idle_ns` is 0 if idleness never parks it. Close it also after a failure.
 */
vrl_status warden_open(vrl_ledger *ledger, holding *lease, const device_list *devices,
                       uint64_t idle_ns, warden **out);

/* Every signal must be blocked. */
vrl_status warden_start(warden *self);

/* It ignores NULL. Processes that are left parked then wake themselves when they need to. */
void warden_close(warden *self);

#endif
