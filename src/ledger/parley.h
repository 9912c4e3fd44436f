/* How a parkable job's keeper talks with the job's processes and with `vramlet park`: by packets on
 * a socket in the ledger's folder, which only the job's owner and root can use. */
#ifndef VRL_LEDGER_PARLEY_H
#define VRL_LEDGER_PARLEY_H

#include "ledger/claim.h"

#include <sys/types.h>

#define PARLEY_TEXT_BYTES 768
/* How long a process may take to bring its work to rest. */
#define PARLEY_REST_NS (5 * SECOND)

typedef enum parley_kind {
    PARLEY_NONE,
    /* To a process. Each holds from any state, and is answered by reports with its serial number.
     */
    PARLEY_OPEN, /* bring the memory back, and let calls through */
    PARLEY_SHUT, /* hold calls back, and wait for the card */
    PARLEY_PARK, /* that, and move the memory to the host */
    PARLEY_REPORT,
    /* With the command. */
    PARLEY_ASK_PARK,
    PARLEY_ASK_WAKE,
    PARLEY_NEWS,
    PARLEY_ANSWER
} parley_kind;

/* Why some memory cannot move. */
enum {
    STAYS_SHARED = 1U << 0,
    STAYS_FOR_RDMA = 1U << 1,
    STAYS_MANAGED = 1U << 2,
    STAYS_WITH_DRIVER = 1U << 3
};

typedef struct parley_card {
    uint64_t movable_bytes;
    uint64_t parked_bytes;
    /* These two are as of the latest PARLEY_SHUT. */
    uint64_t staying_bytes; /* beside its contexts */
    uint64_t is_charged;
} parley_card;

/* It has no padding, so that two can be compared as bytes. */
typedef struct parley {
    uint32_t version;
    uint32_t kind;
    uint64_t serial;
    /* Its latest work. In PARLEY_SHUT, unless it is 0: refuse if there has been work after this. */
    uint64_t worked_ns;
    uint32_t hindrance; /* why the order failed, with the cause in `text` */
    uint32_t stays;
    uint64_t is_blocked;          /* a call waits at the gate */
    parley_card cards[MAX_CARDS]; /* in the lease's order */
    char text[PARLEY_TEXT_BYTES];
} parley;

/* These three give a private descriptor that never blocks, or -1 with errno set. */
int parley_listen(int folder_fd, vrl_lease_id id);
int parley_accept(int listening_fd);
int parley_connect(int folder_fd, vrl_lease_id id, uid_t owner);

bool parley_is_listed(int folder_fd, vrl_lease_id id);
void parley_unlist(const char *folder, vrl_lease_id id);

/* False if the other end has gone, or has not read for a long time. */
bool parley_send(int fd, parley message);

typedef enum parley_heard {
    HEARD_NOTHING,
    HEARD_MESSAGE,
    HEARD_END /* also for a message of another version */
} parley_heard;

parley_heard parley_receive(int fd, parley *out);

#endif
