#include "movable.h"

#include "account.h"
#include "hooks.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* It may be taken with the accounts locked, and is held for the whole of a move. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static range_map segments;
static range_map mappings;

/* Read without the lock. */
static struct {
    _Atomic uint64_t movable_bytes;
    _Atomic uint64_t away_bytes;
    _Atomic uint64_t fixed_bytes;
    atomic_uint stays;
} sums[MAX_ORDINALS];

void movable_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void movable_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

const range_map *movable_segments(void)
{
    return &segments;
}

const range_map *movable_mappings(void)
{
    return &mappings;
}

static _Atomic uint64_t *sum_for(const segment *self)
{
    cu_device ordinal = self->options.location.id;
    if (self->stays)
        return &sums[ordinal].fixed_bytes;
    return self->is_on_card ? &sums[ordinal].movable_bytes : &sums[ordinal].away_bytes;
}

void segment_set_on_card(segment *self, bool is_on_card)
{
    *sum_for(self) -= self->bytes;
    self->is_on_card = is_on_card;
    *sum_for(self) += self->bytes;
}

static void fix(segment *self, unsigned reason)
{
    *sum_for(self) -= self->bytes;
    self->stays |= reason;
    sums[self->options.location.id].stays |= reason;
    *sum_for(self) += self->bytes;
}

movable_sums movable_sums_of(cu_device ordinal)
{
    uint64_t fixed_bytes = sums[ordinal].fixed_bytes;
    return (movable_sums){sums[ordinal].movable_bytes, sums[ordinal].away_bytes, fixed_bytes,
                          fixed_bytes ? sums[ordinal].stays : 0};
}

/* The real handle is kept for as long as the memory lives, since moving may need to map it. */
static void drop_if_unused(segment *self)
{
    if (self->handles || self->mappings)
        return;
    if (self->is_on_card)
        (void)BARE(cuMemRelease, self->real);
    if (self->host)
        munmap(self->host, self->bytes);
    *sum_for(self) -= self->bytes;
    ranges_remove(&segments, &self->stand_in);
    free(self);
}

cu_result movable_create(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                         uint64_t flags)
{
    if (!handle || !options || flags || options->location.type != CU_LOCATION_DEVICE ||
        (unsigned)options->location.id >= MAX_ORDINALS)
        return BARE(cuMemCreate, handle, bytes, options, flags);
    segment *self = malloc(sizeof *self);
    if (!self)
        return CU_E_OUT_OF_MEMORY;
    *self = (segment){.stand_in = {(uintptr_t)self, 1},
                      .is_on_card = true,
                      .options = *options,
                      .bytes = bytes,
                      .handles = 1};
    cu_result result = BARE(cuMemCreate, &self->real, bytes, options, 0);
    if (result != CU_OK) {
        free(self);
        return result;
    }
    movable_lock();
    *sum_for(self) += bytes;
    if (ranges_add(&segments, &self->stand_in)) {
        *handle = self->stand_in.start;
    } else {
        self->handles = 0;
        drop_if_unused(self);
        result = CU_E_OUT_OF_MEMORY;
    }
    movable_unlock();
    return result;
}

cu_result movable_release(cu_segment handle)
{
    movable_lock();
    segment *self = ranges_find(&segments, handle, 1);
    cu_result result = !self           ? BARE(cuMemRelease, handle)
                       : self->handles ? CU_OK
                                       : CU_E_INVALID_VALUE;
    if (self && result == CU_OK) {
        self->handles--;
        drop_if_unused(self);
    }
    movable_unlock();
    return result;
}

static cu_result map_segment(segment *self, cu_address address, size_t bytes, size_t offset,
                             uint64_t flags)
{
    mapping *entry = malloc(sizeof *entry);
    if (!entry)
        return CU_E_OUT_OF_MEMORY;
    *entry = (mapping){
        .addresses = {address, bytes}, .segment = self, .offset = offset, .is_mapped = true};
    cu_result result = BARE(cuMemMap, address, bytes, offset, self->real, flags);
    if (result == CU_OK && ranges_add(&mappings, &entry->addresses)) {
        self->mappings++;
        return CU_OK;
    }
    free(entry);
    if (result != CU_OK)
        return result;
    (void)BARE(cuMemUnmap, address, bytes);
    return CU_E_OUT_OF_MEMORY;
}

cu_result movable_map(cu_address address, size_t bytes, size_t offset, cu_segment handle,
                      uint64_t flags)
{
    movable_lock();
    segment *self = ranges_find(&segments, handle, 1);
    cu_result result = self ? map_segment(self, address, bytes, offset, flags)
                            : BARE(cuMemMap, address, bytes, offset, handle, flags);
    movable_unlock();
    return result;
}

/* The lowest of ours in the addresses from *at to `end`. It moves *at past that one. */
static mapping *next_mapping(cu_address *at, cu_address end)
{
    mapping *lowest = NULL;
    for (mapping *found; *at < end && (found = ranges_find(&mappings, *at, end - *at));
         end = found->addresses.start)
        lowest = found;
    if (lowest)
        *at = lowest->addresses.start + lowest->addresses.length;
    return lowest;
}

/* The driver has nothing to unmap where memory is parked, so only the stretches between are its. */
static cu_result unmap_for_real(cu_address start, cu_address end)
{
    cu_result result = CU_OK;
    cu_address at = start;
    for (mapping *each; result == CU_OK && (each = next_mapping(&at, end));) {
        if (each->is_mapped)
            continue;
        if (each->addresses.start < start || at > end)
            return CU_E_INVALID_VALUE;
        if (each->addresses.start > start)
            result = BARE(cuMemUnmap, start, each->addresses.start - start);
        start = at;
        if (start == end)
            return result;
    }
    return result == CU_OK ? BARE(cuMemUnmap, start, end - start) : result;
}

cu_result movable_unmap(cu_address address, size_t bytes)
{
    movable_lock();
    cu_address end = address + bytes;
    cu_result result = unmap_for_real(address, end);
    for (mapping *each; result == CU_OK && (each = next_mapping(&address, end)); free(each)) {
        ranges_remove(&mappings, &each->addresses);
        each->segment->mappings--;
        drop_if_unused(each->segment);
        free(each->access.items);
    }
    movable_unlock();
    return result;
}

cu_result movable_retain(cu_segment *handle, void *address)
{
    movable_lock();
    const mapping *entry = handle ? ranges_find(&mappings, (uintptr_t)address, 1) : NULL;
    if (entry) {
        entry->segment->handles++;
        *handle = entry->segment->stand_in.start;
    }
    movable_unlock();
    return entry ? CU_OK : BARE(cuMemRetainAllocationHandle, handle, address);
}

cu_segment movable_real_handle(cu_segment handle, unsigned reason)
{
    movable_lock();
    segment *self = ranges_find(&segments, handle, 1);
    if (self) {
        fix(self, reason);
        handle = self->real;
    }
    movable_unlock();
    return handle;
}

cu_result movable_export(void *shared, cu_segment handle, int kind, uint64_t flags)
{
    cu_result result =
        BARE(cuMemExportToShareableHandle, shared, movable_real_handle(handle, 0), kind, flags);
    if (result == CU_OK)
        movable_real_handle(handle, STAYS_SHARED);
    return result;
}

static bool note_access(mapping *self, cu_access access)
{
    for (size_t i = 0; i < self->access.count; i++) {
        cu_access *known = &self->access.items[i];
        if (known->location.type == access.location.type &&
            known->location.id == access.location.id) {
            *known = access;
            return true;
        }
    }
    return ARRAY_PUSH(&self->access, access);
}

cu_result movable_note_access(cu_address address, size_t bytes, const cu_access *access,
                              size_t count)
{
    bool is_noted = true;
    movable_lock();
    cu_address end = address + bytes;
    for (mapping *each; (each = next_mapping(&address, end));)
        for (size_t i = 0; i < count; i++)
            is_noted &= note_access(each, access[i]);
    movable_unlock();
    return is_noted ? CU_OK : CU_E_OUT_OF_MEMORY;
}

bool movable_contains(cu_address address)
{
    movable_lock();
    bool is_ours = ranges_find(&mappings, address, 1);
    movable_unlock();
    return is_ours;
}

void movable_fix(cu_address address, uint64_t bytes, unsigned reason)
{
    if (!movable_contains(address))
        return;
    movable_lock();
    cu_address end = address + bytes;
    for (mapping *each; (each = next_mapping(&address, end));)
        fix(each->segment, reason);
    movable_unlock();
}

static bool has_rdma_device_open(void)
{
    static const char verbs[] = "/dev/infiniband/uverbs";
    DIR *descriptors = opendir("/proc/self/fd");
    int folder_fd = descriptors ? dirfd(descriptors) : -1;
    bool is_open = folder_fd < 0;
    for (const struct dirent *each; !is_open && (each = readdir(descriptors));) {
        char path[64] = "";
        is_open = readlinkat(folder_fd, each->d_name, path, sizeof path - 1) > 0 &&
                  (strncmp(path, verbs, strlen(verbs)) == 0 || strcmp(path, "/dev/gdrdrv") == 0);
    }
    if (descriptors)
        closedir(descriptors);
    return is_open;
}

static void fix_if_for_rdma(void *unused, void *record)
{
    (void)unused;
    segment *self = record;
    if (self->options.is_for_rdma && !self->is_only_host)
        fix(self, STAYS_FOR_RDMA);
}

/* Registering by address makes no call to the driver, but works only on segments made for it. */
void movable_fix_for_rdma(void)
{
    if (!has_rdma_device_open())
        return;
    movable_lock();
    ranges_each(&segments, fix_if_for_rdma, NULL);
    movable_unlock();
}

void movable_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    segments = mappings = (range_map){0};
    memset(sums, 0, sizeof sums);
}
