/* Admission. A claimant publishes its bid first, then adds up the live records, and withdraws if
 * they are over. Of two racing bids at least one sees the other, so that order alone prevents an
 * overcommit. The folder's lock only spares them from both withdrawing. */
#ifndef VRL_LEDGER_ADMIT_H
#define VRL_LEDGER_ADMIT_H

#include "ledger/survey.h"

/* Both take a fresh survey into `view`, and leave the policy's answer in *out: a refusal is VRL_OK
 * with no card chosen. */

/* Grants `wish` a lease in *lease if it may start now. If it has no id yet, it gets one. One that
 * `will_wait` does not linger to see how other bids end. */
vrl_status admit_new(survey *view, claim *wish, bool will_wait, holding *lease, verdict *out);

/* Gives a lease a larger budget, or an expired or parked one its promise back. `budget_bytes` is
 * for every card; 0 keeps each one's own. A holder that waited could deadlock, so the queue has no
 * say, except that nobody borrows what a waiter needs. */
vrl_status admit_more(survey *view, holding *lease, uint64_t budget_bytes, verdict *out);

/* Only in memory. */
void claim_start_term(claim *own);

/* An id, from bits that are random or a hash. */
vrl_lease_id lease_id_from(uint64_t bits);

#endif
