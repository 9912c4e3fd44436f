/* A waiter with a choice of cards is in the queue of each. A report keeps it only under as many as
 * it needs, so that it is counted as the lease that it will be. */
#ifndef VRL_CLI_REPORT_WAITERS_H
#define VRL_CLI_REPORT_WAITERS_H

#include "base/array.h"
#include "ledger/internal.h"

#include <jansson.h>

typedef struct waiter_place {
    json_t *list; /* both are borrowed from the report */
    const json_t *entry;
    vrl_lease_id id;
    unsigned cards_needed;
    /* How far it is from starting there. They are compared in this order. */
    unsigned prospect;
    uint64_t missing_bytes;
    size_t order;
} waiter_place;

typedef ARRAY(waiter_place) waiter_places;

/* Remembers an entry of `list`, if it is such a waiter. */
vrl_status waiter_places_add(waiter_places *self, const listing_detail *detail,
                             const json_t *device, json_t *list, const json_t *entry);

/* Takes each waiter out of all lists but those of the cards where it is nearest to starting. */
void waiter_places_keep_nearest(waiter_places *self);

#endif
