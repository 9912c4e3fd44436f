/* The disk tier: one unnamed, owner-only file for each process, which bypasses the page cache.
 * One thread at a time may use a swap_file. A forked child may only close it. */
#ifndef VRL_SWAP_DISK_H
#define VRL_SWAP_DISK_H

#include "base/arith.h"

#include <vramlet/base.h>

#define DISK_ALIGNMENT_BYTES 4096
#define DISK_MAX_EXTENT_BYTES (64 * MIB)

typedef struct swap_file swap_file;

typedef struct disk_extent {
    uint64_t offset;
    uint64_t bytes; /* 0: none */
    uint64_t checksum;
} disk_extent;

/* By the settings swap_dir and swap_limit. It writes nothing. On failure *out is NULL.
 * VRL_E_HOST_OOM, with the cause: the tier is off or unusable. */
vrl_status swap_file_open(swap_file **out);

/* It ignores NULL. */
void swap_file_close(swap_file *self);

const char *swap_file_folder(const swap_file *self);

/* How much more may be written, when the swap files of all jobs hold `all_jobs_bytes` together.
 * Only the caller enforces it. 0 for NULL. */
uint64_t swap_file_room_bytes(const swap_file *self, uint64_t all_jobs_bytes);

/* The buffer's address and `size` are multiples of DISK_ALIGNMENT_BYTES, and `size` is at most
 * DISK_MAX_EXTENT_BYTES. On failure *out is none, and no space stays allocated.
 * VRL_E_HOST_OOM: the disk, the user's quota or `ulimit -f` has no room. VRL_E_SYSTEM. */
vrl_status swap_file_write(swap_file *self, const void *bytes, uint64_t size, disk_extent *out);

/* `out` is aligned as above. The extent stays valid, and may be read again.
 * VRL_E_SYSTEM: the read failed, or came back short or changed. `out` then holds nothing of use. */
vrl_status swap_file_read(swap_file *self, const disk_extent *extent, void *out);

/* Gives the blocks back, and sets *extent to none. It ignores none, and then `self` may be NULL. */
void swap_file_discard(swap_file *self, disk_extent *extent);

#endif
