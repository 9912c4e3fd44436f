#include "ipc/exporter.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "device/cuda/backend.h"
#include "ipc/server.h"
#include "vmm/process.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define POLL_NS (100 * MICROSECOND)

typedef struct issued {
    tree_node node;
    ipc_ticket ticket;
    ipc_layout layout;
} issued;

typedef struct loan {
    tree_node node; /* by connection and number */
    bool is_insider;
    bool is_mapped;
    cu_device card;
    uint64_t total_bytes;
    uint64_t offset;
    struct loan *next_ended;
    size_t count;
    device_segment segments[];
} loan;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct exporter_state {
    ipc_source source; /* constant once there is a server */
    uint64_t name;     /* of the server's socket; 0 until then */
    tree tickets;      /* by address */
    tree loans;        /* only the server's thread changes them */
    loan *ended;       /* their segments are still to be released */
    bool is_paused;
    atomic_bool has_tickets;
    atomic_bool has_had_importer;
    atomic_uint loan_count;
    atomic_uint mapped_by_insiders;
} state;

vrl_status ipc_read_layout(const segment_table *table, cu_address address, uint64_t bytes,
                           ipc_layout *out)
{
    *out = (ipc_layout){.address = address, .bytes = bytes};
    for (cu_address at = address; at < address + bytes;) {
        const mapping *each = table_find_mapping(table, at, at + 1);
        if (!each || !ARRAY_PUSH(&out->mapping_bytes, each->end - each->start)) {
            free(out->mapping_bytes.items);
            return each ? FAIL_HOST_OOM() : FAIL(VRL_E_INVALID, "the memory is not mapped");
        }
        out->first_mapping = at == address ? each->start : out->first_mapping;
        out->card = segment_card(each->segment);
        at = each->end;
    }
    return VRL_OK;
}

static issued *find_issued(cu_address address)
{
    issued *found = (issued *)tree_from(&state.tickets, (tree_key){address, 0});
    return found && found->ticket.address == address ? found : NULL;
}

/* The connection's first loan with that number or a higher one, or NULL. */
static loan *loan_from(uint64_t connection, uint64_t number)
{
    loan *found = (loan *)tree_from(&state.loans, (tree_key){connection, number});
    return found && found->node.key.major == connection ? found : NULL;
}

static void set_mapped(loan *self, bool is_mapped)
{
    if (self->is_insider)
        state.mapped_by_insiders += (unsigned)(is_mapped - self->is_mapped);
    self->is_mapped = is_mapped;
}

static void pin_for_outsider(const loan *self, cu_segment handle, int change)
{
    if (!self->is_insider && state.source.pin)
        state.source.pin(handle, change);
}

static void free_loan(loan *self)
{
    for (size_t i = 0; i < self->count; i++) {
        pin_for_outsider(self, self->segments[i].handle, -1);
        (void)state.source.release(self->segments[i].handle);
    }
    free(self);
}

static void end_loan(loan *self)
{
    set_mapped(self, false);
    tree_remove(&state.loans, &self->node);
    self->next_ended = state.ended;
    state.ended = self;
}

static void release_ended_and_unlock(bool may_release)
{
    bool has_released = may_release && state.ended;
    int mode = has_released ? cuda_relax(state.source.cuda) : 0;
    for (loan *each; has_released && (each = state.ended); state.loan_count--) {
        state.ended = each->next_ended;
        free_loan(each);
    }
    pthread_mutex_unlock(&mutex);
    if (has_released && state.source.after_release)
        state.source.after_release();
    if (has_released)
        cuda_restore(state.source.cuda, mode, VRL_OK);
}

/* Its time says nothing about the secret. */
static bool is_same_ticket(const ipc_ticket *a, const ipc_ticket *b)
{
    unsigned char difference = 0;
    for (size_t i = 0; i < sizeof *a; i++)
        difference |= ((const unsigned char *)a)[i] ^ ((const unsigned char *)b)[i];
    return !difference;
}

static bool is_from_insider(const ipc_request *request)
{
    return request->job && request->job == state.source.job;
}

static vrl_status begin_loan(uint64_t connection, const ipc_request *request, loan **out)
{
    const issued *found = find_issued(request->ticket.address);
    if (!found || !is_same_ticket(&found->ticket, &request->ticket))
        return FAIL(VRL_E_NOT_FOUND, "its memory has been freed, or the handle is damaged");
    const ipc_layout *layout = &found->layout;
    loan *self = calloc(1, sizeof *self + layout->mapping_bytes.count * sizeof(device_segment));
    if (!self)
        return FAIL_HOST_OOM();
    self->is_insider = is_from_insider(request);
    self->card = layout->card;
    self->offset = layout->address - layout->first_mapping;
    for (; self->count < layout->mapping_bytes.count; self->count++) {
        device_segment *each = &self->segments[self->count];
        void *address = (void *)(uintptr_t)(layout->first_mapping + self->total_bytes);
        cu_result result = state.source.retain(&each->handle, address);
        if (result != CU_OK) {
            free_loan(self);
            return cuda_fail(state.source.cuda, result, "cuMemRetainAllocationHandle");
        }
        pin_for_outsider(self, each->handle, 1);
        each->bytes = layout->mapping_bytes.items[self->count];
        self->total_bytes += each->bytes;
    }
    tree_add(&state.loans, &self->node, (tree_key){connection, request->loan});
    state.loan_count++;
    *out = self;
    return VRL_OK;
}

/* It needs no lock, since a mapped loan's segments do not move. */
static vrl_status export_segments(const loan *self, uint64_t first, ipc_reply *reply,
                                  ipc_descriptors *fds)
{
    reply->total_bytes = self->total_bytes;
    reply->offset = self->offset;
    for (uint64_t i = first; i < self->count && fds->count < IPC_SEGMENTS_PER_REPLY; i++) {
        int fd = -1;
        cu_result result =
            state.source.export(&fd, self->segments[i].handle, CU_SHARE_AS_DESCRIPTOR, 0);
        if (result != CU_OK)
            return cuda_fail(state.source.cuda, result, "cuMemExportToShareableHandle");
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        if ((fd = private_adopt(fd)) < 0)
            return FAIL_ERRNO("cannot keep a descriptor");
        reply->segment_bytes[fds->count] = self->segments[i].bytes;
        fds->items[fds->count++] = fd;
    }
    return CUDA_CALL(state.source.cuda, cuDeviceGetUuid, &reply->card, self->card);
}

static vrl_status carry_out(uint64_t connection, const ipc_request *request, loan **out_fetched)
{
    loan *self = loan_from(connection, request->loan);
    self = self && self->node.key.minor == request->loan ? self : NULL;
    if (self && request->kind == IPC_SUSPEND)
        set_mapped(self, false);
    if (self && request->kind == IPC_CLOSE)
        end_loan(self);
    if (request->kind != IPC_FETCH)
        return VRL_OK;
    if (state.is_paused && !(self && self->is_mapped))
        return FAIL(VRL_E_BUSY, "its owner is parked");
    vrl_status status = self ? VRL_OK : begin_loan(connection, request, &self);
    if (self)
        set_mapped(self, true);
    *out_fetched = self;
    return status;
}

static void answer(uint64_t connection, const ipc_request *request, ipc_reply *reply,
                   ipc_descriptors *fds)
{
    loan *fetched = NULL;
    state.has_had_importer = true;
    int mode = cuda_relax(state.source.cuda);
    pthread_mutex_lock(&mutex);
    vrl_status status = carry_out(connection, request, &fetched);
    release_ended_and_unlock(!state.is_paused);
    if (fetched)
        status = export_segments(fetched, request->first_segment, reply, fds);
    reply->is_insider = is_from_insider(request);
    reply->status = cuda_restore(state.source.cuda, mode, status);
    if (status != VRL_OK)
        text_copy(reply->cause, sizeof reply->cause, vrl_error_message());
    if (status == VRL_E_BUSY && state.source.ask_to_wake)
        reply->swapped_bytes = state.source.ask_to_wake();
}

static void end_connection(uint64_t connection)
{
    pthread_mutex_lock(&mutex);
    for (loan *each; (each = loan_from(connection, 0));)
        end_loan(each);
    release_ended_and_unlock(!state.is_paused);
}

static void reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    memset(&state, 0, sizeof state);
}

static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

/* For a call that may be the first to change the state. */
static void prepare_and_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handler);
    pthread_mutex_lock(&mutex);
}

static vrl_status start_server(const ipc_source *source)
{
    uint64_t name = random_u64() | 1;
    state.source = *source;
    vrl_status status =
        ipc_server_start(name, (ipc_handlers){answer, end_connection, source->warn});
    state.name = status == VRL_OK ? name : 0;
    return status;
}

static vrl_status add_ticket(ipc_layout *layout, issued **out)
{
    ipc_ticket ticket = {IPC_MAGIC,       IPC_VERSION,   state.name, geteuid(),
                         layout->address, layout->bytes, {0}};
    if (getrandom(ticket.secret, sizeof ticket.secret, 0) != (ssize_t)sizeof ticket.secret)
        return FAIL_ERRNO("cannot get random bytes for a handle");
    issued *self = *out = malloc(sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    *self = (issued){.ticket = ticket, .layout = *layout};
    layout->mapping_bytes.items = NULL;
    tree_add(&state.tickets, &self->node, (tree_key){ticket.address, 0});
    state.has_tickets = true;
    return VRL_OK;
}

vrl_status ipc_issue(const ipc_source *source, ipc_layout layout, cu_ipc_handle *out)
{
    prepare_and_lock();
    issued *found = find_issued(layout.address);
    vrl_status status = state.name ? VRL_OK : start_server(source);
    if (status == VRL_OK && !found)
        status = add_ticket(&layout, &found);
    if (status == VRL_OK)
        memcpy(out, &found->ticket, sizeof *out);
    pthread_mutex_unlock(&mutex);
    free(layout.mapping_bytes.items);
    return status;
}

void ipc_revoke(cu_address address)
{
    if (!state.has_tickets)
        return;
    pthread_mutex_lock(&mutex);
    issued *found = find_issued(address);
    if (found) {
        tree_remove(&state.tickets, &found->node);
        free(found->layout.mapping_bytes.items);
        free(found);
    }
    pthread_mutex_unlock(&mutex);
}

bool ipc_has_loans(void)
{
    return state.loan_count > 0;
}

const char *ipc_warning(void)
{
    if (!state.has_tickets || state.has_had_importer)
        return NULL;
    return "no process has opened this one's CUDA IPC handles. The driver refuses them, so a "
           "process that opens one needs vramlet too: start it with `vramlet run`, or install "
           "vramlet.torch or vramlet.cupy in it";
}

static void set_paused(bool is_paused)
{
    prepare_and_lock();
    state.is_paused = is_paused;
    release_ended_and_unlock(true);
}

vrl_status ipc_pause_lending(uint64_t timeout_ns)
{
    set_paused(true);
    for (uint64_t began_ns = clock_now_ns(); state.mapped_by_insiders; clock_sleep(POLL_NS))
        if (clock_now_ns() - began_ns >= timeout_ns)
            return FAIL(VRL_E_TIMEOUT, "one of its processes did not unmap another's memory in %s",
                        DURATION_TEXT(timeout_ns));
    return VRL_OK;
}

void ipc_resume_lending(void)
{
    set_paused(false);
}
