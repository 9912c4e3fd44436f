#include "ledger/store/host_account.h"

#include "base/arith.h"
#include "base/file.h"
#include "ledger/store/locks.h"

#include <fcntl.h>

/* Between the marks. An offset is 3 bits of kind, 28 of a random slot, and 28 for the amount. */
#define BASE (UINT64_C(11) << 59)
#define KIND_SPAN (UINT64_C(1) << 56)
#define SLOT_SPAN (UINT64_C(1) << 28)
#define MAX_LOCKS 4096

typedef enum kind {
    CLAIMED_RAM,
    SPARE_RAM,
    DISK,
    SPARE_DISK,
    SWAPPED_SINCE /* one byte, at that millisecond */
} kind;

static uint64_t start_of(kind which)
{
    return BASE + which * KIND_SPAN;
}

static void set_amount(const host_account *self, kind which, uint64_t bytes)
{
    uint64_t mib = min_u64(round_up(bytes, MIB) / MIB, SLOT_SPAN - 1);
    if (mib)
        lock_set(self->fd, F_RDLCK, (lock_range){start_of(which) + self->slot * SLOT_SPAN, mib});
}

/* On a new descriptor, so that it follows a folder that has been made anew. The old locks go only
 * once the new ones are in their place. */
void host_account_set(host_account *self, host_amounts own, uint64_t swapped_since_ns)
{
    int fd = self->folder ? private_open(AT_FDCWD, self->folder, O_RDONLY | O_DIRECTORY, 0) : -1;
    int former_fd = self->fd;
    self->fd = fd;
    self->slot = self->slot ? self->slot : random_u64() % (KIND_SPAN / SLOT_SPAN);
    set_amount(self, CLAIMED_RAM, own.claimed_ram_bytes);
    set_amount(self, SPARE_RAM, own.spare_ram_bytes);
    set_amount(self, DISK, own.disk_bytes);
    set_amount(self, SPARE_DISK, own.spare_disk_bytes);
    if (swapped_since_ns)
        lock_set(fd, F_RDLCK,
                 (lock_range){start_of(SWAPPED_SINCE) + swapped_since_ns / MILLISECOND, 1});
    private_close(&former_fd);
}

static void add_length(void *sum, lock_range lock)
{
    uint64_t *bytes = sum;
    *bytes = min_u64(*bytes + min_u64(lock.length, SLOT_SPAN) * MIB, VRL_MAX_BYTES);
}

static uint64_t sum_of(const host_account *self, kind which)
{
    uint64_t bytes = 0;
    lock_walk walk = {self->fd, F_WRLCK, MAX_LOCKS, add_length, &bytes};
    locks_walk(&walk, (lock_range){start_of(which), KIND_SPAN});
    return bytes;
}

host_amounts host_account_others(const host_account *self)
{
    if (!private_is_open(self->fd))
        return (host_amounts){0};
    return (host_amounts){.claimed_ram_bytes = sum_of(self, CLAIMED_RAM),
                          .spare_ram_bytes = sum_of(self, SPARE_RAM),
                          .disk_bytes = sum_of(self, DISK),
                          .spare_disk_bytes = sum_of(self, SPARE_DISK)};
}

bool host_account_has_older(const host_account *self, uint64_t swapped_since_ns)
{
    lock_range earlier = {start_of(SWAPPED_SINCE), swapped_since_ns / MILLISECOND};
    return private_is_open(self->fd) && earlier.length &&
           lock_find(self->fd, F_WRLCK, earlier, &(lock_range){0});
}
