/* Pieces, and their copies on the host.
 *
 * piece      Up to PIECE_BYTES of a segment: the unit that is compared, stored and copied.
 * host copy  A piece's bytes in RAM or on disk. It is kept after a swap in.
 * saved      Of a piece: it can leave the card as it is, since it is all zeros or its host copy is
 *            up to date.
 * spare      Of a host copy: its segment is resident or released, so nothing is lost with it.
 *
 * One thread does all the swapping, and calls all that is here. */
#ifndef VRL_SWAP_PIECE_H
#define VRL_SWAP_PIECE_H

#include "swap/disk.h"
#include "vmm/process.h"

/* Small, since the way to the disk takes a buffer of this size when RAM is short. */
#define PART_BYTES (8 * MIB)

typedef struct fingerprint {
    uint64_t words[2];
    bool is_known;
    bool is_zero;
} fingerprint;

typedef struct piece {
    uint64_t bytes;
    cu_device card;
    fingerprint print; /* of its bytes when they were last looked at */
    bool is_copied;    /* the host copy has those bytes */
    char *ram;
    cu_context pinned_in; /* or NULL */
    disk_extent parts[PIECE_BYTES / PART_BYTES];
} piece;

typedef struct piece_list {
    struct piece_list *next_released;
    bool is_chosen; /* for the swap that is being prepared */
    size_t count;
    piece items[];
} piece_list;

#define EACH_PIECE(each, list)                                                                     \
    for (piece * (each) = (list)->items; (each) < (list)->items + (list)->count; (each)++)

static inline uint64_t piece_offset(const segment *owner, const piece *self)
{
    return (uint64_t)(self - owner->pieces->items) * PIECE_BYTES;
}

static inline bool piece_is_saved(const piece *self)
{
    return self->print.is_zero || self->is_copied;
}

static inline bool piece_is_on_disk(const piece *self)
{
    return self->parts[0].bytes > 0;
}

/* Gives a segment its pieces if it has none yet. False when memory runs out. */
bool pieces_attach(segment *owner);

/* Notes what a resident piece holds now. */
void piece_set_print(piece *self, fingerprint now);

/* The RAM is not touched yet. VRL_E_HOST_OOM. */
vrl_status piece_map_ram(piece *self, int node);
/* For the current context. If the driver refuses, copies are only slower. */
void piece_pin(piece *self, cu_context current);
/* The driver waits for the cards, and holds up all launches meanwhile, so they must be at rest. */
void piece_free_ram(piece *self);

/* `at` is a multiple of PART_BYTES, and `buffer` is page-aligned. */
uint64_t piece_part_bytes(const piece *self, uint64_t at);
vrl_status piece_write_part(piece *self, uint64_t at, const void *buffer);
vrl_status piece_read_part(const piece *self, uint64_t at, void *buffer);
void piece_free_disk(piece *self);

/* This process's file on disk, which the first call opens. */
vrl_status pieces_open_file(swap_file **out);

/* Frees the copies of released segments. As for piece_free_ram(), the cards must be at rest. */
void pieces_free_released(void);
bool pieces_have_released(void);

typedef struct host_usage {
    uint64_t ram_bytes;
    uint64_t disk_bytes;
} host_usage;

host_usage pieces_usage_of(cu_device card);
host_usage pieces_usage(void);

/* A context takes its pins with it. The thread that destroyed it calls this, inside the gate. */
void pieces_drop_context(cu_context context);
void pieces_reset_in_child(void);

#endif
