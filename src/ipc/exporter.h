/* Giving out tickets, and lending their segments. protocol.h defines the terms.
 *
 * All calls are thread-safe. The first ticket starts a thread, which serves importers for as long
 * as the process lives. A forked child starts afresh. The lock may be taken with an allocator's
 * held, and comes before that of the process's table. */
#ifndef VRL_IPC_EXPORTER_H
#define VRL_IPC_EXPORTER_H

#include "ipc/protocol.h"
#include "vmm/table.h"

/* Where the segments come from. It is the same for all of a process's tickets. */
typedef struct ipc_source {
    const cuda_api *cuda;
    uint64_t job; /* the process's parkable job, or 0 */
    /* As the driver's calls. */
    cu_result (*retain)(cu_segment *handle, void *address);
    cu_result (*export)(void *shared, cu_segment handle, int kind, uint64_t flags);
    cu_result (*release)(cu_segment handle);

    /* The rest may be NULL, and all but the first are called with no lock. */
    /* Adds or takes away one reason for the segment to stay on its card. */
    void (*pin)(cu_segment handle, int change);
    void (*after_release)(void);
    /* Asks for the process to be woken, and gives the bytes that are still off its cards. */
    uint64_t (*ask_to_wake)(void);
    /* ipc_warning() has had a text for a long time. */
    void (*warn)(void);
} ipc_source;

typedef ARRAY(uint64_t) ipc_sizes;

/* The mappings behind an allocation. */
typedef struct ipc_layout {
    cu_address address;
    uint64_t bytes;
    cu_device card; /* only the process's table knows it */
    cu_address first_mapping;
    ipc_sizes mapping_bytes;
} ipc_layout;

/* The caller holds the table's lock. On failure there is nothing to free. */
vrl_status ipc_read_layout(const segment_table *table, cu_address address, uint64_t bytes,
                           ipc_layout *out);

/* Takes over the layout, also on failure. An allocation has the same ticket until it is revoked. */
vrl_status ipc_issue(const ipc_source *source, ipc_layout layout, cu_ipc_handle *out);

/* Before the allocation at `address` is freed. Loans go on, but no new one begins. */
void ipc_revoke(cu_address address);

/* It takes no lock. */
bool ipc_has_loans(void);

/* A text for the user if there have been tickets and no importer has come, else NULL. The driver
 * refuses a ticket without telling the exporter, so that is the only sign. It takes no lock. */
const char *ipc_warning(void);

/* Before a swap. It waits until insiders have unmapped their loans. From then on, also after a
 * failure, no loan begins, is mapped again or releases a segment. VRL_E_TIMEOUT. */
vrl_status ipc_pause_lending(uint64_t timeout_ns);
/* Once all segments are resident. */
void ipc_resume_lending(void);

#endif
