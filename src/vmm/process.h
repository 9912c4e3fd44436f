/* The table of segments for a whole process, behind the driver's own calls. The preload charges
 * what it holds, and swapping moves what is movable. table.h defines the terms.
 *
 * All calls are thread-safe. One lock guards the table, and is held across the driver's calls, so
 * that a handle or an address cannot be reused before the table knows. None of those calls waits
 * for kernels or for room. */
#ifndef VRL_VMM_PROCESS_H
#define VRL_VMM_PROCESS_H

#include "base/arith.h"
#include "vmm/stays.h"
#include "vmm/table.h"

#define MAX_ORDINALS 64
/* Swapping compares, stores and copies a segment in pieces of at most this size. */
#define PIECE_BYTES (64 * MIB)

/* The driver's own functions. The preload sets this once, before any call that needs them. */
extern const cuda_api *_Atomic vmm_driver __attribute__((visibility("hidden")));
#define DRIVER(call, ...) (vmm_driver->call ? vmm_driver->call(__VA_ARGS__) : CU_E_NOT_INITIALIZED)

/* As the driver's calls. Memory that is not on a card, and handles and addresses that are not in
 * the table, are passed on. */
cu_result vmm_create(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                     uint64_t flags);
cu_result vmm_create_movable(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                             uint64_t flags);
cu_result vmm_map(cu_address address, size_t bytes, size_t offset, cu_segment handle,
                  uint64_t flags);
cu_result vmm_unmap(cu_address address, size_t bytes);
cu_result vmm_retain(cu_segment *handle, void *address);
cu_result vmm_export(void *shared, cu_segment handle, int kind, uint64_t flags);
cu_result vmm_release(cu_segment handle);

/* A movable segment to back cuMemAlloc. It is not among the `created_bytes`. */
cu_result vmm_create_internal(cu_segment *handle, size_t bytes, const cu_segment_options *options);

/* For after the driver has granted it. */
cu_result vmm_note_access(cu_address address, size_t bytes, const cu_access *access, size_t count);

bool vmm_is_movable(cu_address address);

/* With a reason, one of STAYS_*, the memory stays on the card from then on. The first does nothing
 * unless the addresses begin in movable memory. The second turns a stand-in into the driver's
 * handle, and gives any other value back. */
void vmm_keep_on_card(cu_address address, uint64_t bytes, unsigned reason);
cu_segment vmm_driver_handle(cu_segment handle, unsigned reason);

/* Adds or takes away a pin. A resident segment stays, as STAYS_SHARED, while it has any. */
void vmm_pin(cu_segment handle, int change);

/* Keeps on the card what a network card may have been given, if the process has one open. */
void vmm_keep_rdma_on_card(void);

typedef struct vmm_usage {
    uint64_t created_bytes; /* by the program, wherever they are now */
    /* Each segment that was created movable is in one of these four. */
    uint64_t movable_bytes; /* on the card */
    uint64_t swapped_bytes;
    uint64_t lost_bytes;
    uint64_t staying_bytes;
    unsigned stays;
} vmm_usage;

/* It takes no lock. */
vmm_usage vmm_usage_of(cu_device card);

/* A child cannot use what its parent allocated. */
void vmm_reset_in_child(void);

/* For swapping. Nobody may change a segment's state but by the third, with the lock. */
segment_table *vmm_lock(void);
void vmm_unlock(void);
void vmm_set_state(segment *changed, segment_state state);
/* For one that is swapped. It takes the lock itself. */
void vmm_set_lost(segment *changed);
/* Takes over the pieces of a segment that is released. It is called with the lock. */
extern void (*vmm_release_pieces)(struct piece_list *pieces) __attribute__((visibility("hidden")));

static inline cu_device segment_card(const segment *self)
{
    return self->options.location.id;
}

#endif
