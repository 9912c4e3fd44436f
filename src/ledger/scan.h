/* One reading of the folder. It also clears away the dead claims that this user may remove. */
#ifndef VRL_LEDGER_SCAN_H
#define VRL_LEDGER_SCAN_H

#include "ledger/claim.h"
#include "ledger/keep.h"

typedef struct queue_entry {
    claim_name name;
    claim *claim; /* NULL until it is opened, and if it has gone */
    bool is_opened;
} queue_entry;

typedef enum scan_depth {
    SCAN_RECORDS,
    SCAN_FIGURES, /* the records, and what the holders' allocators publish */
    /* Charges holders by their names alone: never too little, and a tenth of the cost. It reads the
     * records after all if some lease has grown past its first name. */
    SCAN_NAMES
} scan_depth;

/* The claims are in rank order. */
typedef struct scan {
    int folder_fd;   /* borrowed */
    uint64_t now_ns; /* from before any record was read, which is what makes a lapse certain */
    ARRAY(claim *) holders;
    ARRAY(queue_entry) waiters;
    keep_list keeps;
    scan_depth depth;
    bool has_grown_lease;
    vrl_status waiter_status; /* of the latest waiter that could not be read */
} scan;

/* `cards` are searched for holders whose record was deleted. Call scan_free() also on failure. */
vrl_status scan_take(int folder_fd, const claim_card *cards, unsigned card_count, scan_depth depth,
                     scan *out);
void scan_free(scan *self);

/* Opens a waiter on first use. NULL if it is dead, cancelled, or cannot be read. */
const claim *scan_waiter(scan *self, size_t index);

/* Reads one claim. *out is NULL if it is dead, gone, or a cancelled waiter. */
vrl_status scan_read_claim(int folder_fd, const claim_name *name, claim **out);

#endif
