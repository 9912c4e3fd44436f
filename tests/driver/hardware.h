/* The test driver's cards, and who holds what of them, shared between processes.
 *
 *   FAKE_GPU_BOOKS         the file that they share; without it there is no card
 *   FAKE_GPU_CARDS         sizes in MiB, in CUDA's default order (default 16384); the order on the
 *                          bus, which is NVML's, is the reverse
 *   FAKE_GPU_MIG           a card that NVML shows in MIG mode
 *   FAKE_GPU_FAULTS        a file, read at each call. With a card's digit in it, NVML has lost that
 *                          card; with `c`, CUDA leaves it out too; with `n`, all of NVML fails;
 *                          with `s`, copies do not end, and add an `S`; with `m`, cuMemCreate
 *                          fails; with `x`, an exit adds an `X` and is slow, and any call
 *                          meanwhile aborts
 *   FAKE_GPU_LATE_FREE_MS  how long a dead process's memory stays in use
 *   FAKE_GPU_BUSY_MS       how long a new context is listed before its call returns, and a dead
 *                          process after its end
 *   FAKE_GPU_UNIFIED       the cards are integrated, and NVML has no memory figures
 *   FAKE_GPU_NO_VIRTUAL_MEMORY  the cards say that they cannot map memory
 *   FAKE_GPU_PID_OFFSET    added to the PIDs that NVML shows, as if they were the host's */
#ifndef VRL_TESTS_DRIVER_HARDWARE_H
#define VRL_TESTS_DRIVER_HARDWARE_H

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

/* In the order of NVML's modes. */
typedef enum fake_work {
    WORK_COMPUTE,
    WORK_GRAPHICS,
    WORK_MPS
} fake_work;

bool hardware_open(void);
bool hardware_is_unified(void);
bool hardware_has_fault(int symbol);
/* Tells the test that a fault is having its effect. */
void hardware_note_fault(char symbol);
int hardware_card_count(void);
uint64_t hardware_total_bytes(int card);
unsigned char hardware_uuid_byte(int card);
void hardware_uuid(int card, char out[FAKE_UUID_BYTES]);

bool hardware_allocate(int card, fake_listing listing, uint64_t bytes);
void hardware_release(int card, fake_listing listing, uint64_t bytes);
void hardware_count_contexts(int card, int change);
void hardware_start_graphics(int card);

/* Keeps `bytes` in use for as long as any copy of a descriptor that it returns is open or mapped.
 * *number is 0 for a first export, and is then set. `contents` is only passed on to importers. */
int hardware_export(int card, uint64_t bytes, int contents, unsigned *number);
/* From now on the export is all that holds the memory. */
void hardware_move_to_export(unsigned number);
bool hardware_read_export(int fd, uint64_t *out_bytes, int *out_contents);

uint64_t hardware_free_bytes(int card);
unsigned hardware_processes(int card, fake_work work, ml_process *out, unsigned capacity);

#endif
