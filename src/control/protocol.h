/* How a parkable job's supervisor talks with the job's processes and with `vramlet park`: by
 * packets on a socket in the ledger's folder, which only the job's owner and root can use. */
#ifndef VRL_CONTROL_PROTOCOL_H
#define VRL_CONTROL_PROTOCOL_H

#include "ledger/internal.h"
#include "vmm/stays.h"

#include <sys/types.h>

#define CONTROL_TEXT_BYTES 616
/* How long a process may take to bring its work to rest. */
#define CONTROL_REST_NS (5 * SECOND)
/* A process waits for its caches for up to this many rounds, as long as each frees memory. */
#define CONTROL_DROP_ROUNDS 5

typedef enum control_kind {
    CONTROL_NONE,
    /* Orders to a process, valid in any state. Reports answer with the order's serial number. */
    CONTROL_OPEN, /* bring the memory back, and let calls through */
    CONTROL_SHUT, /* hold calls back, and wait for the card */
    CONTROL_PARK, /* that, and move all of the memory to the host */
    CONTROL_REPORT,
    /* Between the supervisor and `vramlet park` or `wake`. */
    CONTROL_ASK_PARK,
    CONTROL_ASK_WAKE,
    CONTROL_NEWS,
    CONTROL_ANSWER,
    /* More orders. The first three are for a process that is shut or parked. */
    CONTROL_PREPARE, /* choose each card's `movable_bytes`, and claim the host's room for them */
    CONTROL_MOVE,    /* move those, and be parked */
    CONTROL_FILL,    /* while the job's wake is chosen, bring back what there is room for */
    CONTROL_REST,    /* one round of CONTROL_SHUT's wait; if it fails, calls are still held back */
    CONTROL_DROP     /* have the program give its caches back, and wait in rounds of `round_ns` */
} control_kind;

typedef struct control_card {
    uint64_t movable_bytes;
    uint64_t swapped_bytes;
    uint64_t staying_bytes; /* beside its contexts */
    uint64_t is_charged;    /* as of the latest CONTROL_SHUT */
} control_card;

typedef struct control_copies {
    uint32_t ram_mib;
    uint32_t disk_mib;
} control_copies;

/* It has no padding, so that two can be compared as bytes. Its size and offsets are those of the
 * version, since a job's supervisor outlasts an upgrade of the command and the preload. */
typedef struct control_message {
    uint32_t version;
    uint32_t kind;
    uint64_t serial;
    /* When it last worked. In CONTROL_SHUT, unless 0: refuse if there has been work since. */
    uint64_t worked_ns;
    uint32_t hindrance; /* why the order failed, with the cause in `text` */
    uint32_t stays;
    uint64_t is_blocked;           /* a call waits, at the shut gate or for room */
    control_card cards[MAX_CARDS]; /* in the lease's order */
    char text[CONTROL_TEXT_BYTES];
    uint32_t waits_for_room;
    uint32_t has_cache; /* it may have one */
    /* In CONTROL_REST: how long to wait. Unless the second is 0, each thread may first make one
     * call: at once if its stream is idle, and else once it has been held for that long. */
    uint64_t round_ns;
    uint64_t step_after_ns;
    control_copies copies[MAX_CARDS];
} control_message;

/* These four give a private descriptor that never blocks, or -1 with errno set. */
int control_open_socket(void);
int control_listen(int folder_fd, vrl_lease_id id);
int control_accept(int listening_fd);
int control_connect(int folder_fd, vrl_lease_id id, uid_t owner);

/* Whether the other end is that user's, or root's. */
bool control_is_peer(int fd, uid_t owner);
/* 0 if the other end is outside this PID namespace. */
pid_t control_peer_pid(int fd);

bool control_is_listed(int folder_fd, vrl_lease_id id);
void control_unlist(const char *folder, vrl_lease_id id);

/* False if the other end has gone, or has not read for a long time. */
bool control_send(int fd, control_message message);

typedef enum control_received {
    RECEIVED_NOTHING,
    RECEIVED_MESSAGE,
    RECEIVED_END /* also for a message of another version */
} control_received;

control_received control_receive(int fd, control_message *out);

#endif
