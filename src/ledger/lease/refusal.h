/* Why a request cannot start, in words. */
#ifndef VRL_LEDGER_LEASE_REFUSAL_H
#define VRL_LEDGER_LEASE_REFUSAL_H

#include "ledger/lease/reading.h"
#include "ledger/lease/users.h"

#define EXPLANATION_BYTES 768

/* One line, safe to print. Naming users can be slow, where they are in a network directory. */
void explain(const ledger_reading *view, const lease_record *request, const decision *result,
             bool names_users, char out[EXPLANATION_BYTES]);

/* Sets the thread's error, with its figures, and returns the status for it. */
vrl_status explain_refusal(const ledger_reading *view, const lease_record *request,
                           const decision *result);
vrl_status explain_timeout(const ledger_reading *view, const lease_record *request,
                           const decision *result);

/* The answer and the reason for the request that a holder's program waits for. With none, the
 * answer is zero and `out` is empty. */
vrl_status explain_holder(ledger_reading *view, const lease_rank *holder, decision *out_answer,
                          char out[EXPLANATION_BYTES]);

#endif
