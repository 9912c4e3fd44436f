/* Virtual memory management. */
#include "fake.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

#define RESERVED_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
/* A limit of the stand-in, since a first export reads all of a segment. */
#define MOST_IMPORTED_BYTES (64 * MIB)
#define NO_CONTENTS (-1)
#define HOST_PAGE_BYTES 4096

typedef struct segment {
    void *home;
    uint64_t bytes;
    int card; /* -1 on the host, or if it is imported */
    bool may_be_exported;
    unsigned handles;
    unsigned mappings;
    unsigned export_number; /* 0 if it was never exported */
    void *import_hold;      /* a mapping of the descriptor that it came from */
    struct segment *next;
} segment;

/* A reservation, or a mapping inside one. */
typedef struct span {
    cu_address start;
    uint64_t bytes;
    segment *segment;
    unsigned allowed_devices; /* a bit each */
    struct span *next;
} span;

static segment *segments;
static span *reservations;
static span *mappings;

static void *pointer(cu_address address)
{
    return (void *)(uintptr_t)address;
}

static span **find_span(span **link, cu_address start, uint64_t bytes)
{
    while (*link && ((*link)->start >= start + bytes || (*link)->start + (*link)->bytes <= start))
        link = &(*link)->next;
    return link;
}

static void add_span(span **list, cu_address start, uint64_t bytes, segment *backing)
{
    span *self = fake_new(sizeof *self);
    *self = (span){.start = start, .bytes = bytes, .segment = backing, .next = *list};
    *list = self;
}

static void remove_span(span **link)
{
    span *self = *link;
    *link = self->next;
    free(self);
}

static segment *find_segment(cu_segment handle)
{
    segment *self = segments;
    while (self && ((uintptr_t)self != handle || self->handles == 0))
        self = self->next;
    return self;
}

static void drop_if_unused(segment *self)
{
    if (self->handles || self->mappings)
        return;
    segment **link = &segments;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    if (self->export_number)
        hardware_move_to_export(self->export_number);
    if (self->import_hold)
        munmap(self->import_hold, 1);
    if (self->card >= 0)
        hardware_release(self->card, LISTED, self->bytes);
    munmap(self->home, self->bytes);
    free(self);
}

cu_result cuMemGetAllocationGranularity(size_t *bytes, const cu_segment_options *options, int kind)
{
    ENTER(NEEDS_INIT);
    *bytes = PAGE_BYTES;
    return options && kind <= 1 ? CU_OK : CU_E_INVALID_VALUE;
}

cu_result cuMemAddressReserve(cu_address *address, size_t bytes, size_t alignment, cu_address hint,
                              uint64_t flags)
{
    ENTER(MAY_BE_FAILED);
    if (bytes == 0 || bytes % PAGE_BYTES || alignment > PAGE_BYTES || hint % PAGE_BYTES || flags)
        return CU_E_INVALID_VALUE;
    char *padded = mmap(NULL, bytes + PAGE_BYTES, PROT_NONE, RESERVED_FLAGS, -1, 0);
    if (padded == MAP_FAILED)
        return CU_E_OUT_OF_MEMORY;
    *address = round_up((uintptr_t)padded, PAGE_BYTES);
    add_span(&reservations, *address, bytes, NULL);
    return CU_OK;
}

cu_result cuMemAddressFree(cu_address address, size_t bytes)
{
    ENTER(NEEDS_INIT);
    span **link = find_span(&reservations, address, bytes);
    if (!*link || (*link)->start != address || (*link)->bytes != bytes ||
        *find_span(&mappings, address, bytes))
        return CU_E_INVALID_VALUE;
    munmap(pointer(address), bytes);
    remove_span(link);
    return CU_OK;
}

cu_result cuMemCreate(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                      uint64_t flags)
{
    ENTER(MAY_BE_FAILED);
    if (!options || bytes == 0 || bytes % PAGE_BYTES || flags)
        return CU_E_INVALID_VALUE;
    bool is_on_card = options->location.type == CU_LOCATION_DEVICE;
    int card = is_on_card ? fake_card(options->location.id) : -1;
    if (is_on_card && card < 0)
        return CU_E_INVALID_DEVICE;
    if (is_on_card && (hardware_has_fault('m') || !hardware_allocate(card, LISTED, bytes)))
        return CU_E_OUT_OF_MEMORY;
    segment *self = fake_new(sizeof *self);
    *self = (segment){.home = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                      .bytes = bytes,
                      .card = card,
                      .may_be_exported = options->share_as == CU_SHARE_AS_DESCRIPTOR,
                      .handles = 1,
                      .next = segments};
    segments = self;
    *handle = (uintptr_t)self;
    return CU_OK;
}

cu_result cuMemRelease(cu_segment handle)
{
    ENTER(NEEDS_INIT);
    segment *self = find_segment(handle);
    if (!self)
        return CU_E_INVALID_VALUE;
    self->handles--;
    drop_if_unused(self);
    return CU_OK;
}

static void show_at(const segment *self, cu_address address)
{
    if (mremap(self->home, 0, self->bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pointer(address)) ==
        MAP_FAILED)
        abort();
}

cu_result cuMemMap(cu_address address, size_t bytes, size_t offset, cu_segment handle,
                   uint64_t flags)
{
    ENTER(MAY_BE_FAILED);
    segment *self = find_segment(handle);
    const span *reserved = *find_span(&reservations, address, 1);
    if (!self || !reserved || address + bytes > reserved->start + reserved->bytes ||
        address % PAGE_BYTES || flags || *find_span(&mappings, address, bytes))
        return CU_E_INVALID_VALUE;
    if (offset || bytes != self->bytes)
        return CU_E_NOT_SUPPORTED;
    show_at(self, address);
    add_span(&mappings, address, bytes, self);
    self->mappings++;
    return CU_OK;
}

static bool cuts_a_mapping(cu_address address)
{
    const span *inside = *find_span(&mappings, address, 1);
    return inside && inside->start != address;
}

cu_result cuMemUnmap(cu_address address, size_t bytes)
{
    ENTER(NEEDS_INIT);
    if (!*find_span(&reservations, address, 1) || cuts_a_mapping(address) ||
        cuts_a_mapping(address + bytes))
        return CU_E_INVALID_VALUE;
    for (span **link; *(link = find_span(&mappings, address, bytes));) {
        segment *backing = (*link)->segment;
        if (mmap(pointer((*link)->start), (*link)->bytes, PROT_NONE, RESERVED_FLAGS | MAP_FIXED, -1,
                 0) == MAP_FAILED)
            abort();
        remove_span(link);
        backing->mappings--;
        drop_if_unused(backing);
    }
    return CU_OK;
}

cu_result cuMemSetAccess(cu_address address, size_t bytes, const cu_access *access, size_t count)
{
    ENTER(MAY_BE_FAILED);
    for (cu_address at = address; at < address + bytes;) {
        span *mapping = *find_span(&mappings, at, 1);
        if (!mapping || count != 1)
            return CU_E_INVALID_VALUE;
        mapping->allowed_devices &= ~(1U << access->location.id);
        mapping->allowed_devices |= (unsigned)(access->flags == CU_ACCESS_READ_WRITE)
                                    << access->location.id;
        at = mapping->start + mapping->bytes;
    }
    return CU_OK;
}

static bool is_mapped_for(unsigned devices, cu_address address, size_t bytes)
{
    for (cu_address at = address; at < address + bytes;) {
        const span *mapping = *find_span(&mappings, at, 1);
        if (!mapping || !(mapping->allowed_devices & devices))
            return false;
        at = mapping->start + mapping->bytes;
    }
    return true;
}

bool mapped_contains(cu_address address, size_t bytes)
{
    return is_mapped_for(~0U, address, bytes);
}

fake_extent mapped_describe(cu_address address)
{
    const span *reserved = *find_span(&reservations, address, 1);
    if (!*find_span(&mappings, address, 1))
        return (fake_extent){0};
    return (fake_extent){CU_MEMORY_DEVICE, false, reserved->start, reserved->bytes};
}

fake_owner mapped_owner(cu_address address)
{
    const span *mapping = *find_span(&mappings, address, 1);
    if (!mapping || mapping->segment->card < 0)
        return (fake_owner){0};
    fake_owner found = {.id = (uintptr_t)mapping->segment,
                        .start = mapping->start,
                        .bytes = mapping->bytes,
                        .shares_as = mapping->segment->may_be_exported,
                        .allowed_devices = mapping->allowed_devices};
    while (found.device < FAKE_MAX_CARDS && fake_card(found.device) != mapping->segment->card)
        found.device++;
    return found;
}

bool fake_can_access(cu_device device, cu_address address, size_t bytes)
{
    pthread_mutex_lock(&fake_mutex);
    bool can_access = is_mapped_for(1U << device, address, bytes);
    pthread_mutex_unlock(&fake_mutex);
    return can_access;
}

cu_result cuMemRetainAllocationHandle(cu_segment *handle, void *address)
{
    ENTER(NEEDS_INIT);
    const span *mapping = *find_span(&mappings, (uintptr_t)address, 1);
    if (!mapping)
        return CU_E_INVALID_VALUE;
    mapping->segment->handles++;
    *handle = (uintptr_t)mapping->segment;
    return CU_OK;
}

/* Moves the contents to System V memory, which another process can attach by its number, and which
 * takes no descriptor. A stream's write meanwhile would be lost. */
static int share_contents(segment *self)
{
    static const char zeros[HOST_PAGE_BYTES];
    if (self->bytes > MOST_IMPORTED_BYTES)
        return NO_CONTENTS;
    int contents = shmget(IPC_PRIVATE, self->bytes, SHM_NORESERVE | 0666);
    char *home = shmat(contents, NULL, 0);
    if (home == MAP_FAILED || shmctl(contents, IPC_RMID, NULL) != 0)
        abort();
    for (uint64_t at = 0; at < self->bytes; at += sizeof zeros)
        if (memcmp((char *)self->home + at, zeros, sizeof zeros) != 0)
            memcpy(home + at, (char *)self->home + at, sizeof zeros);
    munmap(self->home, self->bytes);
    self->home = home;
    for (const span *each = mappings; each; each = each->next)
        if (each->segment == self)
            show_at(self, each->start);
    return contents;
}

cu_result cuMemExportToShareableHandle(void *shared, cu_segment handle, int kind, uint64_t flags)
{
    ENTER(NEEDS_INIT);
    segment *self = find_segment(handle);
    if (!self || !self->may_be_exported || kind != CU_SHARE_AS_DESCRIPTOR || flags)
        return CU_E_INVALID_VALUE;
    if (self->card < 0)
        return CU_E_NOT_SUPPORTED; /* a limit of the stand-in */
    int contents = self->export_number ? NO_CONTENTS : share_contents(self);
    *(int *)shared = hardware_export(self->card, self->bytes, contents, &self->export_number);
    return CU_OK;
}

cu_result cuMemImportFromShareableHandle(cu_segment *handle, void *shared, int kind)
{
    ENTER(MAY_BE_FAILED);
    int fd = (int)(uintptr_t)shared;
    uint64_t bytes;
    int contents;
    if (kind != CU_SHARE_AS_DESCRIPTOR || !hardware_read_export(fd, &bytes, &contents))
        return CU_E_INVALID_VALUE;
    void *home = shmat(contents, NULL, 0);
    if (home == MAP_FAILED)
        return CU_E_NOT_SUPPORTED; /* a limit of the stand-in */
    segment *self = fake_new(sizeof *self);
    *self = (segment){.home = home,
                      .bytes = bytes,
                      .card = -1,
                      .handles = 1,
                      .import_hold = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0),
                      .next = segments};
    segments = self;
    *handle = (uintptr_t)self;
    return CU_OK;
}
