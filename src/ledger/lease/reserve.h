/* Taking a lease, with the choices that only the command has. */
#ifndef VRL_LEDGER_LEASE_RESERVE_H
#define VRL_LEDGER_LEASE_RESERVE_H

#include "ledger/lease/charge.h"

typedef struct lease_options {
    vrl_request request;           /* its budget and its callback are not read */
    uint64_t min_bytes[MAX_CARDS]; /* for each of the ledger's cards */
    bool has_no_limit;             /* else its max is the request's ceiling, or its min */
    gives_way gives_way;           /* in turns, it needs no sizes and never waits */
    turn_clock clock;              /* likewise */
    uint64_t estimate_bytes;
    unsigned need; /* how many of the cards to take */
    uint64_t lease_flags;
    uint64_t arrival_ns; /* 0: now */
    vrl_lease_id id;     /* 0: a new one */
    bool waits;
    uint64_t timeout_ns;
    wait_hooks hooks;
} lease_options;

/* A batch job does not wait here. While it may not start it gets VRL_E_BUSY, with the reason. */
vrl_status ledger_reserve(vrl_ledger *ledger, const lease_options *asked, vrl_lease_id *out_id);

/* Takes nothing, and fails as ledger_reserve() would however long it waited. */
vrl_status ledger_check_request(vrl_ledger *ledger, const lease_options *asked);

vrl_status ledger_check_priority(const settings *given, int32_t priority);

/* The request that would be made, with no term yet. NULL when memory runs out. */
lease_record *ledger_make_request(const vrl_ledger *ledger, const lease_options *asked);

/* The inode of this process's PID namespace, or 0. */
uint64_t own_pid_namespace(void);

#endif
