/* The ledger as people and programs read it. */
#ifndef VRL_LEDGER_LISTING_H
#define VRL_LEDGER_LISTING_H

#include "ledger/survey.h"

/* A survey for display: it does not show a lease that ended together with its successor. */
vrl_status listing_survey(survey *view);

/* The holders or the waiters of the card with this key. */
vrl_status listing_make(survey *view, uint32_t key, bool of_waiters, vrl_listing **out);

#endif
