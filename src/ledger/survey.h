/* The state of a ledger's cards: the folder's claims, and what the driver shows beside them. */
#ifndef VRL_LEDGER_SURVEY_H
#define VRL_LEDGER_SURVEY_H

#include "ledger/ledger.h"
#include "ledger/policy.h"

typedef struct survey {
    vrl_ledger *ledger;
    int folder_fd;
    scan scan;
    scan before_driver; /* after a refresh: the scan that the driver's figures go with */
    /* Both have an entry for each card whose driver answered. */
    outside_use outside[MAX_CARDS];
    uint64_t driver_used_bytes[MAX_CARDS];
    unsigned outside_count;
} survey;

/* Holds nothing yet. Call survey_free() at the end, also after a failure. */
survey survey_make(vrl_ledger *ledger);
void survey_free(survey *self);

/* Replaces what it held. It asks the driver, so the folder must not be locked. */
vrl_status survey_take(survey *self, scan_depth depth);

/* Reads the folder again without asking the driver. */
vrl_status survey_refresh(survey *self, scan_depth depth);

/* Valid until the survey changes. */
books survey_books(survey *self);

uint64_t survey_outside_bytes(const survey *self, uint32_t key);
keep_free survey_keep_free(const survey *self, uint32_t key);
bool survey_has_id(const survey *self, vrl_lease_id id);
vrl_usage survey_usage(const survey *self, unsigned card);

#endif
