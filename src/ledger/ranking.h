/* Puts claims in rank order, in time that grows no faster than their number. */
#ifndef VRL_LEDGER_RANKING_H
#define VRL_LEDGER_RANKING_H

#include "ledger/claim.h"

/* The order is rank_compare()'s. After a failure they are as they were. */
vrl_status ranking_sort(claim **claims, size_t count);

#endif
