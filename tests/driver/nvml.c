/* The stand-in for libnvidia-ml. */
#include "hardware.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#define X(symbol, parameters) ml_result symbol parameters;
NVML_HOOKED_CALLS(X)
NVML_OTHER_CALLS(X)
#undef X
#pragma GCC visibility pop

#define MAX_LISTED 1024

#define GPU_IS_LOST 15
#define UNKNOWN_ERROR 999

struct ml_device_object {
    char unused;
};

static struct ml_device_object devices[FAKE_MAX_CARDS];
static atomic_bool is_initialised;

static int card_of(ml_device device)
{
    return (int)(device - devices);
}

static bool is_lost(ml_device device)
{
    return hardware_has_fault('n') || hardware_has_fault('0' + card_of(device));
}

ml_result nvmlInit_v2(void)
{
    if (hardware_has_fault('n'))
        return UNKNOWN_ERROR;
    is_initialised = hardware_open();
    return is_initialised ? ML_OK : ML_E_DRIVER_NOT_LOADED;
}

ml_result nvmlDeviceGetCount_v2(unsigned *count)
{
    if (hardware_has_fault('n'))
        return UNKNOWN_ERROR;
    *count = (unsigned)hardware_card_count();
    return is_initialised ? ML_OK : ML_E_UNINITIALIZED;
}

ml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, ml_device *device)
{
    if (index >= (unsigned)hardware_card_count())
        return ML_E_INVALID_ARGUMENT;
    *device = &devices[hardware_card_count() - 1 - (int)index];
    return is_lost(*device) ? UNKNOWN_ERROR : ML_OK;
}

ml_result nvmlDeviceGetHandleByUUID(const char *uuid, ml_device *device)
{
    for (int card = 0; card < hardware_card_count(); card++) {
        char own[FAKE_UUID_BYTES];
        hardware_uuid(card, own);
        *device = &devices[card];
        if (strcmp(own, uuid) == 0)
            return is_lost(*device) ? GPU_IS_LOST : ML_OK;
    }
    return ML_E_NOT_FOUND;
}

ml_result nvmlDeviceGetUUID(ml_device device, char *uuid, unsigned bytes)
{
    if (bytes < FAKE_UUID_BYTES)
        return ML_E_INSUFFICIENT_SIZE;
    hardware_uuid(card_of(device), uuid);
    return ML_OK;
}

ml_result nvmlDeviceGetName(ml_device device, char *name, unsigned bytes)
{
    snprintf(name, bytes, "Test card %d", card_of(device));
    return ML_OK;
}

ml_result nvmlDeviceGetMaxPcieLinkGeneration(ml_device device, unsigned *generation)
{
    *generation = 5;
    return is_lost(device) ? GPU_IS_LOST : ML_OK;
}

ml_result nvmlDeviceGetCurrPcieLinkWidth(ml_device device, unsigned *lanes)
{
    *lanes = 16;
    return is_lost(device) ? GPU_IS_LOST : ML_OK;
}

ml_result nvmlDeviceGetMigMode(ml_device device, unsigned *current, unsigned *pending)
{
    const char *partitioned = getenv("FAKE_GPU_MIG");
    *current = *pending = partitioned && *partitioned == '0' + card_of(device);
    return ML_OK;
}

ml_result nvmlDeviceGetMemoryInfo(ml_device device, ml_memory *memory)
{
    if (is_lost(device))
        return GPU_IS_LOST;
    if (hardware_is_unified())
        return ML_E_NOT_SUPPORTED;
    memory->total = hardware_total_bytes(card_of(device));
    memory->free = hardware_free_bytes(card_of(device));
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

/* Each kind of entry starts as an ml_process_v1 does. */
static ml_result list(ml_device device, fake_work work, unsigned *count, void *entries,
                      size_t entry_bytes)
{
    ml_process all[MAX_LISTED];
    if (is_lost(device))
        return GPU_IS_LOST;
    unsigned capacity = *count;
    *count = hardware_processes(card_of(device), work, all, MAX_LISTED);
    if (*count > capacity || *count > MAX_LISTED)
        return ML_E_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        memcpy((char *)entries + i * entry_bytes, &all[i], min_u64(entry_bytes, sizeof all[i]));
    return ML_OK;
}

#define DEFINE_LIST(symbol, work, entry_type, entry_bytes)                                         \
    ml_result symbol(ml_device device, unsigned *count, entry_type *entries)                       \
    {                                                                                              \
        return list(device, work, count, entries, entry_bytes);                                    \
    }
#define DEFINE_LISTS(kind, work)                                                                   \
    DEFINE_LIST(nvmlDeviceGet##kind##RunningProcesses, work, ml_process_v1, sizeof *entries)       \
    DEFINE_LIST(nvmlDeviceGet##kind##RunningProcesses_v2, work, ml_process, sizeof *entries)       \
    DEFINE_LIST(nvmlDeviceGet##kind##RunningProcesses_v3, work, ml_process, sizeof *entries)       \
    static DEFINE_LIST(list_##kind##_privately, work, void, ML_PRIVATE_PROCESS_BYTES)

DEFINE_LISTS(Compute, WORK_COMPUTE)
DEFINE_LISTS(Graphics, WORK_GRAPHICS)
DEFINE_LISTS(MPSCompute, WORK_MPS)

ml_result nvmlDeviceGetRunningProcessDetailList(ml_device device, ml_process_details *details)
{
    if (details->version != ML_PROCESS_DETAILS_V1)
        return ML_E_VERSION_MISMATCH;
    return list(device, (fake_work)details->mode, &details->count, details->entries,
                sizeof *details->entries);
}

ml_result nvmlInternalGetExportTable(const void **table, const void *id)
{
    static void *const functions[256] = {
        (void *)sizeof functions, [ML_PRIVATE_FIRST_LIST] = (void *)list_Compute_privately,
        (void *)list_Graphics_privately, (void *)list_MPSCompute_privately};
    *table = (const void *)functions;
    return memcmp(id, ML_PRIVATE_TABLE_ID, 16) == 0 ? ML_OK : ML_E_INVALID_ARGUMENT;
}
