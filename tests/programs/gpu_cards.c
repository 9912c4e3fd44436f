/* Green contexts, and copies from one card to another. */
#include "gpu_client.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WRONG_BYTES (-2)
#define PITCH ((size_t)512)
#define ROWS 8
#define COPY_BYTES (PITCH * ROWS)

static cu_green_context green;

/* Makes it current, and gives it the first stream. */
static cu_result open_green(void)
{
    cu_resource whole;
    cu_resource part;
    unsigned count = 1;
    void *description;
    cu_context context;
    TRY(cu.cuDeviceGetDevResource(device, &whole, CU_RESOURCE_SM));
    TRY(cu.cuDevSmResourceSplitByCount(&part, &count, &whole, NULL, 0, 8));
    TRY(cu.cuDevResourceGenerateDesc(&description, &part, 1));
    TRY(cu.cuGreenCtxCreate(&green, description, device, CU_GREEN_HAS_DEFAULT_STREAM));
    TRY(cu.cuCtxFromGreenCtx(&context, green));
    TRY(cu.cuCtxSetCurrent(context));
    return cu.cuGreenCtxStreamCreate(&streams[0], green, CU_STREAM_IS_NON_BLOCKING, 0);
}

static cu_result close_green(void)
{
    TRY(cu.cuStreamDestroy_v2(streams[0]));
    TRY(cu.cuCtxSetCurrent(NULL));
    return cu.cuGreenCtxDestroy(green);
}

static void await_file(void *path)
{
    while (access(path, F_OK) != 0)
        usleep(1000);
}

/* Keeps the first stream busy until the file exists. */
static cu_result hold_stream(const char *path)
{
    static char kept[256];
    snprintf(kept, sizeof kept, "%s", path);
    return cu.cuLaunchHostFunc(streams[0], await_file, kept);
}

/* Each of these copies all of `from` to `to`. The batches also copy within each card. */
static cu_result copy_by(const char *way, cu_copy_end_3d to, cu_copy_end_3d from, cu_stream stream)
{
    cu_copy_3d peer = {from, to, PITCH, ROWS / 2, 2};
    cu_copy_3d deep = peer;
    deep.from.context = deep.to.context = NULL;
    cu_copy_2d flat = {{0, 1, CU_MEMORY_UNIFIED, NULL, from.address, NULL, PITCH},
                       {0, 1, CU_MEMORY_UNIFIED, NULL, to.address, NULL, PITCH},
                       PITCH,
                       ROWS - 1};
    cu_address targets[] = {from.address + COPY_BYTES, to.address, to.address + PITCH,
                            to.address + COPY_BYTES};
    cu_address sources[] = {from.address, from.address, from.address + PITCH,
                            to.address + COPY_BYTES + 1};
    size_t sizes[] = {1, PITCH, COPY_BYTES - PITCH, 1};
    cu_copy_options options = {.source_order = CU_SOURCE_IN_STREAM_ORDER};
    cu_batch_copy_3d boxes[] = {{{CU_OPERAND_POINTER, sources[0], 0, 0, {0}},
                                 {CU_OPERAND_POINTER, targets[0], 0, 0, {0}},
                                 1,
                                 1,
                                 1,
                                 CU_SOURCE_IN_STREAM_ORDER,
                                 0},
                                {{CU_OPERAND_POINTER, from.address, 0, 0, {0}},
                                 {CU_OPERAND_POINTER, to.address, PITCH, ROWS / 2, {0}},
                                 PITCH,
                                 ROWS / 2,
                                 2,
                                 CU_SOURCE_IN_STREAM_ORDER,
                                 0}};
    size_t first = 0;
    size_t failed;
    if (strncmp(way, "2D", 2) == 0)
        TRY(cu.cuMemcpyPeer(to.address, to.context, from.address, from.context, PITCH));
#define WAY(name, ...)                                                                             \
    if (strcmp(way, #name) == 0)                                                                   \
    return cu.cuMemcpy##name(__VA_ARGS__)
    WAY(Async, to.address, from.address, COPY_BYTES, stream);
    WAY(DtoD_v2, to.address, from.address, COPY_BYTES);
    WAY(DtoDAsync_v2, to.address, from.address, COPY_BYTES, NULL);
    WAY(Peer, to.address, to.context, from.address, from.context, COPY_BYTES);
    WAY(PeerAsync, to.address, to.context, from.address, from.context, COPY_BYTES, stream);
    WAY(2D_v2, &flat);
    WAY(2DAsync_v2, &flat, stream);
    WAY(3D_v2, &deep);
    WAY(3DAsync_v2, &deep, stream);
    WAY(3DPeer, &peer);
    WAY(3DPeerAsync, &peer, stream);
    WAY(BatchAsync, targets, sources, sizes, COUNT_OF(sizes), &options, &first, 1, &failed, stream);
    WAY(BatchAsync_v2, targets, sources, sizes, COUNT_OF(sizes), &options, &first, 1, stream);
    WAY(3DBatchAsync_v2, COUNT_OF(boxes), boxes, 0, stream);
#undef WAY
    return cu.cuMemcpy(to.address, from.address, COPY_BYTES);
}

static cu_result make_end(cu_device card, const unsigned char *bytes, cu_copy_end_3d *out)
{
    *out = (cu_copy_end_3d){.type = CU_MEMORY_DEVICE, .pitch = PITCH, .height = ROWS / 2};
    TRY(cu.cuDevicePrimaryCtxRetain(&out->context, card));
    TRY(cu.cuCtxSetCurrent(out->context));
    TRY(cu.cuMemAlloc_v2(&out->address, COPY_BYTES + 2));
    TRY(cu.cuMemcpyHtoD_v2(out->address, bytes, COPY_BYTES));
    return cu.cuCtxSynchronize();
}

/* The target's context is current afterwards. */
static cu_result copy_between(const char *way, cu_device source, cu_device target)
{
    unsigned char sent[COPY_BYTES];
    unsigned char seen[COPY_BYTES] = {0};
    for (size_t i = 0; i < COPY_BYTES; i++)
        sent[i] = (unsigned char)(i % 251 + 1);
    cu_copy_end_3d from;
    cu_copy_end_3d to;
    cu_stream stream;
    TRY(make_end(source, sent, &from));
    TRY(make_end(target, seen, &to));
    TRY(cu.cuStreamCreate(&stream, CU_STREAM_IS_NON_BLOCKING));
    TRY(copy_by(way, to, from, stream));
    TRY(cu.cuCtxSynchronize());
    TRY(cu.cuMemcpyDtoH_v2(seen, to.address, COPY_BYTES));
    return memcmp(sent, seen, COPY_BYTES) == 0 ? cu.cuStreamDestroy_v2(stream) : WRONG_BYTES;
}

int cards_act(const char *verb, const char *word, const uint64_t numbers[3])
{
    if (strcmp(verb, "green") == 0)
        return open_green();
    if (strcmp(verb, "end_green") == 0)
        return close_green();
    if (strcmp(verb, "hold") == 0)
        return hold_stream(word);
    if (strcmp(verb, "copy") == 0)
        return copy_between(word, (cu_device)numbers[0], (cu_device)numbers[1]);
    return contents_act(verb, word, numbers);
}
