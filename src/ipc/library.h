/* Sharing for the library's own allocators. Under the preload that serves the tickets, since only
 * it can tell when their segments are swapped. */
#ifndef VRL_IPC_LIBRARY_H
#define VRL_IPC_LIBRARY_H

#include "ipc/exporter.h"

/* The preload exports a function of this name. It gives NULL outside a job. The library may be of
 * another release, so a change to the table needs a new name. */
#define IPC_PRELOAD_SYMBOL "vramlet_ipc_calls"

typedef struct ipc_preload_calls {
    /* Gives the cause of a failure in `cause`, since each copy of the library has its own. */
    vrl_status (*share)(cu_address address, uint64_t bytes, cu_ipc_handle *out, const char **cause);
    void (*revoke)(cu_address address);
} ipc_preload_calls;

/* It may take the loader's lock, so it comes before the allocator's. */
vrl_status ipc_library_start(void);

/* The caller holds the table's lock. */
vrl_status ipc_library_share(const segment_table *table, cu_device ordinal, cu_address address,
                             uint64_t bytes, cu_ipc_handle *out);
void ipc_library_revoke(cu_address address);

#endif
