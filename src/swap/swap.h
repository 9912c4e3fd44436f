/* Moves the process's movable segments to the host, and back to the same addresses. piece.h defines
 * the terms.
 *
 * One thread makes these calls. Meanwhile it keeps the program's driver calls out, and the cards
 * must have no work. Wherever one fails, every byte is still on a card or on the host, and any of
 * them may be called next. */
#ifndef VRL_SWAP_SWAP_H
#define VRL_SWAP_SWAP_H

#include "vmm/process.h"

#include <vramlet/base.h>

#define SWAP_ALL UINT64_MAX

/* Chooses whole segments that free at least `bytes` more of each card, or else all that can move,
 * and claims the host's room for them. Those that need no copy come first. Until swap_out() or
 * swap_cancel(), no segment may be released.
 *
 * With `has_run` false it chooses by what an earlier call saw, but still checks what it has chosen.
 * VRL_E_HOST_OOM: RAM and the disk together have no room. */
vrl_status swap_prepare(const uint64_t bytes[MAX_ORDINALS], bool has_run);
void swap_cancel(void);

/* The most that the prepared move adds to a card: the driver's page tables for new host copies. */
uint64_t swap_prepared_overhead_bytes(cu_device card);

/* Takes the chosen segments off their cards, and calls `on_release` after each. */
vrl_status swap_out(void (*on_release)(cu_device card));

/* Brings everything back. It asks `may_create` before each segment, and ends with VRL_OK at the
 * first refusal. If it fails, it keeps none of the memory that it took on that card. */
vrl_status swap_in(bool (*may_create)(cu_device card, uint64_t bytes));

/* For one that has been destroyed. The thread that did so calls it, inside the gate. */
void swap_drop_context(cu_context context);
void swap_reset_in_child(void);

/* Inside this folder. The segment's pieces must be saved. */
vrl_status swap_evict(segment *evicted);

#endif
