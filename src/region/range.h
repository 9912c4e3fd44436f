/* Reserved addresses, and the segments that are mapped there. A segment may be mapped in several
 * places, and lasts until the last of them is unmapped. The account's owner holds the lock. A call
 * that fails leaves no trace but in the counts. */
#ifndef VRL_REGION_RANGE_H
#define VRL_REGION_RANGE_H

#include "region/account.h"

typedef struct segment {
    device_segment memory;
    unsigned mappings;
} segment;

typedef struct mapping {
    device_address start;
    device_address end;
    segment *segment;
    /* Released, and to be unmapped once the timeline, if any, has passed the tick. */
    bool is_leaving;
    timeline *timeline;
    uint64_t tick;
} mapping;

typedef struct range {
    account *account;
    device_address start;
    device_address end;
    ARRAY(mapping) mappings; /* by address */
    size_t leaving_count;
    bool is_closed;
    struct range *next;
} range;

/* Addresses in a range. Both ends are at the edges of its mappings. */
typedef struct span {
    range *range;
    device_address start;
    device_address end;
} span;

vrl_status range_open(account *owner, uint64_t bytes, range **out);

/* Releases all of it. The handle is void, and the addresses return with the last mapping. */
void range_close(range *self, timeline *users, uint64_t tick);

/* The index of the first mapping that ends after `address`, or their count. */
size_t range_search(const range *self, device_address address);

/* There must be one. */
static inline const mapping *range_mapping_at(const range *self, device_address address)
{
    return &self->mappings.items[range_search(self, address)];
}

bool span_is_vacant(span where);

/* Backs a vacant span with new segments. The last may be shorter than `segment_bytes`. */
vrl_status span_back(span where, uint64_t segment_bytes);

/* Maps the segments of `sources`, one after another, at vacant addresses from `start` on. */
vrl_status range_alias(range *self, device_address start, const span *sources, size_t count);

/* Its mappings go in the first ranges_collect() after `users` has passed `tick`. */
void span_release(span where, timeline *users, uint64_t tick);

/* Undoes span_back() or range_alias(), before anything has used the span. */
void span_undo(span where);

/* These act on all of an account's ranges. */

/* Unmaps what may go, and says whether more is waiting. */
vrl_status ranges_collect(account *owner, bool *out_is_pending);

vrl_status ranges_allow_peer(account *owner, vrl_device *peer);

/* Waits for the device, unmaps everything and closes the account. */
void ranges_destroy(account *owner);

#endif
