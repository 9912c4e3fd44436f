/* Looking after a lease that has been granted. Callers hold the ledger's lock, or are its only
 * user. */
#ifndef VRL_LEDGER_LEASE_H
#define VRL_LEDGER_LEASE_H

#include "ledger/ledger.h"

vrl_status lease_check_budget(uint64_t budget_bytes);

/* NULL if this handle has no such lease. Valid until a lease is taken or released. */
holding *lease_find(vrl_ledger *ledger, vrl_lease_id id);

/* The same for a caller without the lock. On success the ledger is locked. */
vrl_status lease_lock(vrl_ledger *ledger, vrl_lease_id id, holding **out);

/* Brings the folder up to date with the claim. `has_shrunk` wakes the waiters. */
vrl_status lease_publish(vrl_ledger *ledger, holding *lease, bool has_shrunk);

vrl_status lease_report(vrl_ledger *ledger, holding *lease, uint64_t use_bytes);
vrl_status lease_ask_for_more(vrl_ledger *ledger, holding *lease, uint64_t budget_bytes);
/* Lowers the use, and an elastic lease's budget with it. If that cannot be written now, the next
 * write carries it. */
void lease_give_back(vrl_ledger *ledger, holding *lease, uint64_t use_bytes);
vrl_status lease_renew(vrl_ledger *ledger, holding *lease);

/* Only in memory: makes a parked lease's budgets what it must win to wake. */
void lease_prepare_to_wake(holding *lease);

/* Gives up the keeper's seat. The lease ends, unless processes of its job still have seats: then
 * it lasts as long as they do, and the result is true. */
bool lease_leave(vrl_ledger *ledger, holding *lease);

#endif
