#include "swap/piece.h"

#include "base/error.h"
#include "base/units.h"
#include "device/host/pages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static host_usage usage[MAX_ORDINALS];
static swap_file *file;
static piece_list *released; /* the table's lock guards it */

/* It runs in the program's thread, which must not wait for the driver to unpin. */
static void put_aside(piece_list *pieces)
{
    pieces->next_released = released;
    released = pieces;
}

bool pieces_attach(segment *owner)
{
    if (owner->pieces)
        return true;
    size_t count = round_up(owner->memory.bytes, PIECE_BYTES) / PIECE_BYTES;
    owner->pieces = calloc(1, sizeof(piece_list) + count * sizeof(piece));
    if (!owner->pieces)
        return false;
    vmm_release_pieces = put_aside;
    owner->pieces->count = count;
    EACH_PIECE (each, owner->pieces) {
        each->bytes = min_u64(owner->memory.bytes - piece_offset(owner, each), PIECE_BYTES);
        each->card = segment_card(owner);
    }
    return true;
}

void piece_set_print(piece *self, fingerprint now)
{
    self->is_copied &= self->print.is_known && now.is_known && !now.is_zero &&
                       memcmp(self->print.words, now.words, sizeof now.words) == 0;
    self->print = now;
    if (!self->is_copied)
        piece_free_disk(self);
}

vrl_status piece_map_ram(piece *self, int node)
{
    self->ram = pages_map(self->bytes, true, node);
    if (!self->ram) {
        error_set_errno("the kernel would not give %s of RAM", SIZE_TEXT(self->bytes));
        return VRL_E_HOST_OOM;
    }
    usage[self->card].ram_bytes += self->bytes;
    return VRL_OK;
}

void piece_pin(piece *self, cu_context current)
{
    if (!self->pinned_in && DRIVER(cuMemHostRegister_v2, self->ram, self->bytes, 0) == CU_OK)
        self->pinned_in = current;
}

void piece_free_ram(piece *self)
{
    if (!self->ram)
        return;
    if (self->pinned_in && DRIVER(cuCtxPushCurrent_v2, self->pinned_in) == CU_OK) {
        if (DRIVER(cuMemHostUnregister, self->ram) == CU_OK)
            self->pinned_in = NULL;
        (void)DRIVER(cuCtxPopCurrent_v2, &(cu_context){NULL});
    }
    /* While the driver has the addresses pinned, it would take other memory there for this. */
    if (self->pinned_in)
        madvise(self->ram, self->bytes, MADV_DONTNEED);
    else
        munmap(self->ram, self->bytes);
    usage[self->card].ram_bytes -= self->bytes;
    self->ram = NULL;
    self->pinned_in = NULL;
    self->is_copied &= piece_is_on_disk(self);
}

vrl_status pieces_open_file(swap_file **out)
{
    vrl_status status = file ? VRL_OK : swap_file_open(&file);
    *out = file;
    return status;
}

uint64_t piece_part_bytes(const piece *self, uint64_t at)
{
    return min_u64(self->bytes - at, PART_BYTES);
}

vrl_status piece_write_part(piece *self, uint64_t at, const void *buffer)
{
    disk_extent *part = &self->parts[at / PART_BYTES];
    vrl_status status = swap_file_write(file, buffer, piece_part_bytes(self, at), part);
    usage[self->card].disk_bytes += part->bytes;
    return status;
}

vrl_status piece_read_part(const piece *self, uint64_t at, void *buffer)
{
    return swap_file_read(file, &self->parts[at / PART_BYTES], buffer);
}

void piece_free_disk(piece *self)
{
    self->is_copied &= !piece_is_on_disk(self) || self->ram;
    for (disk_extent *part = self->parts; part < self->parts + COUNT_OF(self->parts); part++) {
        usage[self->card].disk_bytes -= part->bytes;
        swap_file_discard(file, part);
    }
}

bool pieces_have_released(void)
{
    vmm_lock();
    bool has_some = released;
    vmm_unlock();
    return has_some;
}

void pieces_free_released(void)
{
    vmm_lock();
    piece_list *list = released;
    released = NULL;
    vmm_unlock();
    for (piece_list *next; list; list = next) {
        next = list->next_released;
        EACH_PIECE (each, list) {
            piece_free_ram(each);
            piece_free_disk(each);
        }
        free(list);
    }
}

host_usage pieces_usage_of(cu_device card)
{
    return usage[card];
}

host_usage pieces_usage(void)
{
    host_usage sum = {0};
    for (const host_usage *each = usage; each < usage + MAX_ORDINALS; each++) {
        sum.ram_bytes += each->ram_bytes;
        sum.disk_bytes += each->disk_bytes;
    }
    return sum;
}

static void forget_pins(piece_list *list, cu_context context)
{
    EACH_PIECE (each, list)
        if (each->pinned_in == context)
            each->pinned_in = NULL;
}

void pieces_drop_context(cu_context context)
{
    const segment_table *table = vmm_lock();
    for (segment *each = NULL; (each = table_next_segment(table, each));)
        if (each->pieces)
            forget_pins(each->pieces, context);
    for (piece_list *each = released; each; each = each->next_released)
        forget_pins(each, context);
    vmm_unlock();
}

/* The child has neither the RAM nor the file's descriptor. */
void pieces_reset_in_child(void)
{
    memset(usage, 0, sizeof usage);
    file = NULL;
    released = NULL;
}
