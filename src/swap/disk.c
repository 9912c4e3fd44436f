#include "swap/disk.h"

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/invariant.h"
#include "base/units.h"
#include "ledger/internal.h"
#include "swap/disk_folder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define MOST_KEPT_FREE_BYTES (16 * GIB)

/* The file is sparse, and each extent starts a slot of its own, so it cannot fragment. */
#define SLOT_BYTES DISK_MAX_EXTENT_BYTES

struct swap_file {
    int fd;
    struct stat identity;
    void *mapping; /* see hold_inode() */
    unsigned fork_generation;
    uint64_t limit_bytes;
    bool *is_slot_used;
    size_t slot_count;
    char folder[PATH_MAX];
};

/* If the program closed our descriptor, its next file could get the same number and the same
 * inode, and we would write into it. A mapping keeps the inode from being reused. */
static vrl_status hold_inode(swap_file *self)
{
    self->fork_generation = fork_generation();
    fork_lock();
    self->mapping = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, self->fd, 0);
    bool is_held = self->mapping != MAP_FAILED && madvise(self->mapping, 1, MADV_DONTFORK) == 0;
    fork_unlock();
    return is_held && fstat(self->fd, &self->identity) == 0
               ? VRL_OK
               : FAIL_ERRNO("cannot map a file in %.400s", self->folder);
}

static bool is_open(const swap_file *self)
{
    struct stat now;
    return self->fd >= 0 && self->fork_generation == fork_generation() &&
           fstat(self->fd, &now) == 0 && file_is_same(&now, &self->identity);
}

static vrl_status open_by_settings(swap_file *self)
{
    settings machine;
    vrl_status status = settings_load(&machine);
    if (status != VRL_OK)
        return status;
    self->limit_bytes = machine.swap_limit_bytes;
    if (self->limit_bytes == 0)
        return FAIL(VRL_E_HOST_OOM, "swap_limit is 0");
    status = disk_folder_create_file(machine.swap_dir, self->folder, &self->fd);
    if (status == VRL_OK)
        status = hold_inode(self);
    if (status != VRL_OK)
        private_close(&self->fd);
    return status;
}

vrl_status swap_file_open(swap_file **out)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return FAIL_HOST_OOM();
    **out = (swap_file){.fd = -1, .mapping = MAP_FAILED};
    if (open_by_settings(*out) == VRL_OK)
        return VRL_OK;
    swap_file_close(*out);
    *out = NULL;
    return FAIL(VRL_E_HOST_OOM, "cannot swap to disk: %s", vrl_error_message());
}

void swap_file_close(swap_file *self)
{
    if (!self)
        return;
    /* The number may have gone to another of vramlet's own files. */
    if (is_open(self) || !private_is_open(self->fd))
        private_close(&self->fd);
    if (self->mapping != MAP_FAILED && self->fork_generation == fork_generation())
        munmap(self->mapping, 1);
    free(self->is_slot_used);
    free(self);
}

const char *swap_file_folder(const swap_file *self)
{
    return self->folder;
}

uint64_t swap_file_room_bytes(const swap_file *self, uint64_t all_jobs_bytes)
{
    struct statvfs disk;
    if (!self || !is_open(self) || fstatvfs(self->fd, &disk) != 0)
        return 0;
    uint64_t free_bytes = mul_or_max(disk.f_bavail, disk.f_frsize);
    uint64_t kept_bytes =
        min_u64(mul_or_max(disk.f_blocks, disk.f_frsize) / 10, MOST_KEPT_FREE_BYTES);
    uint64_t limit_bytes = self->limit_bytes == SWAP_LIMIT_DEFAULT
                               ? add_or_max(free_bytes, all_jobs_bytes) / 2
                               : self->limit_bytes;
    return min_u64(sub_or_zero(limit_bytes, all_jobs_bytes), sub_or_zero(free_bytes, kept_bytes));
}

static vrl_status check_open(const swap_file *self)
{
    return is_open(self) ? VRL_OK : FAIL(VRL_E_SYSTEM, "the program has closed the swap file");
}

static vrl_status find_free_slot(swap_file *self, size_t *out)
{
    bool *found = self->slot_count ? memchr(self->is_slot_used, false, self->slot_count) : NULL;
    *out = found ? (size_t)(found - self->is_slot_used) : self->slot_count;
    if (found)
        return VRL_OK;
    size_t count = 2 * self->slot_count + 16;
    bool *grown = realloc(self->is_slot_used, count);
    if (!grown)
        return FAIL_HOST_OOM();
    memset(grown + self->slot_count, false, count - self->slot_count);
    self->is_slot_used = grown;
    self->slot_count = count;
    return VRL_OK;
}

/* A write beyond that limit would kill the program with SIGXFSZ. */
static vrl_status check_file_size_limit(uint64_t end)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || end <= limit.rlim_cur)
        return VRL_OK;
    return FAIL(VRL_E_HOST_OOM, "the swap file has reached `ulimit -f`, which is %s",
                SIZE_TEXT(limit.rlim_cur));
}

static vrl_status write_all(const swap_file *self, const char *bytes, const disk_extent *extent)
{
    for (uint64_t done = 0; done < extent->bytes;) {
        ssize_t wrote = TEMP_FAILURE_RETRY(
            pwrite(self->fd, bytes + done, extent->bytes - done, (off_t)(extent->offset + done)));
        /* A full disk can cut a write short at a place from which O_DIRECT cannot go on. */
        if (wrote == 0 || (wrote > 0 && wrote % DISK_ALIGNMENT_BYTES))
            errno = ENOSPC;
        else if (wrote > 0) {
            done += (uint64_t)wrote;
            continue;
        }
        bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
        error_set_errno("cannot write to the swap file in %.400s", self->folder);
        return is_full ? VRL_E_HOST_OOM : VRL_E_SYSTEM;
    }
    return VRL_OK;
}

vrl_status swap_file_write(swap_file *self, const void *bytes, uint64_t size, disk_extent *out)
{
    CHECK_INVARIANT(size > 0 && size <= SLOT_BYTES);
    CHECK_INVARIANT(((uintptr_t)bytes | size) % DISK_ALIGNMENT_BYTES == 0);
    *out = (disk_extent){0};
    size_t slot = 0;
    vrl_status status = check_open(self);
    if (status == VRL_OK)
        status = find_free_slot(self, &slot);
    if (status == VRL_OK)
        status = check_file_size_limit(slot * SLOT_BYTES + size);
    if (status != VRL_OK)
        return status;
    *out = (disk_extent){slot * SLOT_BYTES, size, hash_bytes(bytes, size, 0)};
    self->is_slot_used[slot] = true;
    status = write_all(self, bytes, out);
    if (status != VRL_OK)
        swap_file_discard(self, out);
    return status;
}

vrl_status swap_file_read(swap_file *self, const disk_extent *extent, void *out)
{
    CHECK_INVARIANT(extent->bytes > 0 && (uintptr_t)out % DISK_ALIGNMENT_BYTES == 0);
    vrl_status status = check_open(self);
    if (status != VRL_OK)
        return status;
    for (uint64_t done = 0; done < extent->bytes;) {
        ssize_t got = TEMP_FAILURE_RETRY(pread(self->fd, (char *)out + done, extent->bytes - done,
                                               (off_t)(extent->offset + done)));
        if (got < 0)
            return FAIL_ERRNO("cannot read the swap file in %.400s", self->folder);
        if (got == 0 || got % DISK_ALIGNMENT_BYTES)
            return FAIL(VRL_E_SYSTEM, "the swap file in %.400s is damaged: a piece is cut short",
                        self->folder);
        done += (uint64_t)got;
    }
    if (hash_bytes(out, extent->bytes, 0) != extent->checksum)
        return FAIL(VRL_E_SYSTEM, "the swap file in %.400s is damaged: a piece has changed",
                    self->folder);
    return VRL_OK;
}

void swap_file_discard(swap_file *self, disk_extent *extent)
{
    if (extent->bytes == 0)
        return;
    /* If this fails, the blocks serve the slot's next extent. */
    if (is_open(self))
        (void)TEMP_FAILURE_RETRY(fallocate(self->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                           (off_t)extent->offset, SLOT_BYTES));
    self->is_slot_used[extent->offset / SLOT_BYTES] = false;
    *extent = (disk_extent){0};
}
