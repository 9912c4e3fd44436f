/* cuMemAlloc's memory, made of movable segments. Allocations below a page share one. */
#ifndef VRL_SWAP_LINEAR_H
#define VRL_SWAP_LINEAR_H

#include "swap/allocation.h"

/* As the driver's calls. On a card that cannot map memory they are the driver's. */
cu_result linear_alloc(cu_address *address, size_t bytes);
cu_result linear_alloc_pitch(cu_address *address, size_t *pitch, size_t width_bytes, size_t height,
                             unsigned element_bytes);
cu_result linear_free(cu_address address);
cu_result linear_free_async(cu_address address, cu_stream stream);

/* For an allocation whose work is known to have ended. */
void linear_free_now(cu_address address);

/* A source for allocation_find(). */
bool linear_find(cu_address address, allocation_info *out);

typedef struct linear_place {
    /* As the driver would have mapped it: a large allocation whole, or a page of small ones. */
    cu_address mapping_start;
    uint64_t mapping_bytes;
    uint64_t mapping_id;
    bool syncs_copies;
} linear_place;

/* True also in the gaps that rounding and freeing leave in such a mapping. */
bool linear_locate(cu_address address, linear_place *out);

/* As cuPointerSetAttribute for CU_POINTER_ATTRIBUTE_SYNC_MEMOPS. The driver offers that for mapped
 * memory only as a flag of the whole context, which therefore stays set. */
cu_result linear_sync_copies(cu_address address, bool must_sync);

/* After a capture: makes the frees that had to wait for its end. */
void linear_free_postponed(void);

/* The room that small allocations leave in the pages that they share. */
uint64_t linear_unused_bytes(cu_device device);

void linear_drop_context(cu_context context);
void linear_reset_in_child(void);

#endif
