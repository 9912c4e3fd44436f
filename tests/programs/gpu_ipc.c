/* Memory that is shared by legacy IPC. Each verb names a file, which holds the handle. */
#include "gpu_client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WRONG_BYTES (-2)
#define WRONG_ADDRESS (-3)
#define BAD_FILE (-4)
/* The test driver copies slowly, so only samples are compared. The step divides no segment. */
#define SAMPLE_STEP (MIB - 8)

typedef struct shared {
    char path[256];
    cu_address address;
    unsigned opens;
    struct {
        cu_ipc_handle handle;
        uint64_t bytes;
    } stored;
} shared;

static shared *named(const char *path)
{
    static shared all[64];
    shared *each = all;
    while (*each->path && strcmp(each->path, path) != 0)
        each++;
    snprintf(each->path, sizeof each->path, "%s", path);
    return each;
}

static int move_file(shared *self, bool writes)
{
    FILE *file = fopen(self->path, writes ? "wb" : "rb");
    if (!file)
        return BAD_FILE;
    size_t count = writes ? fwrite(&self->stored, sizeof self->stored, 1, file)
                          : fread(&self->stored, sizeof self->stored, 1, file);
    return fclose(file) == 0 && count == 1 ? CU_OK : BAD_FILE;
}

static cu_result visit(const shared *self, uint64_t seed, bool writes)
{
    uint64_t last = self->stored.bytes - sizeof seed;
    for (uint64_t step = 0; step < last + SAMPLE_STEP; step += SAMPLE_STEP) {
        uint64_t at = min_u64(step, last);
        uint64_t wanted = seed << 32 | at;
        uint64_t found = wanted;
        TRY(writes ? cu.cuMemcpyHtoD_v2(self->address + at, &wanted, sizeof wanted)
                   : cu.cuMemcpyDtoH_v2(&found, self->address + at, sizeof found));
        if (found != wanted)
            return WRONG_BYTES;
    }
    return cu.cuStreamSynchronize(NULL);
}

/* The handle must be the same for each address of the allocation. */
static cu_result share(shared *self, uint64_t bytes, uint64_t seed)
{
    cu_ipc_handle again = {0};
    self->stored.bytes = bytes;
    TRY(cu.cuMemAlloc_v2(&self->address, bytes));
    TRY(visit(self, seed, true));
    TRY(cu.cuIpcGetMemHandle(&self->stored.handle, self->address + bytes - 1));
    TRY(cu.cuIpcGetMemHandle(&again, self->address));
    return memcmp(&again, &self->stored.handle, sizeof again) ? WRONG_BYTES : move_file(self, true);
}

static cu_result open_handle(shared *self, bool is_old_call)
{
    cu_address address;
    TRY(move_file(self, false));
    TRY((is_old_call ? cu.cuIpcOpenMemHandle : cu.cuIpcOpenMemHandle_v2)(
        &address, self->stored.handle, CU_IPC_ENABLE_PEERS));
    if (self->opens++ && address != self->address)
        return WRONG_ADDRESS;
    self->address = address;
    return CU_OK;
}

static cu_result close_handle(shared *self)
{
    TRY(cu.cuIpcCloseMemHandle(self->address));
    self->opens--;
    return CU_OK;
}

/* Each round adds one to the seed. It goes on until the file is removed, and gives the last. */
static int reopen(shared *self, uint64_t seed)
{
    for (cu_result result; (result = open_handle(self, false)) != BAD_FILE; seed++)
        if (result || visit(self, seed, false) || visit(self, seed + 1, true) || close_handle(self))
            return WRONG_BYTES;
    return (int)seed;
}

int ipc_act(const char *verb, const char *path, const uint64_t numbers[3])
{
    shared *self = named(path);
    if (strcmp(verb, "share") == 0)
        return share(self, numbers[0], numbers[1]);
    if (strcmp(verb, "open") == 0)
        return open_handle(self, numbers[0]);
    if (strcmp(verb, "close") == 0)
        return close_handle(self);
    if (strcmp(verb, "reopen") == 0)
        return reopen(self, numbers[0]);
    if (strcmp(verb, "write") == 0 || strcmp(verb, "read") == 0)
        return visit(self, numbers[0], *verb == 'w');
    return strcmp(verb, "free") == 0 ? cu.cuMemFree_v2(self->address) : -1;
}
