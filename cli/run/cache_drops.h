/* When a job that may be parked is asked to drop its caches. */
#ifndef VRL_CLI_RUN_CACHE_DROPS_H
#define VRL_CLI_RUN_CACHE_DROPS_H

#include "run/clients.h"

/* Zero it. */
typedef struct cache_drops {
    uint64_t dropped_ns;
    uint64_t busy_bytes; /* its use when it was last asked while busy */
    /* A sized range's use before a drop. It stays charged for that, or filling its caches again
     * could fail where it would not have. */
    uint64_t kept_bytes[MAX_CARDS];
    uint64_t kept_until_ns;
} cache_drops;

/* Sets LEASE_HAS_CACHE and a range's charge. Call it with the ledger locked, and the rest of the
 * record up to date. */
void cache_drops_update(cache_drops *self, lease_record *own, const control_message *sum,
                        bool is_waking);

/* For a job whose gates are open. False if that is not worth doing. It locks the ledger. */
bool cache_drops_order(cache_drops *self, client_list *clients, vrl_ledger *ledger,
                       lease_file *lease);

#endif
