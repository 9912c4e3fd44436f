/* Opening tickets, and mapping their segments. protocol.h defines the terms.
 *
 * Imported memory is in no table and is not charged: it is its exporter's. All calls are
 * thread-safe, and a forked child starts afresh. The lock is held while an exporter answers. */
#ifndef VRL_IPC_IMPORTER_H
#define VRL_IPC_IMPORTER_H

#include "base/clock.h"
#include "ipc/protocol.h"

/* How long an open waits for an exporter that is stopped, or is parked in another job. */
#define IPC_PATIENCE_NS (30 * SECOND)

typedef struct ipc_opener {
    const cuda_api *cuda; /* the same in each call */
    uint64_t job;         /* this process's parkable job, or 0 */
    uint64_t patience_ns;
    /* Sleeps between two attempts, with no lock. NULL: clock_sleep(). */
    void (*sleep)(uint64_t ns);
} ipc_opener;

/* For the current context. A ticket that is open there gives the same address, and needs one more
 * close. An insider waits for a parked exporter without end, since they wake together.
 * VRL_E_NOT_FOUND: freed, damaged, or its exporter is gone. VRL_E_UNSUPPORTED: another version.
 * VRL_E_TIMEOUT, VRL_E_DRIVER, VRL_E_SYSTEM, VRL_E_HOST_OOM, VRL_E_DEVICE_OOM. */
vrl_status ipc_open(const ipc_opener *opener, const cu_ipc_handle *handle, cu_address *out);

typedef struct ipc_import_info {
    cu_address start;
    uint64_t bytes;
    cu_device device; /* where the memory is */
    cu_context context;
    uint64_t number; /* from 1, and never the same twice */
} ipc_import_info;

/* False if no open ticket contains the address. */
bool ipc_find_import(cu_address address, ipc_import_info *out);

/* The last close waits for the context's work. VRL_E_INVALID: no open gave that address. */
vrl_status ipc_close(cu_address address);

/* Closes what a destroyed context had open. */
void ipc_drop_context(cu_context context);

/* The bytes that are open on a card, and whose exporter has ended. It never waits, and so may give
 * an earlier figure. */
uint64_t ipc_orphaned_bytes(cu_device ordinal);

/* For a park, when the process is at rest: unmaps the loans of which it is an insider, and keeps
 * their addresses. The second maps them again, and waits while their exporters are being restored.
 * Either may follow a failure of the other or of itself. A loan whose exporter has ended meanwhile
 * stays unmapped, and *out_lost_bytes counts it, once. */
vrl_status ipc_unmap_imports(void);
vrl_status ipc_remap_imports(uint64_t *out_lost_bytes);

#endif
