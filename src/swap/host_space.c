#include "swap/host_space.h"

#include "base/error.h"
#include "base/units.h"
#include "device/host/system.h"
#include "ledger/internal.h"

/* Others look ten times a second, and then need a moment of rest. */
#define CLAIM_PATIENCE_NS (2 * SECOND)
#define CLAIM_POLL_NS (10 * MILLISECOND)
/* Of the margin that system_check_room() keeps. Spare copies go long before RAM is really short,
 * since a program can take it faster than we notice. */
#define SPARE_MARGIN_PERCENT 400
#define SPILL_MARGIN_PERCENT 75
/* The job that has been out for longest may be stopped, or in another cgroup. */
#define SPILL_PATIENCE_NS (500 * MILLISECOND)

static host_account account = HOST_ACCOUNT_CLOSED;
static host_usage claimed; /* and not taken yet */
static bool is_running = true;
static uint64_t swapped_since_ns;
static uint64_t short_since_ns;

void host_space_join(const char *folder)
{
    account.folder = folder;
}

static void publish(void)
{
    host_usage held = pieces_usage();
    host_account_set(&account,
                     (host_amounts){.claimed_ram_bytes = claimed.ram_bytes,
                                    .spare_ram_bytes = is_running ? held.ram_bytes : 0,
                                    .disk_bytes = held.disk_bytes + claimed.disk_bytes,
                                    .spare_disk_bytes = is_running ? held.disk_bytes : 0},
                     !is_running && held.ram_bytes ? swapped_since_ns : 0);
}

static bool needs_copy(const segment *owner, const piece *self)
{
    return !owner->is_lost && !self->print.is_zero &&
           (owner->state != SEGMENT_RESIDENT || owner->pieces->is_chosen);
}

static segment *next_with_pieces(const segment_table *table, segment *previous)
{
    do
        previous = table_next_segment(table, previous);
    while (previous && !previous->pieces);
    return previous;
}

void host_space_free_spare(host_usage amounts)
{
    pieces_free_released();
    const segment_table *table = vmm_lock(); /* an importer's close may release a segment */
    for (segment *owner = NULL; (owner = next_with_pieces(table, owner));) {
        EACH_PIECE (each, owner->pieces) {
            if (needs_copy(owner, each))
                continue;
            if (amounts.ram_bytes && each->ram) {
                amounts.ram_bytes = sub_or_zero(amounts.ram_bytes, each->bytes);
                piece_free_ram(each);
            }
            if (amounts.disk_bytes && piece_is_on_disk(each)) {
                amounts.disk_bytes = sub_or_zero(amounts.disk_bytes, each->bytes);
                piece_free_disk(each);
            }
        }
    }
    vmm_unlock();
    publish();
}

static uint64_t disk_room_bytes(const swap_file *file, const host_amounts *others)
{
    return swap_file_room_bytes(file, others->disk_bytes + pieces_usage().disk_bytes);
}

/* It waits while there are spare copies to be had, or claims whose outcome is not known. */
static uint64_t claim_ram(uint64_t bytes)
{
    for (uint64_t deadline_ns = clock_now_ns() + CLAIM_PATIENCE_NS;;) {
        claimed.ram_bytes = bytes;
        publish();
        host_amounts others = host_account_others(&account);
        uint64_t room_bytes = sub_or_zero(system_room_bytes(), others.claimed_ram_bytes);
        if (room_bytes >= bytes || clock_now_ns() >= deadline_ns ||
            !(others.claimed_ram_bytes || others.spare_ram_bytes))
            return min_u64(room_bytes, bytes);
        if (others.claimed_ram_bytes) { /* or two would wait for each other */
            claimed.ram_bytes = 0;
            publish();
        }
        clock_sleep_up_to(CLAIM_POLL_NS);
    }
}

static vrl_status claim_disk(uint64_t bytes)
{
    swap_file *file;
    vrl_status status = pieces_open_file(&file);
    if (status != VRL_OK)
        return status;
    claimed.disk_bytes = bytes;
    publish();
    for (uint64_t deadline_ns = clock_now_ns() + CLAIM_PATIENCE_NS;; clock_sleep(CLAIM_POLL_NS)) {
        host_amounts others = host_account_others(&account);
        uint64_t room_bytes = disk_room_bytes(file, &others);
        if (room_bytes >= bytes)
            return VRL_OK;
        if (!others.spare_disk_bytes || clock_now_ns() >= deadline_ns) {
            claimed.disk_bytes = 0;
            return FAIL(VRL_E_HOST_OOM, "swap_limit and the disk leave only %s in %s",
                        SIZE_TEXT(room_bytes), swap_file_folder(file));
        }
    }
}

static vrl_status explain_shortage(uint64_t bytes)
{
    char of_disk[ERROR_MESSAGE_BYTES];
    error_save(of_disk);
    if (system_check_room(bytes) == VRL_OK)
        error_set("other jobs have claimed the RAM that is available");
    return FAIL(VRL_E_HOST_OOM, "%s; and %s", vrl_error_message(), of_disk);
}

vrl_status host_space_claim(uint64_t bytes, uint64_t *out_ram_bytes)
{
    *out_ram_bytes = 0;
    if (!bytes)
        return VRL_OK;
    if (system_room_bytes() < bytes)
        host_space_free_spare((host_usage){UINT64_MAX, UINT64_MAX});
    *out_ram_bytes = claimed.ram_bytes = claim_ram(bytes);
    if (claimed.ram_bytes < bytes && claim_disk(bytes - claimed.ram_bytes) != VRL_OK)
        return explain_shortage(bytes);
    return VRL_OK;
}

void host_space_note_taken(uint64_t ram_bytes)
{
    claimed.ram_bytes = sub_or_zero(claimed.ram_bytes, ram_bytes);
    publish();
}

vrl_status host_space_take_disk(uint64_t bytes)
{
    if (claimed.disk_bytes < bytes && claim_disk(bytes) != VRL_OK)
        return explain_shortage(bytes);
    claimed.disk_bytes -= bytes;
    return VRL_OK;
}

void host_space_end_claim(void)
{
    claimed = (host_usage){0};
    publish();
}

void host_space_note_running(bool runs)
{
    swapped_since_ns = is_running ? clock_now_ns() : swapped_since_ns;
    is_running = runs;
    publish();
}

/* Spare copies go first, and then those of the job that has been out for longest. */
static uint64_t spill_bytes(const host_amounts *others)
{
    uint64_t bytes = system_shortage_bytes(0, SPILL_MARGIN_PERCENT);
    uint64_t now_ns = clock_now_ns();
    short_since_ns = !bytes ? 0 : short_since_ns ? short_since_ns : now_ns;
    bool is_next = !others->spare_ram_bytes && !host_account_has_older(&account, swapped_since_ns);
    return is_next || now_ns - short_since_ns >= SPILL_PATIENCE_NS ? bytes : 0;
}

host_pressure host_space_pressure(void)
{
    host_pressure pressure = {0};
    host_usage held = pieces_usage();
    if (!held.ram_bytes && !held.disk_bytes)
        return pressure;
    host_amounts others = host_account_others(&account);
    if (held.ram_bytes && !is_running)
        pressure.spill_bytes = spill_bytes(&others);
    if (held.ram_bytes && is_running)
        pressure.spare.ram_bytes =
            system_shortage_bytes(others.claimed_ram_bytes, SPARE_MARGIN_PERCENT);
    swap_file *file;
    if (held.disk_bytes && is_running && pieces_open_file(&file) == VRL_OK &&
        !disk_room_bytes(file, &others))
        pressure.spare.disk_bytes = held.disk_bytes;
    return pressure;
}

static bool spill(piece *self)
{
    vrl_status status = host_space_take_disk(self->bytes);
    for (uint64_t at = 0; at < self->bytes && status == VRL_OK; at += PART_BYTES)
        status = piece_write_part(self, at, self->ram + at);
    if (status == VRL_OK)
        piece_free_ram(self);
    else
        piece_free_disk(self);
    return status == VRL_OK;
}

void host_space_spill(uint64_t bytes)
{
    const segment_table *table = vmm_lock();
    for (segment *owner = NULL; bytes && (owner = next_with_pieces(table, owner));) {
        EACH_PIECE (each, owner->pieces) {
            if (!bytes || !each->ram || !each->is_copied)
                continue;
            bytes = spill(each) ? sub_or_zero(bytes, each->bytes) : 0;
        }
    }
    vmm_unlock();
    host_space_end_claim();
}

void host_space_reset_in_child(void)
{
    account = (host_account)HOST_ACCOUNT_CLOSED;
    claimed = (host_usage){0};
    is_running = true;
}
