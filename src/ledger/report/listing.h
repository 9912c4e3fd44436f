/* The ledger as people and programs read it. */
#ifndef VRL_LEDGER_REPORT_LISTING_H
#define VRL_LEDGER_REPORT_LISTING_H

#include "ledger/lease/reading.h"

/* The holders or the waiters of the card with this key. */
vrl_status listing_make(ledger_reading *view, uint32_t key, bool of_waiters, vrl_listing **out);

/* What a vrl_reservation leaves out about a lease or a waiter with several cards. */
typedef struct listing_detail {
    const lease_record *record; /* it lasts as long as the reading */
    uint32_t cards_left_alone;  /* a bit for each that a holder only may come to use */
    unsigned cards_needed;      /* below the record's count if a waiter has a choice */
    vrl_obstacle obstacle;      /* this card's, unless it is elsewhere */
    bool is_obstacle_elsewhere; /* only other cards hold the waiter up */
    bool is_passed_over;        /* the plan gives the waiter other cards than this */
} listing_detail;

/* `index` must be below the count. */
const listing_detail *listing_detail_at(const vrl_listing *listing, size_t index);

#endif
