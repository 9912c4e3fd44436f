/* Memory from cuMemCreate. It returns with its last handle, mapping or exported descriptor.
 * None of these calls waits for kernels, so the lock is held across them, and a handle or an
 * address cannot be reused before the tables know. */
#include "account.h"
#include "hooks.h"
#include "ranges.h"

#include "base/clock.h"
#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct segment {
    range handle;
    account *account;
    uint64_t bytes;
    unsigned handles;
    unsigned mappings;
    off_t export_tag; /* 0 if it was never exported */
    struct segment *next_lingering;
} segment;

typedef struct mapping {
    range addresses;
    segment *segment;
} mapping;

static range_map by_handle;
static range_map by_address;
static segment *lingering; /* kept only by descriptors */

/* We do not see an exported descriptor being duplicated, sent away or closed. But a lock taken
 * through it lasts exactly as long as its last copy, and this descriptor of the same device node
 * can probe for that lock. */
static int export_probe_fd = -1;

static void tag_export(segment *self, int exported_fd)
{
    if (!private_is_open(export_probe_fd)) {
        char path[64];
        snprintf(path, sizeof path, "/proc/self/fd/%d", exported_fd);
        export_probe_fd = private_open(AT_FDCWD, path, O_RDONLY, 0);
    }
    if (!self->export_tag)
        self->export_tag = (off_t)(random_u64() >> 2) + 1;
    struct flock tag = {.l_type = F_RDLCK, .l_start = self->export_tag, .l_len = 1};
    fcntl(exported_fd, F_OFD_SETLK, &tag);
}

static bool is_still_exported(const segment *self)
{
    struct flock probe = {.l_type = F_WRLCK, .l_start = self->export_tag, .l_len = 1};
    return self->export_tag && fcntl(export_probe_fd, F_OFD_GETLK, &probe) == 0 &&
           probe.l_type != F_UNLCK;
}

static void sweep_lingering(const account *needy)
{
    (void)needy;
    for (segment **link = &lingering; *link;) {
        segment *self = *link;
        if (is_still_exported(self)) {
            link = &self->next_lingering;
            continue;
        }
        *link = self->next_lingering;
        account_correct(self->account, CHARGE_UNLISTED, self->bytes, 0);
        free(self);
    }
}

static void drop_if_unused(segment *self)
{
    if (self->handles > 0 || self->mappings > 0)
        return;
    bool lingers = is_still_exported(self);
    if (lingers)
        account_correct(self->account, CHARGE_UNLISTED, 0, self->bytes);
    account_correct(self->account, CHARGE_LISTED, self->bytes, 0);
    if (!lingers) {
        free(self);
        return;
    }
    self->next_lingering = lingering;
    lingering = self;
    accounts_add_refresher(sweep_lingering);
}

static void add_handle(segment *self, cu_segment handle)
{
    if (self->handles == 0) {
        self->handle = (range){handle, 1};
        if (!ranges_add(&by_handle, &self->handle))
            return;
    }
    self->handles++;
}

/* The card is the one in the options, whatever context is current, if any. */
cu_result cuMemCreate(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                      uint64_t flags)
{
    bool is_on_card = options && options->location.type == CU_LOCATION_DEVICE;
    account *owner = is_on_card ? account_of(options->location.id) : NULL;
    if (!owner)
        return REAL(cuMemCreate, handle, bytes, options, flags);
    segment *self = malloc(sizeof *self);
    cu_result result = CU_E_OUT_OF_MEMORY;
    accounts_lock();
    if (self && account_take(owner, CHARGE_LISTED, bytes)) {
        *self = (segment){.account = owner, .bytes = bytes};
        result = REAL(cuMemCreate, handle, bytes, options, flags);
        if (result == CU_OK) {
            add_handle(self, *handle);
            jobs_note_peak(owner->uuid);
        }
        drop_if_unused(self);
    } else {
        free(self);
    }
    accounts_unlock();
    return result;
}

static void lock_with_driver_found(void)
{
    real_cuda();
    accounts_lock();
}

cu_result cuMemRelease(cu_segment handle)
{
    lock_with_driver_found();
    cu_result result = REAL(cuMemRelease, handle);
    segment *self = result == CU_OK ? ranges_find(&by_handle, handle, 1) : NULL;
    if (self && --self->handles == 0) {
        ranges_remove(&by_handle, &self->handle);
        drop_if_unused(self);
    }
    accounts_unlock();
    return result;
}

cu_result cuMemMap(cu_address address, size_t bytes, size_t offset, cu_segment handle,
                   uint64_t flags)
{
    lock_with_driver_found();
    cu_result result = REAL(cuMemMap, address, bytes, offset, handle, flags);
    segment *self = result == CU_OK ? ranges_find(&by_handle, handle, 1) : NULL;
    mapping *entry = self ? malloc(sizeof *entry) : NULL;
    if (entry) {
        *entry = (mapping){{address, bytes}, self};
        if (ranges_add(&by_address, &entry->addresses))
            self->mappings++;
        else
            free(entry);
    }
    accounts_unlock();
    return result;
}

/* One call may unmap many. */
cu_result cuMemUnmap(cu_address address, size_t bytes)
{
    lock_with_driver_found();
    cu_result result = REAL(cuMemUnmap, address, bytes);
    mapping *entry;
    while (result == CU_OK && bytes > 0 && (entry = ranges_find(&by_address, address, bytes))) {
        ranges_remove(&by_address, &entry->addresses);
        entry->segment->mappings--;
        drop_if_unused(entry->segment);
        free(entry);
    }
    accounts_unlock();
    return result;
}

cu_result cuMemRetainAllocationHandle(cu_segment *handle, void *address)
{
    lock_with_driver_found();
    cu_result result = REAL(cuMemRetainAllocationHandle, handle, address);
    mapping *entry = result == CU_OK ? ranges_find(&by_address, (uintptr_t)address, 1) : NULL;
    if (entry)
        add_handle(entry->segment, *handle);
    accounts_unlock();
    return result;
}

cu_result cuMemExportToShareableHandle(void *shared, cu_segment handle, int kind, uint64_t flags)
{
    lock_with_driver_found();
    cu_result result = REAL(cuMemExportToShareableHandle, shared, handle, kind, flags);
    segment *self = result == CU_OK ? ranges_find(&by_handle, handle, 1) : NULL;
    if (self && kind == CU_SHARE_AS_DESCRIPTOR)
        tag_export(self, *(int *)shared);
    accounts_unlock();
    return result;
}
