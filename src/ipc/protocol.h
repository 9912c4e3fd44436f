/* Legacy CUDA IPC on mapped memory, which the driver's own calls refuse.
 *
 * Terms
 *   exporter  The process that owns an allocation, and gives out a handle for it.
 *   importer  A process that opens the handle.
 *   ticket    Our handle. It names the exporter's socket, and has a secret.
 *   loan      One opening of a ticket, as the exporter sees it. It keeps the allocation's segments
 *             alive, until the importer closes it or ends.
 *   insider   An importer in the exporter's own parkable job. It unmaps its loans for a park,
 *             and maps them again before its gate opens.
 *
 * An importer has one connection to each exporter, and each request gets one reply. No descriptor
 * of a segment stays open on either side, since an allocation may have thousands of segments. */
#ifndef VRL_IPC_PROTOCOL_H
#define VRL_IPC_PROTOCOL_H

#include "device/cuda/api.h"

#include <vramlet/base.h>

#include <stdbool.h>

/* Of the ticket and the messages together. */
#define IPC_VERSION 1
#define IPC_MAGIC "vramlet-ipc"
#define IPC_SEGMENTS_PER_REPLY 16

typedef struct ipc_ticket {
    char magic[sizeof IPC_MAGIC];
    uint32_t version;
    uint64_t exporter; /* it names the socket */
    uint64_t uid;
    cu_address address; /* in the exporter */
    uint64_t bytes;
    unsigned char secret[16];
} ipc_ticket;

_Static_assert(sizeof(ipc_ticket) == sizeof(cu_ipc_handle), "a ticket is a handle");

/* Of any version. False for a handle of the driver's. */
bool ipc_is_ticket(const cu_ipc_handle *handle);

typedef enum ipc_request_kind {
    IPC_FETCH = 1, /* send descriptors; the first such request begins the loan */
    IPC_SUSPEND,   /* the loan is unmapped, until the next fetch */
    IPC_CLOSE
} ipc_request_kind;

typedef struct ipc_request {
    uint64_t kind;
    uint64_t serial;
    uint64_t loan; /* the importer chooses it */
    uint64_t job;  /* the importer's parkable job, or 0 */
    uint64_t first_segment;
    ipc_ticket ticket;
} ipc_request;

typedef struct ipc_reply {
    uint64_t serial;
    /* VRL_E_BUSY: the exporter is parked, with `swapped_bytes` still off its cards. */
    uint32_t status;
    uint32_t is_insider;
    uint64_t swapped_bytes;
    cu_uuid card;
    uint64_t total_bytes;                           /* of all of the loan's segments */
    uint64_t offset;                                /* of the allocation in those */
    uint64_t segment_bytes[IPC_SEGMENTS_PER_REPLY]; /* one for each descriptor */
    char cause[256];
} ipc_reply;

typedef struct ipc_descriptors {
    int items[IPC_SEGMENTS_PER_REPLY];
    size_t count;
} ipc_descriptors;

void ipc_descriptors_close(ipc_descriptors *self);

/* These three give a private descriptor that never blocks, or -1 with errno set. Only the
 * exporter's user and root are accepted. */
int ipc_listen(uint64_t exporter);
int ipc_accept(int listening_fd);
int ipc_connect(const ipc_ticket *ticket);

/* Both give false with errno set. EPIPE: the other end has gone. `fds` may be NULL. */
bool ipc_send(int fd, const void *message, size_t bytes, const ipc_descriptors *fds);
bool ipc_receive(int fd, void *message, size_t bytes, ipc_descriptors *fds);

#endif
