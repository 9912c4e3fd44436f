/* The exporter's thread, which listens for importers. It never waits for one of them. */
#ifndef VRL_IPC_SERVER_H
#define VRL_IPC_SERVER_H

#include "ipc/protocol.h"

typedef struct ipc_handlers {
    /* `reply` is zeroed. The server closes the descriptors. */
    void (*answer)(uint64_t connection, const ipc_request *request, ipc_reply *reply,
                   ipc_descriptors *fds);
    void (*end_connection)(uint64_t connection);
    /* Once, if no importer has come for a long time. It may be NULL. */
    void (*warn)(void);
} ipc_handlers;

/* It runs until the process ends. VRL_E_SYSTEM, VRL_E_HOST_OOM. */
vrl_status ipc_server_start(uint64_t name, ipc_handlers handlers);

#endif
