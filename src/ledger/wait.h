/* Standing in the queue. */
#ifndef VRL_LEDGER_WAIT_H
#define VRL_LEDGER_WAIT_H

#include "ledger/survey.h"

typedef struct wait_terms {
    uint64_t timeout_ns;
    vrl_wait_callback on_wait;
    void *context;
} wait_terms;

/* Takes over `wish`, and leaves the queue whatever the result. On success *lease is granted, and
 * `view` has the folder open. */
vrl_status wait_for_lease(survey *view, claim *wish, const wait_terms *terms, holding *lease);

#endif
