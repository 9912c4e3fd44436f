/* An importer's connection to one exporter. The importer's lock guards them all. */
#ifndef VRL_IPC_CONNECTION_H
#define VRL_IPC_CONNECTION_H

#include "ipc/protocol.h"

typedef struct ipc_connection ipc_connection;

/* Finds or makes the one to the ticket's exporter. Release it once for each success. */
vrl_status ipc_connection_hold(const ipc_ticket *ticket, ipc_connection **out);
void ipc_connection_release(ipc_connection *self);

/* The reply's own status, or VRL_E_NOT_FOUND if the exporter has gone, VRL_E_TIMEOUT or
 * VRL_E_SYSTEM. Only a success leaves descriptors in *fds. */
vrl_status ipc_connection_ask(ipc_connection *self, ipc_request request, uint64_t timeout_ns,
                              ipc_reply *reply, ipc_descriptors *fds);

bool ipc_connection_has_ended(const ipc_connection *self);
bool ipc_connections_have_ended_one(void);

void ipc_connections_reset_in_child(void);

#endif
