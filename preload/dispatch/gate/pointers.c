#include "pointers.h"

#include "swap/linear.h"
#include "vmm/process.h"

/* What we know of an address. */
typedef struct pointer {
    cu_address address;
    bool is_allocated;
    bool is_linear;
    allocation_info allocation;
    linear_place place;
} pointer;

/* In a gap between allocations the driver is asked about memory that it does not know. */
static pointer look_up(uint64_t *word)
{
    static const char unknown;
    pointer self = {.address = *word};
    self.is_allocated = allocation_find(self.address, &self.allocation);
    self.is_linear = linear_locate(self.address, &self.place);
    if (self.is_linear && !self.is_allocated)
        *word = (uintptr_t)&unknown;
    return self;
}

static bool has_context(void)
{
    cu_context context = NULL;
    return DRIVER(cuCtxGetCurrent, &context) == CU_OK && context;
}

static void correct_linear(const linear_place *place, int attribute, void *answer)
{
    if (attribute == CU_POINTER_SYNCS_COPIES)
        *(unsigned *)answer = place->syncs_copies;
    else if (attribute == CU_POINTER_ACCESS && !has_context())
        *(unsigned *)answer = CU_ACCESS_READ_WRITE;
    else if (attribute == CU_POINTER_MAPPING_START)
        *(uint64_t *)answer = place->mapping_start;
    else if (attribute == CU_POINTER_MAPPING_BYTES)
        *(uint64_t *)answer = place->mapping_bytes;
    else if (attribute == CU_POINTER_MAPPING_ID)
        *(uint64_t *)answer = place->mapping_id;
}

static void correct(const pointer *self, int attribute, void *answer)
{
    const allocation_info *found = &self->allocation;
    if (!self->is_allocated) {
        if (self->is_linear && attribute == CU_POINTER_ON_HOST)
            *(uint64_t *)answer = self->address;
    } else if (attribute == CU_POINTER_CONTEXT) {
        *(cu_context *)answer = found->pool ? NULL : found->context;
    } else if (attribute == CU_POINTER_BUFFER_ID) {
        *(uint64_t *)answer = found->buffer_id;
    } else if (attribute == CU_POINTER_HAS_LEGACY_IPC) {
        *(unsigned *)answer = !found->pool;
    } else if (attribute == CU_POINTER_RANGE_START) {
        *(uint64_t *)answer = found->start;
    } else if (attribute == CU_POINTER_RANGE_BYTES) {
        *(uint64_t *)answer = found->bytes;
    } else if (attribute == CU_POINTER_SHARES_AS) {
        *(uint64_t *)answer = 0;
    } else if (attribute == CU_POINTER_POOL) {
        *(cu_pool *)answer = found->pool;
    } else if (self->is_linear) {
        correct_linear(&self->place, attribute, answer);
    }
}

static cu_result get_attribute(driver_call *call)
{
    pointer asked = look_up(&call->words[2]);
    cu_result result = call_forward(call);
    if (result == CU_OK)
        correct(&asked, (int)call->words[1], (void *)call->words[0]);
    return result;
}

static cu_result get_attributes(driver_call *call)
{
    const int *attributes = (const int *)call->words[1];
    void **answers = (void **)call->words[2];
    pointer asked = look_up(&call->words[3]);
    cu_result result = call_forward(call);
    for (unsigned i = 0; result == CU_OK && i < (unsigned)call->words[0]; i++)
        correct(&asked, attributes[i], answers[i]);
    return result;
}

/* The driver refuses it for mapped memory. */
static cu_result set_attribute(driver_call *call)
{
    const unsigned *value = (const unsigned *)call->words[0];
    pointer asked = look_up(&call->words[2]);
    if (!asked.is_linear || !asked.is_allocated)
        return call_forward(call);
    if (!value || (int)call->words[1] != CU_POINTER_SYNCS_COPIES)
        return CU_E_INVALID_VALUE;
    return linear_sync_copies(asked.address, *value);
}

static cu_result get_range(driver_call *call)
{
    pointer asked = look_up(&call->words[2]);
    cu_result result = call_forward(call);
    if (result == CU_OK && asked.is_allocated && call->words[0])
        *(cu_address *)call->words[0] = asked.allocation.start;
    if (result == CU_OK && asked.is_allocated && call->words[1])
        *(size_t *)call->words[1] = asked.allocation.bytes;
    return result;
}

/* NCCL and UCX take success to mean that the program mapped the memory itself. They would then
 * export one segment as if it were the whole allocation. */
static cu_result retain_handle(driver_call *call)
{
    pointer asked = look_up(&call->words[1]);
    return asked.is_allocated ? CU_E_INVALID_VALUE : call_forward(call);
}

static cu_result get_access(driver_call *call)
{
    pointer asked = look_up(&call->words[2]);
    cu_result result = call_forward(call);
    if (result == CU_OK && asked.is_linear)
        *(uint64_t *)call->words[0] = 0;
    return result;
}

call_handler pointers_handler(const char *name)
{
    static const named_handler handlers[] = {
        {"cuPointerGetAttribute", get_attribute},       {"cuPointerGetAttributes", get_attributes},
        {"cuPointerSetAttribute", set_attribute},       {"cuMemGetAddressRange", get_range},
        {"cuMemRetainAllocationHandle", retain_handle}, {"cuMemGetAccess", get_access}};
    return call_find_handler(name, handlers, COUNT_OF(handlers));
}
