/* The test driver's cards, and who holds what of them, shared between processes.
 *
 *   FAKE_GPU_BOOKS         the file that they share; without it there is no card
 *   FAKE_GPU_CARDS         sizes in MiB, in CUDA's order (default 16384); NVML's is the reverse
 *   FAKE_GPU_LATE_FREE_MS  how long a dead process's memory stays in use
 *   FAKE_GPU_BUSY_MS       how long a new context is listed before its call returns, and a dead
 *                          process after its end
 *   FAKE_GPU_UNIFIED       the cards are integrated, and NVML has no memory figures
 *   FAKE_GPU_NO_VIRTUAL_MEMORY  the cards say that they cannot map memory
 *   FAKE_GPU_PID_OFFSET    added to the PIDs that NVML shows, as if they were the host's */
#ifndef VRL_TESTS_DRIVER_BOOKS_H
#define VRL_TESTS_DRIVER_BOOKS_H

#include "base/arith.h"
#include "device/cuda/nvml_api.h"

#include <stdbool.h>

#define FAKE_MAX_CARDS 8
#define FAKE_DRIVER_BYTES (480 * MIB)
#define FAKE_UUID_BYTES 48

typedef enum fake_listing {
    LISTED,  /* NVML shows it against the process */
    UNLISTED /* only against the card */
} fake_listing;

bool books_open(void);
bool books_are_unified(void);
int books_card_count(void);
uint64_t books_total_bytes(int card);
unsigned char books_uuid_byte(int card);
void books_uuid(int card, char out[FAKE_UUID_BYTES]);

bool books_take(int card, fake_listing listing, uint64_t bytes);
void books_give(int card, fake_listing listing, uint64_t bytes);
void books_count_contexts(int card, int change);

/* Keeps `bytes` in use for as long as any copy of the descriptor that it returns is open. */
int books_export(int card, uint64_t bytes, unsigned *out_ticket);
/* From now on the export is all that holds the memory. */
void books_hand_to_export(unsigned ticket);

uint64_t books_free_bytes(int card);
unsigned books_processes(int card, ml_process *out, unsigned capacity);

#endif
