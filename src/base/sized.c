#include "base/sized.h"

#include "base/arith.h"
#include "base/error.h"

#include <string.h>

static vrl_status declared_size(const void *theirs, const char *type_name, size_t *size)
{
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size || *size > 4 * KIB || *size % sizeof *size != 0)
        return FAIL(VRL_E_INVALID, "struct_size is %zu: set it to sizeof(%s)", *size, type_name);
    return VRL_OK;
}

vrl_status sized_read(const void *theirs, void *ours, size_t our_bytes, const char *type_name)
{
    memset(ours, 0, our_bytes);
    if (!theirs)
        return VRL_OK;
    size_t size;
    vrl_status status = declared_size(theirs, type_name, &size);
    if (status != VRL_OK)
        return status;
    for (size_t i = our_bytes; i < size; i++)
        if (((const char *)theirs)[i])
            return FAIL(VRL_E_INVALID, "%s sets a field that vramlet %s does not have", type_name,
                        VRL_VERSION);
    memcpy(ours, theirs, min_u64(size, our_bytes));
    return VRL_OK;
}

vrl_status sized_write(void *theirs, const void *ours, size_t our_bytes, const char *type_name)
{
    size_t size;
    vrl_status status = declared_size(theirs, type_name, &size);
    if (status != VRL_OK)
        return status;
    memset(theirs, 0, size);
    memcpy(theirs, ours, min_u64(size, our_bytes));
    memcpy(theirs, &size, sizeof size);
    return VRL_OK;
}
