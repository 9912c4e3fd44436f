/* An elastic holder's side of its lease. Callers hold the ledger's lock. */
#ifndef VRL_LEDGER_ELASTIC_H
#define VRL_LEDGER_ELASTIC_H

#include "ledger/ledger.h"

/* Brings the gauge's target up to date, if it may have changed. */
vrl_status elastic_refresh(vrl_ledger *ledger, holding *lease);

#endif
