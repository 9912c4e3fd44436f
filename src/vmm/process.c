#include "vmm/process.h"

#include "vmm/exports.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const cuda_api *_Atomic vmm_driver;
void (*vmm_release_pieces)(struct piece_list *pieces);

/* It may be taken with the preload's accounts locked. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static segment_table table;

/* Written with the lock, and read without it. */
static struct {
    _Atomic uint64_t created_bytes;
    _Atomic uint64_t movable_bytes;
    _Atomic uint64_t swapped_bytes;
    _Atomic uint64_t lost_bytes;
    _Atomic uint64_t staying_bytes;
    atomic_uint stays;
} usage[MAX_ORDINALS];

segment_table *vmm_lock(void)
{
    pthread_mutex_lock(&mutex);
    return &table;
}

void vmm_unlock(void)
{
    table_check(&table);
    pthread_mutex_unlock(&mutex);
}

/* For a segment that was created movable. */
static _Atomic uint64_t *sum_of(const segment *self)
{
    cu_device card = segment_card(self);
    if (self->stays)
        return &usage[card].staying_bytes;
    if (self->is_lost)
        return &usage[card].lost_bytes;
    return self->state == SEGMENT_SWAPPED ? &usage[card].swapped_bytes : &usage[card].movable_bytes;
}

/* `sign` is 1 for a segment that comes, and -1 for one that goes. */
static void add_to_usage(const segment *self, int sign)
{
    if (!self->is_internal)
        usage[segment_card(self)].created_bytes += sign * self->memory.bytes;
    if (self->is_movable)
        *sum_of(self) += sign * self->memory.bytes;
}

void vmm_set_state(segment *changed, segment_state state)
{
    *sum_of(changed) -= changed->memory.bytes;
    changed->state = state;
    *sum_of(changed) += changed->memory.bytes;
}

void vmm_set_lost(segment *changed)
{
    vmm_lock();
    *sum_of(changed) -= changed->memory.bytes;
    changed->is_lost = changed->state == SEGMENT_SWAPPED;
    *sum_of(changed) += changed->memory.bytes;
    vmm_unlock();
}

static void update_stays(segment *self)
{
    *sum_of(self) -= self->memory.bytes;
    self->stays = self->stays_for_good | (self->pins ? STAYS_SHARED : 0);
    usage[segment_card(self)].stays |= self->stays;
    *sum_of(self) += self->memory.bytes;
}

static void keep_on_card(segment *self, unsigned reason)
{
    if (!self->is_movable || self->is_lost || !reason)
        return;
    self->stays_for_good |= reason;
    update_stays(self);
}

void vmm_pin(cu_segment handle, int change)
{
    segment *self = table_find_segment(vmm_lock(), handle);
    if (self && self->is_movable && !self->is_lost) {
        self->pins += change;
        update_stays(self);
    }
    vmm_unlock();
}

vmm_usage vmm_usage_of(cu_device card)
{
    uint64_t staying_bytes = usage[card].staying_bytes;
    return (vmm_usage){.created_bytes = usage[card].created_bytes,
                       .movable_bytes = usage[card].movable_bytes,
                       .swapped_bytes = usage[card].swapped_bytes,
                       .lost_bytes = usage[card].lost_bytes,
                       .staying_bytes = staying_bytes,
                       .stays = staying_bytes ? usage[card].stays : 0};
}

/* A movable segment keeps the driver's handle to the end, since swapping may need to map it. */
static void release_if_unused(segment *self)
{
    if (!segment_is_unused(self))
        return;
    if (self->is_movable && self->state != SEGMENT_SWAPPED)
        (void)DRIVER(cuMemRelease, self->memory.handle);
    if (self->pieces)
        vmm_release_pieces(self->pieces);
    add_to_usage(self, -1);
    table_remove_segment(&table, self);
    if (!exports_adopt(self))
        free(self);
}

static cu_result create(cu_segment *handle, segment wanted, uint64_t flags)
{
    segment *self = malloc(sizeof *self);
    if (!self)
        return CU_E_OUT_OF_MEMORY;
    *self = wanted;
    vmm_lock();
    cu_result result =
        DRIVER(cuMemCreate, &self->memory.handle, self->memory.bytes, &self->options, flags);
    if (result == CU_OK) {
        *handle = self->is_movable ? (uintptr_t)self : self->memory.handle;
        table_add_segment(&table, self, *handle);
        add_to_usage(self, 1);
    } else {
        free(self);
    }
    vmm_unlock();
    return result;
}

static bool is_on_a_card(const cu_segment_options *options)
{
    return options && options->location.type == CU_LOCATION_DEVICE &&
           (unsigned)options->location.id < MAX_ORDINALS;
}

cu_result vmm_create(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                     uint64_t flags)
{
    if (!handle || !is_on_a_card(options))
        return DRIVER(cuMemCreate, handle, bytes, options, flags);
    return create(handle, (segment){.memory.bytes = bytes, .options = *options}, flags);
}

/* Flags that a later driver gives a meaning might not survive a swap. */
cu_result vmm_create_movable(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                             uint64_t flags)
{
    if (!handle || !is_on_a_card(options) || flags)
        return vmm_create(handle, bytes, options, flags);
    return create(handle, (segment){.memory.bytes = bytes, .options = *options, .is_movable = true},
                  0);
}

cu_result vmm_create_internal(cu_segment *handle, size_t bytes, const cu_segment_options *options)
{
    if (!is_on_a_card(options))
        return DRIVER(cuMemCreate, handle, bytes, options, 0);
    segment wanted = {
        .memory.bytes = bytes, .options = *options, .is_movable = true, .is_internal = true};
    return create(handle, wanted, 0);
}

cu_result vmm_release(cu_segment handle)
{
    segment *self = table_find_segment(vmm_lock(), handle);
    cu_result result = !self || !self->is_movable ? DRIVER(cuMemRelease, handle)
                       : self->handles            ? CU_OK
                                                  : CU_E_INVALID_VALUE;
    if (self && result == CU_OK && --self->handles == 0) {
        if (!self->is_movable) /* the driver may give the same value to another segment */
            table_set_handle(&table, self, 0);
        release_if_unused(self);
    }
    vmm_unlock();
    return result;
}

static void remove_mappings(cu_address start, cu_address end)
{
    for (mapping *each; (each = table_find_mapping(&table, start, end)); free(each)) {
        table_remove_mapping(&table, each);
        release_if_unused(each->segment);
        free(each->access.items);
    }
}

static cu_result map(mapping wanted, uint64_t flags)
{
    mapping *added = malloc(sizeof *added);
    if (!added)
        return CU_E_OUT_OF_MEMORY;
    *added = wanted;
    cu_result result = DRIVER(cuMemMap, added->start, added->end - added->start, added->offset,
                              added->segment->memory.handle, flags);
    if (result != CU_OK) {
        free(added);
        return result;
    }
    /* Any that are recorded there were unmapped by a route that we do not see. */
    added->segment->handles++;
    remove_mappings(added->start, added->end);
    added->segment->handles--;
    table_add_mapping(&table, added);
    return CU_OK;
}

cu_result vmm_map(cu_address address, size_t bytes, size_t offset, cu_segment handle,
                  uint64_t flags)
{
    segment *self = table_find_segment(vmm_lock(), handle);
    mapping wanted = {.start = address, .end = address + bytes, .segment = self, .offset = offset};
    cu_result result =
        self ? map(wanted, flags) : DRIVER(cuMemMap, address, bytes, offset, handle, flags);
    vmm_unlock();
    return result;
}

/* The driver has nothing to unmap where a mapping is suspended, so it gets the stretches between.
 */
static cu_result unmap_in_driver(cu_address start, cu_address end)
{
    cu_result result = CU_OK;
    cu_address at = start;
    for (const mapping *each; result == CU_OK && (each = table_find_mapping(&table, at, end));) {
        at = each->end;
        if (each->state != MAPPING_SUSPENDED)
            continue;
        if (each->start < start || each->end > end)
            return CU_E_INVALID_VALUE;
        if (each->start > start)
            result = DRIVER(cuMemUnmap, start, each->start - start);
        start = each->end;
        if (start == end)
            return result;
    }
    return result == CU_OK ? DRIVER(cuMemUnmap, start, end - start) : result;
}

/* One call may unmap many. */
cu_result vmm_unmap(cu_address address, size_t bytes)
{
    vmm_lock();
    cu_result result = unmap_in_driver(address, address + bytes);
    if (result == CU_OK)
        remove_mappings(address, address + bytes);
    vmm_unlock();
    return result;
}

static segment *segment_at(cu_address address)
{
    const mapping *found = table_find_mapping(&table, address, address + 1);
    return found ? found->segment : NULL;
}

cu_result vmm_retain(cu_segment *handle, void *address)
{
    vmm_lock();
    segment *self = handle ? segment_at((uintptr_t)address) : NULL;
    cu_result result = CU_OK;
    if (self && self->is_movable)
        *handle = segment_handle(self);
    else
        result = DRIVER(cuMemRetainAllocationHandle, handle, address);
    if (self && result == CU_OK && self->handles++ == 0 && !self->is_movable) {
        self->memory.handle = *handle;
        table_set_handle(&table, self, *handle);
    }
    vmm_unlock();
    return result;
}

cu_result vmm_export(void *shared, cu_segment handle, int kind, uint64_t flags)
{
    segment *self = table_find_segment(vmm_lock(), handle);
    cu_result result = DRIVER(cuMemExportToShareableHandle, shared,
                              self ? self->memory.handle : handle, kind, flags);
    if (self && result == CU_OK) {
        keep_on_card(self, STAYS_SHARED);
        if (kind == CU_SHARE_AS_DESCRIPTOR)
            exports_tag(self, *(int *)shared);
    }
    vmm_unlock();
    return result;
}

cu_segment vmm_driver_handle(cu_segment handle, unsigned reason)
{
    segment *self = table_find_segment(vmm_lock(), handle);
    if (self) {
        keep_on_card(self, reason);
        handle = self->memory.handle;
    }
    vmm_unlock();
    return handle;
}

cu_result vmm_note_access(cu_address address, size_t bytes, const cu_access *access, size_t count)
{
    bool is_noted = true;
    cu_address end = address + bytes;
    vmm_lock();
    for (mapping *each; (each = table_find_mapping(&table, address, end)); address = each->end)
        for (size_t i = 0; i < count && each->segment->is_movable; i++)
            is_noted &= access_list_set(&each->access, access[i]);
    vmm_unlock();
    return is_noted ? CU_OK : CU_E_OUT_OF_MEMORY;
}

bool vmm_is_movable(cu_address address)
{
    vmm_lock();
    const segment *found = segment_at(address);
    bool is_movable = found && found->is_movable;
    vmm_unlock();
    return is_movable;
}

void vmm_keep_on_card(cu_address address, uint64_t bytes, unsigned reason)
{
    if (!vmm_is_movable(address))
        return;
    cu_address end = address + bytes;
    vmm_lock();
    for (mapping *each; (each = table_find_mapping(&table, address, end)); address = each->end)
        keep_on_card(each->segment, reason);
    vmm_unlock();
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

/* Registering by address makes no call to the driver, but works only on segments made for it. */
void vmm_keep_rdma_on_card(void)
{
    if (!has_rdma_device_open())
        return;
    vmm_lock();
    for (segment *each = NULL; (each = table_next_segment(&table, each));)
        if (each->options.is_for_rdma && each->state == SEGMENT_RESIDENT)
            keep_on_card(each, STAYS_FOR_RDMA);
    vmm_unlock();
}

void vmm_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    table = (segment_table){0};
    memset(usage, 0, sizeof usage);
    exports_reset_in_child();
}
