/* What the driver says of an address. */
#include "fake.h"

#include <string.h>

fake_owner fake_find_owner(cu_address address)
{
    fake_owner found = linear_owner(address);
    return found.id ? found : mapped_owner(address);
}

static cu_result put(void *answer, uint64_t value, size_t bytes)
{
    memcpy(answer, &value, bytes);
    return CU_OK;
}

static cu_result get_attribute(void *answer, int name, cu_address address)
{
    fake_extent found = fake_describe(address);
    fake_owner owner = fake_find_owner(address);
    switch (name) {
    case CU_POINTER_CONTEXT:
        return put(answer, (uintptr_t)owner.context, 8);
    case CU_POINTER_MEMORY_TYPE:
        return put(answer, found.type, 4);
    case CU_POINTER_SYNCS_COPIES:
        return put(answer, owner.syncs_copies && *owner.syncs_copies, 4);
    case CU_POINTER_BUFFER_ID:
    case CU_POINTER_MAPPING_ID:
        return put(answer, owner.id, 8);
    case CU_POINTER_IS_MANAGED:
        return put(answer, found.is_managed, 4);
    case CU_POINTER_ORDINAL:
        return put(answer, (uint64_t)(owner.id ? owner.device : CU_NOWHERE), 4);
    case CU_POINTER_HAS_LEGACY_IPC:
        return put(answer, owner.context != NULL, 4);
    case CU_POINTER_RANGE_START:
        return put(answer, found.start, 8);
    case CU_POINTER_RANGE_BYTES:
        return put(answer, found.bytes, 8);
    case CU_POINTER_SHARES_AS:
        return put(answer, owner.shares_as, 8);
    case CU_POINTER_POOL:
        return put(answer, 0, 8);
    case CU_POINTER_MAPPING_START:
        return put(answer, owner.start, 8);
    case CU_POINTER_MAPPING_BYTES:
        return put(answer, owner.bytes, 8);
    default:
        return CU_E_NOT_SUPPORTED;
    }
}

cu_result cuPointerGetAttribute(void *answer, int name, cu_address address)
{
    ENTER(NEEDS_INIT);
    return answer && fake_describe(address).type ? get_attribute(answer, name, address)
                                                 : CU_E_INVALID_VALUE;
}

cu_result cuPointerGetAttributes(unsigned count, int *names, void **answers, cu_address address)
{
    ENTER(NEEDS_INIT);
    cu_result result = CU_OK;
    for (unsigned i = 0; i < count && result == CU_OK; i++)
        result = get_attribute(answers[i], names[i], address);
    return result;
}

cu_result cuPointerSetAttribute(const void *value, int name, cu_address address)
{
    ENTER(NEEDS_INIT);
    fake_owner owner = fake_find_owner(address);
    if (owner.id && !owner.syncs_copies)
        return CU_E_NOT_SUPPORTED;
    if (!owner.id || name != CU_POINTER_SYNCS_COPIES)
        return CU_E_INVALID_VALUE;
    *owner.syncs_copies = *(const unsigned *)value;
    return CU_OK;
}

cu_result cuMemGetAddressRange_v2(cu_address *start, size_t *bytes, cu_address address)
{
    ENTER(NEEDS_CONTEXT);
    fake_owner owner = fake_find_owner(address);
    if (owner.id && start)
        *start = owner.start;
    if (owner.id && bytes)
        *bytes = owner.bytes;
    return owner.id ? CU_OK : CU_E_NOT_FOUND;
}
