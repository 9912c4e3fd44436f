/* Pinned host memory, and advice on unified memory. */
#include "fake.h"

#include <stdlib.h>
#include <sys/mman.h>

#define CU_E_ALREADY_REGISTERED 712

typedef struct pinning {
    char *start;
    size_t bytes;
    bool is_drivers;
    cu_context context;
    struct pinning *next;
} pinning;

static pinning *pinnings;

static pinning **find_overlap(cu_address start, size_t bytes)
{
    pinning **link = &pinnings;
    while (*link && ((uintptr_t)(*link)->start >= start + bytes ||
                     (uintptr_t)(*link)->start + (*link)->bytes <= start))
        link = &(*link)->next;
    return link;
}

static void add(void *start, size_t bytes, bool is_drivers)
{
    pinning *self = fake_new(sizeof *self);
    *self = (pinning){start, bytes, is_drivers, fake_context(), pinnings};
    pinnings = self;
}

static cu_result drop(void *start, bool is_drivers)
{
    ENTER(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    pinning **link = find_overlap((uintptr_t)start, 1);
    pinning *self = *link;
    if (!self || self->start != start || self->is_drivers != is_drivers)
        return is_drivers ? CU_E_INVALID_VALUE : CU_E_NOT_REGISTERED;
    *link = self->next;
    if (is_drivers)
        munmap(start, self->bytes);
    free(self);
    return CU_OK;
}

void pinned_drop_context(cu_context context)
{
    for (pinning **link = &pinnings, *each; (each = *link);) {
        if (each->context != context || each->is_drivers) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        free(each);
    }
}

cu_result cuMemHostAlloc(void **start, size_t bytes, unsigned flags)
{
    ENTER(NEEDS_CONTEXT | MAY_BE_FAILED | UNSAFE_IN_CAPTURE);
    if (flags > CU_PIN_FOR_ALL_CARDS)
        return CU_E_NOT_SUPPORTED;
    *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*start == MAP_FAILED)
        return CU_E_OUT_OF_MEMORY;
    add(*start, bytes, true);
    return CU_OK;
}

cu_result cuMemFreeHost(void *start)
{
    return drop(start, true);
}

cu_result cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags)
{
    ENTER(NEEDS_CONTEXT | MAY_BE_FAILED | UNSAFE_IN_CAPTURE);
    if (!start || !bytes || flags > CU_PIN_FOR_ALL_CARDS)
        return CU_E_INVALID_VALUE;
    if (*find_overlap((uintptr_t)start, bytes))
        return CU_E_ALREADY_REGISTERED;
    add(start, bytes, false);
    return CU_OK;
}

cu_result cuMemHostUnregister(void *start)
{
    return drop(start, false);
}

cu_result cuMemHostGetDevicePointer_v2(cu_address *address, void *start, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    *address = (uintptr_t)start;
    return !flags && *find_overlap(*address, 1) ? CU_OK : CU_E_INVALID_VALUE;
}

uint64_t fake_pinned_bytes(void)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&fake_mutex);
    for (const pinning *each = pinnings; each; each = each->next)
        bytes += each->bytes;
    pthread_mutex_unlock(&fake_mutex);
    return bytes;
}

fake_extent fake_describe(cu_address address)
{
    const pinning *pinned = *find_overlap(address, 1);
    if (pinned)
        return (fake_extent){CU_MEMORY_HOST, false, (uintptr_t)pinned->start, pinned->bytes};
    fake_extent found = linear_describe(address);
    return found.type ? found : mapped_describe(address);
}

/* What was last said of any unified memory: there is one set for all of it. */
static struct {
    int is_read_mostly;
    int place;
    int user;
    int prefetched_to;
} advised = {0, CU_NOWHERE, CU_NOWHERE, CU_NOWHERE};

static bool is_managed(cu_address address, size_t bytes, cu_device device)
{
    return fake_describe(address).is_managed && linear_contains(address, bytes) &&
           (device == CU_THE_HOST || fake_card(device) >= 0);
}

cu_result cuMemPrefetchAsync(cu_address address, size_t bytes, cu_device device, cu_stream stream)
{
    ENTER_STREAM(stream);
    if (!is_managed(address, bytes, device))
        return CU_E_INVALID_VALUE;
    advised.prefetched_to = device;
    return CU_OK;
}

cu_result cuMemAdvise(cu_address address, size_t bytes, int advice, cu_device device)
{
    ENTER(NEEDS_CONTEXT);
    if (!is_managed(address, bytes, device) || advice < 1 || advice > CU_ADVISE_NOT_USED_BY)
        return CU_E_INVALID_VALUE;
    if (advice <= CU_ADVISE_NOT_READ_MOSTLY)
        advised.is_read_mostly = advice == CU_ADVISE_READ_MOSTLY;
    else if (advice <= CU_ADVISE_NO_PLACE)
        advised.place = advice == CU_ADVISE_PLACE ? device : CU_NOWHERE;
    else
        advised.user = advice == CU_ADVISE_USED_BY ? device : CU_NOWHERE;
    return CU_OK;
}

cu_result cuMemRangeGetAttribute(void *answer, size_t answer_bytes, int name, cu_address address,
                                 size_t bytes)
{
    ENTER(NEEDS_CONTEXT);
    int answers[] = {[CU_RANGE_READ_MOSTLY] = advised.is_read_mostly,
                     [CU_RANGE_PLACE] = advised.place,
                     [CU_RANGE_USED_BY] = advised.user,
                     [CU_RANGE_PREFETCHED_TO] = advised.prefetched_to};
    if (!is_managed(address, bytes, CU_THE_HOST) || answer_bytes != sizeof(int) || name < 1 ||
        name > CU_RANGE_PREFETCHED_TO)
        return CU_E_INVALID_VALUE;
    *(int *)answer = answers[name];
    return CU_OK;
}
