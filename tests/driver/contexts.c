/* Devices, contexts and modules. */
#include "fake.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONTEXT_BYTES (518 * MIB)
#define DEFAULT_STACK_BYTES 1024
#define RESIDENT_THREADS (UINT64_C(132) * 2048)
#define MAX_CONTEXT_DEPTH 16
#define CU_E_ILLEGAL_ADDRESS 700

struct cu_module_object {
    int card;
    uint64_t bytes;
};

static _Atomic bool is_shutting_down;
pthread_mutex_t fake_mutex = PTHREAD_MUTEX_INITIALIZER;
static int visible[FAKE_MAX_CARDS];
static int visible_count;
static struct cu_context_object primaries[FAKE_MAX_CARDS];
static _Thread_local cu_context stack[MAX_CONTEXT_DEPTH];
static _Thread_local unsigned depth;
static unsigned calls_until_failure;
static bool has_failed;
static _Atomic unsigned failed_unmaps;
static _Atomic unsigned calls;
static bool fails_any;
static pthread_t spared_thread;
static bool is_dead[FAKE_MAX_CARDS];

void *fake_new(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

cu_context fake_context(void)
{
    return depth > 0 && stack[depth - 1]->is_active ? stack[depth - 1] : NULL;
}

int fake_card(cu_device device)
{
    return device >= 0 && device < visible_count ? visible[device] : -1;
}

void fake_kill_context(void)
{
    pthread_mutex_lock(&fake_mutex);
    is_dead[fake_context()->card] = true;
    pthread_mutex_unlock(&fake_mutex);
}

/* As seen on an H200. */
static bool works_when_dead(const char *name)
{
    static const char *const prefixes[] = {
        "cuCtxDestroy", "cuCtxGetCurrent", "cuCtxGetDevice",
        "cuCtxPop",     "cuCtxPush",       "cuDevice",
        "cuMemAddress", "cuMemCreate",     "cuMemGetAllocationGranularity",
        "cuMemMap",     "cuMemRelease",    "cuMemSetAccess",
        "cuMemUnmap",   "cuPointerGet",    "cuThreadExchange"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

__attribute__((destructor)) static void shut_down(void)
{
    if (!hardware_has_fault('x'))
        return;
    is_shutting_down = true;
    hardware_note_fault('X');
    usleep(700 * 1000);
}

cu_result fake_enter(const char *name, unsigned needs)
{
    if (is_shutting_down)
        abort();
    pthread_mutex_lock(&fake_mutex);
    calls++;
    if (visible_count == 0)
        return CU_E_NOT_INITIALIZED;
    if (needs & NEEDS_CONTEXT && !fake_context())
        return CU_E_INVALID_CONTEXT;
    if (fake_context() && is_dead[fake_context()->card] && !works_when_dead(name))
        return CU_E_ILLEGAL_ADDRESS;
    if (needs & UNSAFE_IN_CAPTURE && captures_break())
        return CU_E_CAPTURE_UNSUPPORTED;
    bool may_fail =
        fails_any ? !pthread_equal(pthread_self(), spared_thread) : needs & MAY_BE_FAILED;
    if (may_fail && calls_until_failure > 0 && --calls_until_failure == 0) {
        has_failed = true;
        failed_unmaps += strcmp(name, "cuMemUnmap") == 0;
        return CU_E_OUT_OF_MEMORY;
    }
    return CU_OK;
}

void fake_leave(const cu_result *unused)
{
    (void)unused;
    pthread_mutex_unlock(&fake_mutex);
}

unsigned fake_calls(void)
{
    return calls;
}

/* Returns whether the last one fired. */
static bool arm(unsigned n, bool is_any)
{
    pthread_mutex_lock(&fake_mutex);
    bool has_fired = has_failed;
    calls_until_failure = n;
    has_failed &= n == 0;
    fails_any = is_any;
    spared_thread = pthread_self();
    pthread_mutex_unlock(&fake_mutex);
    return has_fired;
}

void fake_fail_call(unsigned n)
{
    arm(n, false);
}

void fake_fail_any_call(unsigned n)
{
    arm(n, true);
}

unsigned fake_failed_unmaps(void)
{
    return failed_unmaps;
}

bool fake_disarm(void)
{
    return arm(0, false);
}

static int find_card(const char *name, size_t length)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool is_by_bus = order && strcmp(order, "PCI_BUS_ID") == 0;
    int index = 0;
    for (int place = 0; place < hardware_card_count() && length > 0; place++) {
        int card = is_by_bus ? hardware_card_count() - 1 - place : place;
        char uuid[FAKE_UUID_BYTES];
        hardware_uuid(card, uuid);
        if (hardware_has_fault('c') && hardware_has_fault('0' + card))
            continue;
        if ((length == 1 && *name == '0' + index) || (length > 4 && !strncmp(uuid, name, length)))
            return card;
        index++;
    }
    return -1;
}

static void apply_mask(const char *mask)
{
    for (mask = mask ? mask : "0,1,2,3,4,5,6,7"; visible_count < FAKE_MAX_CARDS;) {
        size_t length = strcspn(mask, ",");
        int card = find_card(mask, length);
        if (card < 0)
            return;
        visible[visible_count++] = card;
        mask += length + (mask[length] == ',');
    }
}

cu_result cuInit(unsigned flags)
{
    pthread_mutex_lock(&fake_mutex);
    if (visible_count == 0 && flags == 0 && hardware_open())
        apply_mask(getenv("CUDA_VISIBLE_DEVICES"));
    cu_result result = visible_count > 0 ? CU_OK : CU_E_NO_DEVICE;
    pthread_mutex_unlock(&fake_mutex);
    return result;
}

cu_result cuGetErrorName(cu_result result, const char **name)
{
    *name = result == CU_E_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return *name ? CU_OK : CU_E_INVALID_VALUE;
}

cu_result cuDeviceGetCount(int *count)
{
    ENTER(NEEDS_INIT);
    *count = visible_count;
    return CU_OK;
}

cu_result cuDeviceGetUuid(cu_uuid *uuid, cu_device device)
{
    ENTER_DEVICE(device);
    *uuid = (cu_uuid){{hardware_uuid_byte(card)}};
    return CU_OK;
}

cu_result cuDeviceGetName(char *name, int bytes, cu_device device)
{
    ENTER_DEVICE(device);
    snprintf(name, (size_t)bytes, "Test card %d", card);
    return CU_OK;
}

cu_result cuDeviceGetPCIBusId(char *bus_id, int bytes, cu_device device)
{
    ENTER_DEVICE(device);
    snprintf(bus_id, (size_t)bytes, "0000:F%d:00.0", hardware_card_count() - 1 - card);
    return CU_OK;
}

cu_result cuDriverGetVersion(int *version)
{
    *version = DRIVER_VERSION;
    return CU_OK;
}

cu_result cuDeviceGetAttribute(int *value, int attribute, cu_device device)
{
    ENTER_DEVICE(device);
    *value = attribute == CU_ATTRIBUTE_INTEGRATED ? hardware_is_unified()
                                                  : !getenv("FAKE_GPU_NO_VIRTUAL_MEMORY");
    return attribute == CU_ATTRIBUTE_INTEGRATED || attribute == CU_ATTRIBUTE_VIRTUAL_MEMORY ||
                   attribute == CU_ATTRIBUTE_SHARES_DESCRIPTORS
               ? CU_OK
               : CU_E_INVALID_VALUE;
}

/* The first two cards reach each other, and no others do. */
cu_result cuDeviceCanAccessPeer(int *can_access, cu_device device, cu_device peer)
{
    ENTER_DEVICE(device);
    *can_access = card + fake_card(peer) == 1;
    return fake_card(peer) < 0 ? CU_E_INVALID_DEVICE : CU_OK;
}

cu_result cuDeviceTotalMem_v2(size_t *bytes, cu_device device)
{
    ENTER_DEVICE(device);
    *bytes = hardware_total_bytes(card) - FAKE_DRIVER_BYTES;
    return CU_OK;
}

cu_result cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    ENTER(NEEDS_CONTEXT);
    *free_bytes = hardware_free_bytes(fake_context()->card);
    *total_bytes = hardware_total_bytes(fake_context()->card) - FAKE_DRIVER_BYTES;
    return CU_OK;
}

static uint64_t context_bytes(uint64_t stack_bytes)
{
    return CONTEXT_BYTES + sub_or_zero(stack_bytes, DEFAULT_STACK_BYTES) * RESIDENT_THREADS;
}

static bool activate(cu_context context, cu_device device)
{
    int card = fake_card(device);
    if (!hardware_allocate(card, LISTED, CONTEXT_BYTES))
        return false;
    context->device = device;
    context->card = card;
    context->is_active = true;
    context->stack_bytes = DEFAULT_STACK_BYTES;
    hardware_count_contexts(card, 1);
    return true;
}

static void deactivate(cu_context context)
{
    if (!context->is_active)
        return;
    linear_drop_context(context);
    pinned_drop_context(context);
    events_drop_context(context);
    hardware_release(context->card, LISTED, context_bytes(context->stack_bytes));
    hardware_count_contexts(context->card, -1);
    context->is_active = false;
}

cu_result cuDevicePrimaryCtxRetain(cu_context *context, cu_device device)
{
    ENTER_DEVICE(device);
    if (!primaries[card].is_active && !activate(&primaries[card], device))
        return CU_E_OUT_OF_MEMORY;
    primaries[card].retains++;
    *context = &primaries[card];
    return CU_OK;
}

cu_result cuDevicePrimaryCtxRelease_v2(cu_device device)
{
    ENTER_DEVICE(device);
    if (primaries[card].retains == 0)
        return CU_E_INVALID_CONTEXT;
    if (--primaries[card].retains == 0)
        deactivate(&primaries[card]);
    return CU_OK;
}

cu_result cuDevicePrimaryCtxRelease(cu_device device)
{
    return cuDevicePrimaryCtxRelease_v2(device);
}

cu_result cuDevicePrimaryCtxReset_v2(cu_device device)
{
    ENTER_DEVICE(device);
    deactivate(&primaries[card]);
    return CU_OK;
}

cu_result cuDevicePrimaryCtxReset(cu_device device)
{
    return cuDevicePrimaryCtxReset_v2(device);
}

cu_result cuDevicePrimaryCtxGetState(cu_device device, unsigned *flags, int *is_active)
{
    ENTER_DEVICE(device);
    *flags = 0;
    *is_active = primaries[card].is_active;
    return CU_OK;
}

/* Contexts are never freed, so that a stale handle is an error and not a crash. */
cu_result cuCtxCreate_v2(cu_context *context, unsigned flags, cu_device device)
{
    static struct cu_context_object created[256];
    static size_t count;
    ENTER_DEVICE(device);
    if (flags || depth == MAX_CONTEXT_DEPTH || count == COUNT_OF(created))
        return CU_E_INVALID_VALUE;
    if (!activate(&created[count], device))
        return CU_E_OUT_OF_MEMORY;
    *context = stack[depth++] = &created[count++];
    return CU_OK;
}

cu_result cuCtxCreate_v3(cu_context *context, void *affinity, int count, unsigned flags,
                         cu_device device)
{
    return affinity || count ? CU_E_NOT_SUPPORTED : cuCtxCreate_v2(context, flags, device);
}

cu_result cuCtxCreate_v4(cu_context *context, void *options, unsigned flags, cu_device device)
{
    return options ? CU_E_NOT_SUPPORTED : cuCtxCreate_v2(context, flags, device);
}

cu_result cuCtxDestroy_v2(cu_context context)
{
    ENTER(NEEDS_INIT);
    if (!context || !context->is_active || context->retains)
        return CU_E_INVALID_CONTEXT;
    deactivate(context);
    depth -= depth > 0 && stack[depth - 1] == context;
    return CU_OK;
}

cu_result cuDeviceGetDevResource(cu_device device, cu_resource *resource, int type)
{
    ENTER_DEVICE(device);
    *resource = (cu_resource){{CU_RESOURCE_SM}};
    return type == CU_RESOURCE_SM ? CU_OK : CU_E_INVALID_VALUE;
}

cu_result cuDevSmResourceSplitByCount(cu_resource *parts, unsigned *count, const cu_resource *whole,
                                      cu_resource *rest, unsigned flags, unsigned least)
{
    *count = 1;
    *parts = *whole;
    return rest || flags || !least ? CU_E_NOT_SUPPORTED : CU_OK;
}

cu_result cuDevResourceGenerateDesc(void **description, cu_resource *resources, unsigned count)
{
    *description = resources;
    return count == 1 ? CU_OK : CU_E_NOT_SUPPORTED;
}

/* It holds the primary context, which owns what is allocated in it and waits for its work too. */
cu_result cuGreenCtxCreate(cu_green_context *green, void *description, cu_device device,
                           unsigned flags)
{
    static struct cu_context_object created[64];
    static _Atomic size_t count;
    size_t index = count++;
    cu_context primary;
    if (!description || flags != CU_GREEN_HAS_DEFAULT_STREAM || index >= COUNT_OF(created))
        return CU_E_INVALID_VALUE;
    cu_result result = cuDevicePrimaryCtxRetain(&primary, device);
    if (result != CU_OK)
        return result;
    created[index] = (struct cu_context_object){
        .device = device, .card = primary->card, .is_active = true, .primary = primary};
    *green = (cu_green_context)&created[index];
    return CU_OK;
}

cu_result cuCtxFromGreenCtx(cu_context *context, cu_green_context green)
{
    ENTER(NEEDS_INIT);
    *context = (cu_context)green;
    return green && (*context)->is_active ? CU_OK : CU_E_INVALID_CONTEXT;
}

cu_result cuGreenCtxDestroy(cu_green_context green)
{
    cu_context context;
    cu_result result = cuCtxFromGreenCtx(&context, green);
    if (result != CU_OK)
        return result;
    context->is_active = false;
    return cuDevicePrimaryCtxRelease_v2(context->device);
}

cu_result cuCtxGetFlags(unsigned *flags)
{
    ENTER(NEEDS_CONTEXT);
    *flags = fake_context()->flags | CU_CONTEXT_MAPS_HOST;
    return CU_OK;
}

cu_result cuCtxSetFlags(unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    fake_context()->flags = flags;
    return CU_OK;
}

cu_result cuCtxPushCurrent_v2(cu_context context)
{
    ENTER(NEEDS_INIT);
    if (!context || depth == MAX_CONTEXT_DEPTH)
        return CU_E_INVALID_VALUE;
    stack[depth++] = context;
    return CU_OK;
}

cu_result cuCtxPopCurrent_v2(cu_context *context)
{
    ENTER(NEEDS_INIT);
    if (depth == 0)
        return CU_E_INVALID_CONTEXT;
    *context = stack[--depth];
    return CU_OK;
}

cu_result cuCtxSetCurrent(cu_context context)
{
    depth -= depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : CU_OK;
}

cu_result cuCtxGetCurrent(cu_context *context)
{
    ENTER(NEEDS_INIT);
    *context = depth > 0 ? stack[depth - 1] : NULL;
    return CU_OK;
}

cu_result cuCtxGetDevice(cu_device *device)
{
    ENTER(NEEDS_CONTEXT);
    *device = fake_context()->device;
    return CU_OK;
}

cu_result cuCtxGetLimit(size_t *value, int limit)
{
    ENTER(NEEDS_CONTEXT);
    *value = fake_context()->stack_bytes;
    return limit == CU_LIMIT_STACK_BYTES ? CU_OK : CU_E_NOT_SUPPORTED;
}

cu_result cuCtxSetLimit(int limit, size_t value)
{
    ENTER(NEEDS_CONTEXT);
    cu_context context = fake_context();
    uint64_t before = context_bytes(context->stack_bytes);
    if (limit != CU_LIMIT_STACK_BYTES)
        return CU_E_NOT_SUPPORTED;
    if (!hardware_allocate(context->card, LISTED, sub_or_zero(context_bytes(value), before)))
        return CU_E_OUT_OF_MEMORY;
    hardware_release(context->card, LISTED, sub_or_zero(before, context_bytes(value)));
    context->stack_bytes = value;
    return CU_OK;
}

/* A module is PTX text, and takes as much as the first array that it declares. */
cu_result cuModuleLoadData(cu_module *module, const void *image)
{
    ENTER(NEEDS_CONTEXT);
    const char *array = strchr(image, '[');
    uint64_t bytes = round_up(array ? strtoull(array + 1, NULL, 10) : 1, PAGE_BYTES);
    if (!hardware_allocate(fake_context()->card, LISTED, bytes))
        return CU_E_OUT_OF_MEMORY;
    *module = fake_new(sizeof **module);
    **module = (struct cu_module_object){fake_context()->card, bytes};
    return CU_OK;
}

cu_result cuModuleLoadDataEx(cu_module *module, const void *image, unsigned count, int *options,
                             void **values)
{
    return count || options || values ? CU_E_NOT_SUPPORTED : cuModuleLoadData(module, image);
}

cu_result cuModuleLoadFatBinary(cu_module *module, const void *image)
{
    return cuModuleLoadData(module, image);
}

cu_result cuModuleLoad(cu_module *module, const char *path)
{
    char image[1024] = "";
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(image, 1, sizeof image - 1, file) : 0;
    if (file)
        fclose(file);
    return length ? cuModuleLoadData(module, image) : CU_E_INVALID_VALUE;
}

cu_result cuModuleUnload(cu_module module)
{
    ENTER(NEEDS_CONTEXT);
    hardware_release(module->card, LISTED, module->bytes);
    free(module);
    return CU_OK;
}
