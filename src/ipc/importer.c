#include "ipc/importer.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/tree.h"
#include "base/units.h"
#include "device/cuda/backend.h"
#include "ipc/connection.h"
#include "vmm/process.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_NS (2 * MILLISECOND)
/* For an exporter that makes no progress. The job's supervisor then orders the step again. */
#define PARK_PATIENCE_NS (3 * SECOND)
/* A close takes effect in the exporter also if its answer is not waited for. */
#define CLOSE_PATIENCE_NS SECOND

typedef struct import {
    tree_node node; /* by end */
    ipc_import_info info;
    ipc_ticket ticket;
    ipc_connection *connection;
    unsigned opens;
    cu_device opened_on;
    cu_uuid card;
    bool is_insider;
    bool is_ready;
    bool is_lost;
    cu_address reservation;
    uint64_t total_bytes;
    uint64_t mapped_bytes; /* from the start of the reservation */
    uint64_t mapped_count;
} import;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct importer_state {
    const cuda_api *cuda;
    uint64_t job;
    tree imports;
    uint64_t latest_number;
    atomic_bool has_opened;
    _Atomic uint64_t orphaned_bytes[MAX_ORDINALS];
} state;

#define CALL(...) CUDA_CALL(state.cuda, __VA_ARGS__)

/* The first one that ends after the address, or NULL. */
static import *import_from(cu_address address)
{
    return (import *)tree_from(&state.imports, (tree_key){address, 1});
}

static import *next_import(const import *previous)
{
    return import_from(previous ? previous->node.key.major : 0);
}

static vrl_status ask(const import *self, ipc_request_kind kind, uint64_t timeout_ns,
                      ipc_reply *reply, ipc_descriptors *fds)
{
    ipc_request request = {.kind = kind,
                           .loan = self->info.number,
                           .job = state.job,
                           .first_segment = self->mapped_count,
                           .ticket = self->ticket};
    return ipc_connection_ask(self->connection, request, timeout_ns, reply, fds);
}

static vrl_status notify(const import *self, ipc_request_kind kind, uint64_t timeout_ns)
{
    return ask(self, kind, timeout_ns, &(ipc_reply){0}, &(ipc_descriptors){0});
}

static vrl_status map_segment(import *self, int fd, uint64_t bytes)
{
    cu_segment handle = 0;
    vrl_status status = CALL(cuMemImportFromShareableHandle, &handle, (void *)(uintptr_t)fd,
                             CU_SHARE_AS_DESCRIPTOR);
    if (status != VRL_OK)
        return status;
    status = CALL(cuMemMap, self->reservation + self->mapped_bytes, bytes, 0, handle, 0);
    state.cuda->cuMemRelease(handle);
    self->mapped_bytes += status == VRL_OK ? bytes : 0;
    self->mapped_count += status == VRL_OK;
    return status;
}

static vrl_status map_reply(import *self, const ipc_reply *reply, const ipc_descriptors *fds)
{
    if (!fds->count)
        return FAIL(VRL_E_SYSTEM, "its owner sent no segment");
    vrl_status status = VRL_OK;
    if (!self->reservation) {
        status = CALL(cuMemAddressReserve, &self->reservation, reply->total_bytes, 0, 0, 0);
        self->card = reply->card;
        self->total_bytes = reply->total_bytes;
        self->info.start = self->reservation + reply->offset;
    }
    for (size_t i = 0; i < fds->count && status == VRL_OK; i++)
        status = map_segment(self, fds->items[i], reply->segment_bytes[i]);
    return status;
}

static vrl_status allow(const import *self, cu_device device)
{
    cu_access access = {{CU_LOCATION_DEVICE, device}, CU_ACCESS_READ_WRITE};
    return CALL(cuMemSetAccess, self->reservation, self->total_bytes, &access, 1);
}

/* If the owner's card is hidden from this process, the current one stands for it. */
static vrl_status find_card(import *self, int count)
{
    vrl_status status = VRL_OK;
    for (cu_device each = 0; each < count && status == VRL_OK; each++) {
        cu_uuid uuid = {0};
        status = CALL(cuDeviceGetUuid, &uuid, each);
        if (memcmp(&uuid, &self->card, sizeof uuid) == 0)
            self->info.device = each;
    }
    return status;
}

/* Enabling peer access does not cover mapped memory, so each card that could use it may. */
static vrl_status allow_with_peers(import *self)
{
    int count = 0;
    vrl_status status = allow(self, self->opened_on);
    if (status == VRL_OK)
        status = CALL(cuDeviceGetCount, &count);
    if (status == VRL_OK)
        status = find_card(self, count);
    for (cu_device peer = 0; peer < count && status == VRL_OK; peer++) {
        int can_reach = peer == self->info.device;
        if (!can_reach)
            status = CALL(cuDeviceCanAccessPeer, &can_reach, peer, self->info.device);
        if (status == VRL_OK && can_reach && peer != self->opened_on)
            status = allow(self, peer);
    }
    return status;
}

/* It goes on from where an earlier attempt failed. */
static vrl_status map_all(import *self, uint64_t timeout_ns, ipc_reply *reply)
{
    vrl_status status = VRL_OK;
    while (status == VRL_OK && (!self->reservation || self->mapped_bytes < self->total_bytes)) {
        ipc_descriptors fds = {0};
        status = ask(self, IPC_FETCH, timeout_ns, reply, &fds);
        if (status == VRL_OK) {
            self->is_insider = reply->is_insider;
            status = map_reply(self, reply, &fds);
        }
        ipc_descriptors_close(&fds);
    }
    if (status == VRL_OK)
        status = allow_with_peers(self);
    self->is_ready = status == VRL_OK;
    return status;
}

static vrl_status unmap_all(import *self)
{
    vrl_status status =
        self->mapped_bytes ? CALL(cuMemUnmap, self->reservation, self->mapped_bytes) : VRL_OK;
    if (status == VRL_OK) {
        self->mapped_bytes = self->mapped_count = 0;
        self->is_ready = false;
    }
    return status;
}

/* It is not in the tree. */
static void destroy(import *self)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    if (unmap_all(self) == VRL_OK && self->reservation)
        state.cuda->cuMemAddressFree(self->reservation, self->total_bytes);
    (void)notify(self, IPC_CLOSE, CLOSE_PATIENCE_NS);
    ipc_connection_release(self->connection);
    free(self);
    error_restore(cause);
}

static import *find_open(const ipc_ticket *ticket, cu_context context)
{
    import *each = next_import(NULL);
    while (each && (each->info.context != context || each->is_lost ||
                    memcmp(&each->ticket, ticket, sizeof *ticket) != 0))
        each = next_import(each);
    return each;
}

static vrl_status try_open(const import *wanted, uint64_t timeout_ns, ipc_reply *reply,
                           cu_address *out)
{
    import *self = find_open(&wanted->ticket, wanted->info.context);
    if (!self) {
        if (!(self = malloc(sizeof *self)))
            return FAIL_HOST_OOM();
        *self = *wanted;
        self->info.number = ++state.latest_number;
        vrl_status status = ipc_connection_hold(&self->ticket, &self->connection);
        if (status != VRL_OK) {
            free(self);
            return status;
        }
        if ((status = map_all(self, timeout_ns, reply)) != VRL_OK) {
            destroy(self);
            return status;
        }
        tree_add(&state.imports, &self->node, (tree_key){self->info.start + self->info.bytes, 0});
    }
    self->opens++;
    *out = self->info.start;
    return VRL_OK;
}

static void reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    memset(&state, 0, sizeof state);
    ipc_connections_reset_in_child();
}

static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

static vrl_status describe(const cuda_api *cuda, const cu_ipc_handle *handle, import *out)
{
    memcpy(&out->ticket, handle, sizeof out->ticket);
    if (out->ticket.version != IPC_VERSION)
        return FAIL(VRL_E_UNSUPPORTED, "it is of version %" PRIu32 ", and this vramlet knows %d",
                    out->ticket.version, IPC_VERSION);
    vrl_status status = CUDA_CALL(cuda, cuCtxGetDevice, &out->opened_on);
    out->info = (ipc_import_info){.bytes = out->ticket.bytes, .device = out->opened_on};
    return status == VRL_OK ? CUDA_CALL(cuda, cuCtxGetCurrent, &out->info.context) : status;
}

vrl_status ipc_open(const ipc_opener *opener, const cu_ipc_handle *handle, cu_address *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handler);
import wanted = {0 };
    uint64_t began_ns = clock_now_ns();
    vrl_status status = describe(opener->cuda, handle, &wanted);
    for (bool is_due = status == VRL_OK; is_due;) {
        ipc_reply reply = {0};
        int mode = cuda_relax(opener->cuda);
        pthread_mutex_lock(&mutex);
        state.cuda = opener->cuda;
        state.job = opener->job;
        state.has_opened = true;
        status = try_open(&wanted, opener->patience_ns, &reply, out);
        pthread_mutex_unlock(&mutex);
        cuda_restore(opener->cuda, mode, status);
        if (status == VRL_E_BUSY && !reply.is_insider &&
            clock_now_ns() - began_ns >= opener->patience_ns)
            status = FAIL(VRL_E_TIMEOUT, "its owner is parked, and did not wake in %s",
                          DURATION_TEXT(opener->patience_ns));
        if ((is_due = status == VRL_E_BUSY))
            (opener->sleep ? opener->sleep : clock_sleep)(10 * RETRY_NS);
    }
    return status == VRL_OK
               ? VRL_OK
               : FAIL(status, "cannot open a CUDA IPC handle: %s", vrl_error_message());
}

bool ipc_find_import(cu_address address, ipc_import_info *out)
{
    if (!state.has_opened)
        return false;
    pthread_mutex_lock(&mutex);
    const import *found = import_from(address);
    bool is_found = found && found->info.start <= address;
    if (is_found)
        *out = found->info;
    pthread_mutex_unlock(&mutex);
    return is_found;
}

static void remove_import(import *self)
{
    int mode = cuda_relax(state.cuda);
    tree_remove(&state.imports, &self->node);
    destroy(self);
    cuda_restore(state.cuda, mode, VRL_OK);
}

/* Any failure but a capture's leaves the context with no work that could still run. */
static vrl_status finish_work(const cuda_api *cuda, cu_context context)
{
    if (cuda->cuCtxPushCurrent_v2(context) != CU_OK)
        return VRL_OK;
    cu_result result = cuda->cuCtxSynchronize();
    cuda->cuCtxPopCurrent_v2(&context);
    return result == CU_E_CAPTURE_UNSUPPORTED ? cuda_fail(cuda, result, "cuCtxSynchronize")
                                              : VRL_OK;
}

static import *import_at(cu_address address)
{
    import *found = import_from(address);
    return found && found->info.start == address ? found : NULL;
}

/* The wait for the card is without the lock, so the import is looked up again. */
vrl_status ipc_close(cu_address address)
{
    vrl_status status = VRL_OK;
    pthread_mutex_lock(&mutex);
    import *self = import_at(address);
    if (self && self->opens == 1) {
        const cuda_api *cuda = state.cuda;
        cu_context context = self->info.context;
        pthread_mutex_unlock(&mutex);
        status = finish_work(cuda, context);
        pthread_mutex_lock(&mutex);
        self = import_at(address);
    }
    if (!self)
        status = FAIL(VRL_E_INVALID, "no CUDA IPC handle is open at %#" PRIx64, address);
    else if (status == VRL_OK && --self->opens == 0)
        remove_import(self);
    pthread_mutex_unlock(&mutex);
    return status;
}

void ipc_drop_context(cu_context context)
{
    if (!state.has_opened)
        return;
    pthread_mutex_lock(&mutex);
    for (import *each = next_import(NULL), *next; each; each = next) {
        next = next_import(each);
        if (each->info.context == context)
            remove_import(each);
    }
    pthread_mutex_unlock(&mutex);
}

uint64_t ipc_orphaned_bytes(cu_device ordinal)
{
    if (!state.has_opened || pthread_mutex_trylock(&mutex) != 0)
        return state.orphaned_bytes[ordinal];
    uint64_t bytes = 0;
    for (const import *each = ipc_connections_have_ended_one() ? next_import(NULL) : NULL; each;
         each = next_import(each))
        if (each->info.device == ordinal && each->mapped_bytes &&
            ipc_connection_has_ended(each->connection))
            bytes += each->info.bytes;
    state.orphaned_bytes[ordinal] = bytes;
    pthread_mutex_unlock(&mutex);
    return bytes;
}

/* What an exporter has left behind stays mapped, since no other copy of it exists. */
vrl_status ipc_unmap_imports(void)
{
    vrl_status status = VRL_OK;
    if (!state.has_opened)
        return status;
    pthread_mutex_lock(&mutex);
    for (import *each = NULL; status == VRL_OK && (each = next_import(each));) {
        if (!each->is_insider || ipc_connection_has_ended(each->connection))
            continue;
        if ((status = unmap_all(each)) == VRL_OK)
            status = notify(each, IPC_SUSPEND, PARK_PATIENCE_NS);
        status = status == VRL_E_NOT_FOUND ? VRL_OK : status;
    }
    pthread_mutex_unlock(&mutex);
    return status;
}

static vrl_status remap(import *self)
{
    uint64_t least_bytes = UINT64_MAX;
    for (uint64_t progress_ns = 0;; clock_sleep(RETRY_NS)) {
        ipc_reply reply = {0};
        vrl_status status = map_all(self, PARK_PATIENCE_NS, &reply);
        if (status != VRL_E_BUSY)
            return status;
        if (reply.swapped_bytes < least_bytes) {
            least_bytes = reply.swapped_bytes;
            progress_ns = clock_now_ns();
        }
        if (clock_now_ns() - progress_ns >= PARK_PATIENCE_NS)
            return FAIL(VRL_E_TIMEOUT, "its owner has not woken");
    }
}

vrl_status ipc_remap_imports(uint64_t *out_lost_bytes)
{
    vrl_status status = VRL_OK;
    *out_lost_bytes = 0;
    if (!state.has_opened)
        return status;
    pthread_mutex_lock(&mutex);
    for (import *each = NULL; status == VRL_OK && (each = next_import(each));) {
        status = each->is_ready || each->is_lost ? VRL_OK : remap(each);
        if (status == VRL_E_NOT_FOUND && (status = unmap_all(each)) == VRL_OK) {
            each->is_lost = true;
            *out_lost_bytes += each->info.bytes;
        }
    }
    pthread_mutex_unlock(&mutex);
    return status == VRL_OK ? VRL_OK
                            : FAIL(status, "cannot map shared memory: %s", vrl_error_message());
}
