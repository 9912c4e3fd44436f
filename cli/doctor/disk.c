/* Whether swapped memory can go to a disk, and how fast. */
#include "doctor/doctor.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/units.h"
#include "ledger/internal.h"
#include "swap/disk.h"

#include <stdlib.h>

#define NAME "swap_disk"
#define TIMED_EXTENTS 4

/* Writes `count` extents and reads them back. The data is random, since a disk may compress. */
static vrl_status round_trip(swap_file *file, uint64_t extent_bytes, size_t count,
                             uint64_t *out_write_ns, uint64_t *out_read_ns)
{
    uint64_t *words = aligned_alloc(DISK_ALIGNMENT_BYTES, extent_bytes);
    if (!words)
        return FAIL_HOST_OOM();
    for (size_t i = 0; i < extent_bytes / sizeof *words; i++)
        words[i] = hash_bytes(&i, sizeof i, 0);
    disk_extent extents[TIMED_EXTENTS];
    vrl_status status = VRL_OK;
    uint64_t began_ns = clock_now_ns();
    for (size_t i = 0; i < count && status == VRL_OK; i++)
        status = swap_file_write(file, words, extent_bytes, &extents[i]);
    *out_write_ns = clock_now_ns() - began_ns + 1;
    began_ns = clock_now_ns();
    for (size_t i = 0; i < count && status == VRL_OK; i++)
        status = swap_file_read(file, &extents[i], words);
    *out_read_ns = clock_now_ns() - began_ns + 1;
    free(words);
    return status;
}

void check_swap_disk(json_t *checks)
{
    settings machine;
    if (settings_load(&machine) != VRL_OK)
        return; /* the check of the settings says so */
    if (machine.swap_limit_bytes == 0) {
        record(checks, NAME, VERDICT_OK, NULL, "swap_limit is 0, so jobs swap to RAM alone");
        return;
    }
    swap_file *file;
    uint64_t unused_ns;
    vrl_status status = swap_file_open(&file);
    uint64_t room_bytes = swap_file_room_bytes(file, 0);
    bool has_room = room_bytes >= DISK_MAX_EXTENT_BYTES;
    if (has_room)
        status = round_trip(file, DISK_ALIGNMENT_BYTES, 1, &unused_ns, &unused_ns);
    if (status != VRL_OK)
        record(checks, NAME, *machine.swap_dir ? VERDICT_FAIL : VERDICT_WARN,
               "Set swap_dir to a folder of mode 1777 on a local disk, or swap_limit to 0.", "%s",
               vrl_error_message());
    else
        record(checks, NAME, has_room ? VERDICT_OK : VERDICT_WARN,
               "Free some space there, raise swap_limit, or set swap_dir to another disk.",
               "jobs may swap %s to %s", SIZE_TEXT(room_bytes), swap_file_folder(file));
    swap_file_close(file);
}

vrl_status measure_swap_disk(json_t **out)
{
    const uint64_t bytes = TIMED_EXTENTS * DISK_MAX_EXTENT_BYTES;
    swap_file *file;
    vrl_status status = VRL_OK;
    *out = json_null();
    if (swap_file_open(&file) == VRL_OK && swap_file_room_bytes(file, 0) >= bytes) {
        uint64_t write_ns;
        uint64_t read_ns;
        status = round_trip(file, DISK_MAX_EXTENT_BYTES, TIMED_EXTENTS, &write_ns, &read_ns);
        if (status == VRL_OK)
            *out = json_pack("{so so}", "write", json_bytes(bytes * SECOND / write_ns), "read",
                             json_bytes(bytes * SECOND / read_ns));
    }
    swap_file_close(file);
    return status;
}
