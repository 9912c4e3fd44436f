/* The stand-in for libnvidia-ml. */
#include "books.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#pragma GCC visibility push(default)
#define X(symbol, parameters) ml_result symbol parameters;
NVML_HOOKED_CALLS(X)
NVML_OTHER_CALLS(X)
#undef X
#pragma GCC visibility pop

struct ml_device_object {
    char unused;
};

static struct ml_device_object devices[FAKE_MAX_CARDS];
static atomic_bool is_initialised;

static int card_of(ml_device device)
{
    return (int)(device - devices);
}

ml_result nvmlInit_v2(void)
{
    is_initialised = books_open();
    return is_initialised ? ML_OK : ML_E_DRIVER_NOT_LOADED;
}

ml_result nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = (unsigned)books_card_count();
    return is_initialised ? ML_OK : ML_E_UNINITIALIZED;
}

ml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, ml_device *device)
{
    if (index >= (unsigned)books_card_count())
        return ML_E_INVALID_ARGUMENT;
    *device = &devices[books_card_count() - 1 - (int)index];
    return ML_OK;
}

ml_result nvmlDeviceGetHandleByUUID(const char *uuid, ml_device *device)
{
    for (int card = 0; card < books_card_count(); card++) {
        char own[FAKE_UUID_BYTES];
        books_uuid(card, own);
        *device = &devices[card];
        if (strcmp(own, uuid) == 0)
            return ML_OK;
    }
    return ML_E_NOT_FOUND;
}

ml_result nvmlDeviceGetUUID(ml_device device, char *uuid, unsigned bytes)
{
    if (bytes < FAKE_UUID_BYTES)
        return ML_E_INSUFFICIENT_SIZE;
    books_uuid(card_of(device), uuid);
    return ML_OK;
}

ml_result nvmlDeviceGetName(ml_device device, char *name, unsigned bytes)
{
    snprintf(name, bytes, "Test card %d", card_of(device));
    return ML_OK;
}

ml_result nvmlDeviceGetMemoryInfo(ml_device device, ml_memory *memory)
{
    if (books_are_unified())
        return ML_E_NOT_SUPPORTED;
    memory->total = books_total_bytes(card_of(device));
    memory->free = books_free_bytes(card_of(device));
    memory->used = memory->total - memory->free;
    return ML_OK;
}

ml_result nvmlDeviceGetMemoryInfo_v2(ml_device device, ml_memory_v2 *memory)
{
    if (memory->version != ML_MEMORY_V2)
        return ML_E_VERSION_MISMATCH;
    ml_memory plain = {0};
    ml_result result = nvmlDeviceGetMemoryInfo(device, &plain);
    *memory = (ml_memory_v2){ML_MEMORY_V2, plain.total, FAKE_DRIVER_BYTES, plain.free,
                             plain.used - FAKE_DRIVER_BYTES};
    return result;
}

ml_result nvmlDeviceGetComputeRunningProcesses_v2(ml_device device, unsigned *count,
                                                  ml_process *processes)
{
    unsigned capacity = *count;
    *count = books_processes(card_of(device), processes, capacity);
    return *count <= capacity ? ML_OK : ML_E_INSUFFICIENT_SIZE;
}

ml_result nvmlDeviceGetGraphicsRunningProcesses_v2(ml_device device, unsigned *count,
                                                   ml_process *processes)
{
    (void)device;
    (void)processes;
    *count = 0;
    return ML_OK;
}
