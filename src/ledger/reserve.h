/* Taking a lease, with the choices that only the command has. */
#ifndef VRL_LEDGER_RESERVE_H
#define VRL_LEDGER_RESERVE_H

#include "ledger/ledger.h"

typedef struct demand {
    vrl_request request;              /* its budget_bytes is not read */
    uint64_t budget_bytes[MAX_CARDS]; /* for each of the ledger's cards */
    unsigned need;                    /* how many of them to take */
    uint64_t claim_flags;             /* with CLAIM_RANGED, a ceiling does not make it elastic */
    uint64_t arrival_ns;              /* 0: now */
    vrl_lease_id id;                  /* 0: a new one */
    bool waits;
    uint64_t timeout_ns;
} demand;

vrl_status ledger_reserve(vrl_ledger *ledger, const demand *asked, vrl_lease_id *out_id);

/* The claim that would be asked for, with no term yet. NULL when memory runs out. */
claim *ledger_make_wish(const vrl_ledger *ledger, const demand *asked);

/* The inode of this process's PID namespace, or 0. */
uint64_t own_pid_namespace(void);

#endif
