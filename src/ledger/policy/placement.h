/* Which cards a new job with no size gets. It keeps them, so this looks at the long run. */
#ifndef VRL_LEDGER_POLICY_PLACEMENT_H
#define VRL_LEDGER_POLICY_PLACEMENT_H

#include "ledger/policy/snapshot.h"

/* A bit for each of the `need` cards of the job that are least in demand, among `cards`. */
uint32_t policy_place(const policy_snapshot *in, const lease_record *job, uint32_t cards);

#endif
