/* Device memory that can leave the card and come back at the same addresses. The program gets
 * stand-ins for its segments' handles, and each mapping and its access is noted, to be made again.
 */
#ifndef VRL_PARK_MOVABLE_H
#define VRL_PARK_MOVABLE_H

#include "ranges.h"

#include "device/cuda/api.h"
#include "ledger/parley.h"

/* As the driver's calls. Handles and addresses that are not ours are passed on. */
cu_result movable_create(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                         uint64_t flags);
cu_result movable_release(cu_segment handle);
cu_result movable_map(cu_address address, size_t bytes, size_t offset, cu_segment handle,
                      uint64_t flags);
cu_result movable_unmap(cu_address address, size_t bytes);
cu_result movable_retain(cu_segment *handle, void *address);
cu_result movable_export(void *shared, cu_segment handle, int kind, uint64_t flags);

/* After the driver has granted it. */
cu_result movable_note_access(cu_address address, size_t bytes, const cu_access *access,
                              size_t count);

bool movable_contains(cu_address address);

/* With a reason, one of STAYS_*, the memory stays on the card from then on. The first does nothing
 * unless the addresses begin in ours. */
void movable_fix(cu_address address, uint64_t bytes, unsigned reason);
cu_segment movable_real_handle(cu_segment handle, unsigned reason);

/* Fixes what a network card may have been given, if the process has one open. */
void movable_fix_for_rdma(void);

typedef struct movable_sums {
    uint64_t movable_bytes; /* on the card */
    uint64_t away_bytes;
    uint64_t fixed_bytes;
    unsigned stays;
} movable_sums;

movable_sums movable_sums_of(cu_device ordinal);

void movable_reset_in_child(void);

/* The rest is for moving, while no call is inside the gate. */

typedef struct segment {
    range stand_in; /* its own address */
    cu_segment real;
    bool is_on_card; /* `real` is valid */
    cu_segment_options options;
    uint64_t bytes;
    unsigned handles;
    unsigned mappings;
    unsigned stays;
    void *host;        /* or NULL */
    bool is_only_host; /* its bytes are there and not on the card */
    cu_address window; /* where it is copied through */
    bool owns_window;
} segment;

typedef struct mapping {
    range addresses;
    segment *segment;
    size_t offset;
    bool is_mapped;
    ARRAY(cu_access) access;
} mapping;

void movable_lock(void);
void movable_unlock(void);

/* These need the lock. */
const range_map *movable_segments(void);
const range_map *movable_mappings(void);
void segment_set_on_card(segment *self, bool is_on_card);

#endif
