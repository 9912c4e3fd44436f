/* Every way in which a program can take a card's memory. */
#include "gpu_client.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROW_FLOATS 4096
#define ROW_BYTES (ROW_FLOATS * sizeof(float))

static cu_result free_linear(taken *self)
{
    return cu.cuMemFree_v2(self->address);
}

static cu_result free_async(taken *self)
{
    return self->stream ? cu.cuMemFreeAsync(self->address, self->stream)
                        : cu.cuMemFreeAsync_ptsz(self->address, NULL);
}

static cu_result take_linear(taken *self, const char *route)
{
    size_t pitch;
    self->give_back = strcmp(route, "alloc_freed_async") == 0 ? free_async : free_linear;
    if (strcmp(route, "pitch") == 0)
        return cu.cuMemAllocPitch_v2(&self->address, &pitch, ROW_BYTES - 4, self->bytes / ROW_BYTES,
                                     4);
    if (strcmp(route, "managed") == 0)
        return cu.cuMemAllocManaged(&self->address, self->bytes, 1);
    return cu.cuMemAlloc_v2(&self->address, self->bytes);
}

static cu_result take_async(taken *self, const char *route)
{
    self->give_back = free_async;
    if (strcmp(route, "async_ptsz") == 0)
        return cu.cuMemAllocAsync_ptsz(&self->address, self->bytes, NULL);
    self->stream = streams[strcmp(route, "async_other_stream") == 0];
    return cu.cuMemAllocAsync(&self->address, self->bytes, self->stream);
}

static cu_result free_with_pool(taken *self)
{
    TRY(free_async(self));
    TRY(self->stream ? cu.cuStreamSynchronize(self->stream) : cu.cuStreamSynchronize_ptsz(NULL));
    return cu.cuMemPoolDestroy(self->pool);
}

static cu_result take_from_own_pool(taken *self, const char *route)
{
    self->give_back = free_with_pool;
    self->stream = strcmp(route, "pool_ptsz") == 0 ? NULL : streams[0];
    cu_pool_options options = {.type = CU_ALLOCATION_PINNED,
                               .location = {CU_LOCATION_DEVICE, device}};
    TRY(cu.cuMemPoolCreate(&self->pool, &options));
    if (strcmp(route, "pool_made_current") == 0) {
        TRY(cu.cuDeviceSetMemPool(device, self->pool));
        return cu.cuMemAllocAsync(&self->address, self->bytes, self->stream);
    }
    return self->stream
               ? cu.cuMemAllocFromPoolAsync(&self->address, self->bytes, self->pool, self->stream)
               : cu.cuMemAllocFromPoolAsync_ptsz(&self->address, self->bytes, self->pool, NULL);
}

static cu_result release_segment(taken *self)
{
    return cu.cuMemRelease(self->segment);
}

static cu_result take_segment(taken *self, const char *route)
{
    self->give_back = release_segment;
    cu_segment_options options = {.type = CU_ALLOCATION_PINNED,
                                  .location = {CU_LOCATION_DEVICE, device}};
    if (strcmp(route, "create_on_host") == 0)
        options.location = (cu_location){CU_LOCATION_HOST_NUMA, 0};
    else
        options.share_as = CU_SHARE_AS_DESCRIPTOR;
    return cu.cuMemCreate(&self->segment, self->bytes, &options, 0);
}

static void *create_on_thread(void *argument)
{
    return (void *)(intptr_t)take_segment(argument, "create");
}

static cu_result take_without_context(taken *self, const char *route)
{
    (void)route;
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, create_on_thread, self);
    pthread_join(thread, &result);
    return (cu_result)(intptr_t)result;
}

static cu_result unmap_both(taken *self)
{
    TRY(cu.cuMemUnmap(self->address, 2 * self->bytes));
    return cu.cuMemAddressFree(self->address, 2 * self->bytes);
}

/* Leaves it held only by two mappings, or only by a handle that was got back from them. */
static cu_result take_mapped(taken *self, const char *route)
{
    TRY(take_segment(self, route));
    TRY(cu.cuMemAddressReserve(&self->address, 2 * self->bytes, 0, 0, 0));
    TRY(cu.cuMemMap(self->address, self->bytes, 0, self->segment, 0));
    TRY(cu.cuMemMap(self->address + self->bytes, self->bytes, 0, self->segment, 0));
    TRY(cu.cuMemRelease(self->segment));
    if (strcmp(route, "mapped") == 0) {
        self->give_back = unmap_both;
        return CU_OK;
    }
    TRY(cu.cuMemRetainAllocationHandle(&self->segment, (void *)(uintptr_t)(self->address + MIB)));
    return unmap_both(self);
}

static cu_result close_export(taken *self)
{
    return close(self->fd);
}

/* Leaves it held only by a copy of an exported descriptor. */
static cu_result take_exported(taken *self, const char *route)
{
    int exported;
    TRY(take_segment(self, route));
    TRY(cu.cuMemExportToShareableHandle(&exported, self->segment, CU_SHARE_AS_DESCRIPTOR, 0));
    TRY(cu.cuMemRelease(self->segment));
    self->give_back = close_export;
    self->fd = dup(exported);
    return close(exported);
}

static cu_result destroy_array(taken *self)
{
    return cu.cuArrayDestroy(self->array);
}

static cu_result destroy_mipmap(taken *self)
{
    return cu.cuMipmappedArrayDestroy(self->array);
}

static cu_result take_array(taken *self, const char *route)
{
    size_t rows = self->bytes / (4 * ROW_BYTES);
    self->give_back = destroy_array;
    if (strcmp(route, "array") == 0)
        return cu.cuArrayCreate_v2(&self->array,
                                   &(cu_shape_2d){ROW_FLOATS, rows, CU_FORMAT_FLOAT, 4});
    if (strcmp(route, "array_3d") == 0)
        return cu.cuArray3DCreate_v2(
            &self->array, &(cu_shape_3d){ROW_FLOATS, rows / 16, 16, CU_FORMAT_FLOAT, 4, 0});
    self->give_back = destroy_mipmap;
    /* The second level adds a quarter. */
    return cu.cuMipmappedArrayCreate(
        &self->array, &(cu_shape_3d){ROW_FLOATS, rows * 4 / 5, 0, CU_FORMAT_FLOAT, 4, 0}, 2);
}

static cu_result destroy_graph(taken *self)
{
    TRY(cu.cuCtxSynchronize());
    TRY(cu.cuGraphExecDestroy(self->exec));
    return cu.cuDeviceGraphMemTrim(device);
}

/* Two allocations one after the other, which need no more memory than one, and a small one. */
static cu_result capture(uint64_t bytes, cu_graph *graph)
{
    TRY(cu.cuStreamBeginCapture_v2(streams[0], CU_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < 3; i++) {
        cu_address address;
        TRY(cu.cuMemAllocAsync(&address, i < 2 ? bytes : KIB, streams[0]));
        TRY(cu.cuMemFreeAsync(address, streams[0]));
    }
    return cu.cuStreamEndCapture(streams[0], graph);
}

static cu_result instantiate(taken *self, cu_graph graph, const char *route)
{
    cu_instantiate_options options = {.flags = CU_INSTANTIATE_UPLOAD, .upload_stream = streams[0]};
    if (strcmp(route, "graph_with_params") == 0)
        return cu.cuGraphInstantiateWithParams(&self->exec, graph, &options);
    if (strcmp(route, "graph_with_params_ptsz") == 0)
        return cu.cuGraphInstantiateWithParams_ptsz(&self->exec, graph, &options);
    if (strcmp(route, "graph_upload") == 0)
        return cu.cuGraphInstantiate(&self->exec, graph, NULL, NULL, 0);
    if (strcmp(route, "graph_upload_ptsz") == 0)
        return cu.cuGraphInstantiate_v2(&self->exec, graph, NULL, NULL, 0);
    return cu.cuGraphInstantiateWithFlags(&self->exec, graph, 0);
}

static cu_result submit(cu_exec exec, const char *route)
{
    if (strcmp(route, "graph_upload") == 0)
        return cu.cuGraphUpload(exec, streams[0]);
    if (strcmp(route, "graph_upload_ptsz") == 0)
        return cu.cuGraphUpload_ptsz(exec, NULL);
    if (strcmp(route, "graph_ptsz") == 0)
        return cu.cuGraphLaunch_ptsz(exec, NULL);
    for (int launch = 0; launch < 3; launch++)
        TRY(cu.cuGraphLaunch(exec, streams[0]));
    return CU_OK;
}

static cu_result take_graph(taken *self, const char *route)
{
    cu_graph graph;
    self->give_back = destroy_graph;
    TRY(capture(self->bytes, &graph));
    cu_result result = instantiate(self, graph, route);
    cu.cuGraphDestroy(graph);
    TRY(result);
    result = submit(self->exec, route);
    if (result != CU_OK)
        cu.cuGraphExecDestroy(self->exec);
    return result;
}

static cu_result unload_module(taken *self)
{
    return cu.cuModuleUnload(self->module);
}

static cu_result take_module(taken *self, const char *route)
{
    char ptx[256];
    snprintf(ptx, sizeof ptx,
             ".version 6.0\n.target sm_50\n.address_size 64\n"
             ".visible .global .align 8 .b8 table[%" PRIu64 "];\n",
             self->bytes);
    self->give_back = unload_module;
    if (strcmp(route, "module") == 0)
        return cu.cuModuleLoadData(&self->module, ptx);
    if (strcmp(route, "module_ex") == 0)
        return cu.cuModuleLoadDataEx(&self->module, ptx, 0, NULL, NULL);
    int fd = memfd_create("ptx", 0);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    dprintf(fd, "%s", ptx);
    cu_result result = cu.cuModuleLoad(&self->module, path);
    close(fd);
    return result;
}

static cu_result restore_stack(taken *self)
{
    return cu.cuCtxSetLimit(CU_LIMIT_STACK_BYTES, self->address);
}

/* Here the size is each thread's. */
static cu_result take_stack(taken *self, const char *route)
{
    (void)route;
    self->give_back = restore_stack;
    TRY(cu.cuCtxGetLimit(&self->address, CU_LIMIT_STACK_BYTES));
    return cu.cuCtxSetLimit(CU_LIMIT_STACK_BYTES, self->bytes);
}

static cu_result destroy_context(taken *self)
{
    return cu.cuCtxDestroy_v2(self->context);
}

/* A context of its own, with the bytes in it, which only its destruction frees. */
static cu_result take_context(taken *self, const char *route)
{
    self->give_back = destroy_context;
    if (strcmp(route, "context_v2") == 0)
        TRY(cu.cuCtxCreate_v2(&self->context, 0, device));
    else if (strcmp(route, "context_v3") == 0)
        TRY(cu.cuCtxCreate_v3(&self->context, NULL, 0, 0, device));
    else
        TRY(cu.cuCtxCreate_v4(&self->context, NULL, 0, device));
    cu_result result = cu.cuMemAlloc_v2(&self->address, self->bytes);
    cu.cuCtxPopCurrent_v2(&self->context);
    return result;
}

/* By the start of the route's name. */
static const struct {
    const char *start;
    cu_result (*take)(taken *self, const char *route);
} routes[] = {
    {"alloc", take_linear},       {"pitch", take_linear},
    {"managed", take_linear},     {"async", take_async},
    {"pool", take_from_own_pool}, {"create", take_segment},
    {"mapped", take_mapped},      {"contextless", take_without_context},
    {"retained", take_mapped},    {"exported", take_exported},
    {"array", take_array},        {"graph", take_graph},
    {"module", take_module},      {"stack", take_stack},
    {"context", take_context},
};

cu_result take(holdings *into, const char *route, uint64_t bytes)
{
    for (size_t i = 0; i < COUNT_OF(routes) && into->count < COUNT_OF(into->items); i++) {
        if (strncmp(route, routes[i].start, strlen(routes[i].start)) == 0) {
            into->items[into->count] = (taken){.bytes = bytes};
            TRY(routes[i].take(&into->items[into->count], route));
            into->count++;
            return CU_OK;
        }
    }
    return -1;
}

cu_result give_back_all(holdings *held)
{
    while (held->count > 0) {
        taken *last = &held->items[--held->count];
        TRY(last->give_back(last));
    }
    return CU_OK;
}
