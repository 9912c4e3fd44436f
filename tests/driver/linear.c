/* Linear memory, arrays and copies. Device addresses are real ones, and cost RAM only if touched.
 */
#include "fake.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ALIGNMENT 512

typedef struct allocation {
    char *memory;
    uint64_t bytes;
    fake_listing listing;
    cu_context context;
    struct allocation *next;
    uint64_t asked_bytes;
    uint64_t id;
    bool syncs_copies;
} allocation;

static allocation *allocations;

static bool is_small(uint64_t bytes, fake_listing listing)
{
    return bytes < PAGE_BYTES && listing == LISTED;
}

static uint64_t pages_between(uint64_t low, uint64_t high)
{
    return round_up(high, PAGE_BYTES) - round_up(low, PAGE_BYTES);
}

static cu_result allocate(cu_address *address, uint64_t bytes, fake_listing listing)
{
    ENTER(NEEDS_CONTEXT | MAY_BE_FAILED | UNSAFE_IN_CAPTURE);
    if (!address || bytes == 0)
        return CU_E_INVALID_VALUE;
    static uint64_t latest_id;
    cu_context context = fake_context()->primary ? fake_context()->primary : fake_context();
    uint64_t asked_bytes = bytes;
    bytes = round_up(bytes, ALIGNMENT);
    uint64_t shared = is_small(bytes, listing) ? context->small_bytes : 0;
    if (!hardware_allocate(context->card, listing, pages_between(shared, shared + bytes)))
        return CU_E_OUT_OF_MEMORY;
    context->small_bytes += is_small(bytes, listing) ? bytes : 0;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    allocation *self = fake_new(sizeof *self);
    *self =
        (allocation){memory, bytes, listing, context, allocations, asked_bytes, ++latest_id, false};
    allocations = self;
    *address = (uintptr_t)memory;
    return CU_OK;
}

static void release(allocation **link)
{
    allocation *self = *link;
    *link = self->next;
    uint64_t shared = 0;
    if (is_small(self->bytes, self->listing))
        shared = self->context->small_bytes -= self->bytes;
    hardware_release(self->context->card, self->listing,
                     pages_between(shared, shared + self->bytes));
    munmap(self->memory, self->bytes);
    free(self);
}

bool linear_free(cu_address address)
{
    allocation **link = &allocations;
    while (*link && (uintptr_t)(*link)->memory != address)
        link = &(*link)->next;
    if (!*link)
        return false;
    release(link);
    return true;
}

void linear_drop_context(cu_context context)
{
    for (allocation **link = &allocations; *link;) {
        if ((*link)->context == context)
            release(link);
        else
            link = &(*link)->next;
    }
}

bool linear_contains(cu_address address, size_t bytes)
{
    for (const allocation *each = allocations; each; each = each->next)
        if (address >= (uintptr_t)each->memory &&
            address + bytes <= (uintptr_t)each->memory + each->bytes)
            return true;
    return false;
}

static allocation *find(cu_address address)
{
    allocation *self = allocations;
    while (self && address - (uintptr_t)self->memory >= self->asked_bytes)
        self = self->next;
    return self;
}

fake_extent linear_describe(cu_address address)
{
    const allocation *self = find(address);
    if (!self)
        return (fake_extent){0};
    return (fake_extent){CU_MEMORY_DEVICE, self->listing == UNLISTED, (uintptr_t)self->memory,
                         self->asked_bytes};
}

fake_owner linear_owner(cu_address address)
{
    allocation *self = find(address);
    if (!self)
        return (fake_owner){0};
    return (fake_owner){.id = self->id,
                        .device = self->context->device,
                        .start = (uintptr_t)self->memory,
                        .bytes = self->asked_bytes,
                        .context = self->context,
                        .syncs_copies = &self->syncs_copies,
                        .allowed_devices = ~0U};
}

cu_result cuMemAlloc_v2(cu_address *address, size_t bytes)
{
    return allocate(address, bytes, LISTED);
}

cu_result cuMemAllocPitch_v2(cu_address *address, size_t *pitch, size_t width_bytes, size_t height,
                             unsigned element_bytes)
{
    if (element_bytes != 4 && element_bytes != 8 && element_bytes != 16)
        return CU_E_INVALID_VALUE;
    *pitch = round_up(width_bytes, ALIGNMENT);
    return allocate(address, *pitch * height, LISTED);
}

cu_result cuMemAllocManaged(cu_address *address, size_t bytes, unsigned flags)
{
    return flags == 1 || flags == 2 ? allocate(address, bytes, UNLISTED) : CU_E_INVALID_VALUE;
}

cu_result cuMemFree_v2(cu_address address)
{
    ENTER(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    return !address || linear_free(address) || pools_free(address, NULL) ? CU_OK
                                                                         : CU_E_INVALID_VALUE;
}

cu_result cuMipmappedArrayCreate(cu_array *array, const cu_shape_3d *shape, unsigned levels)
{
    if (shape->format != CU_FORMAT_FLOAT || shape->flags)
        return CU_E_NOT_SUPPORTED;
    uint64_t bytes = 0;
    for (unsigned level = 0; level < levels; level++)
        bytes += max_u64(shape->width >> level, 1) * max_u64(shape->height >> level, 1) *
                 max_u64(shape->depth >> level, 1) * shape->channels * sizeof(float);
    cu_address address = 0;
    cu_result result = allocate(&address, bytes, LISTED);
    *array = (cu_array)(uintptr_t)address;
    return result;
}

cu_result cuArray3DCreate_v2(cu_array *array, const cu_shape_3d *shape)
{
    return cuMipmappedArrayCreate(array, shape, 1);
}

cu_result cuArrayCreate_v2(cu_array *array, const cu_shape_2d *shape)
{
    return cuArray3DCreate_v2(
        array, &(cu_shape_3d){shape->width, shape->height, 0, shape->format, shape->channels, 0});
}

cu_result cuArrayDestroy(cu_array array)
{
    return cuMemFree_v2((uintptr_t)array);
}

cu_result cuMipmappedArrayDestroy(cu_array array)
{
    return cuMemFree_v2((uintptr_t)array);
}

static cu_result copy(void *to, const void *from, cu_address on_device, size_t bytes)
{
    ENTER(NEEDS_CONTEXT);
    if (!linear_contains(on_device, bytes) && !mapped_contains(on_device, bytes))
        return CU_E_INVALID_VALUE;
    memcpy(to, from, bytes);
    return CU_OK;
}

cu_result cuMemcpyHtoD_v2(cu_address to, const void *from, size_t bytes)
{
    return copy((void *)(uintptr_t)to, from, to, bytes);
}

cu_result cuMemcpyDtoH_v2(void *to, cu_address from, size_t bytes)
{
    return copy(to, (const void *)(uintptr_t)from, from, bytes);
}
