/* The kernel's settings and limits that bear on host memory. */
#include "doctor/doctor.h"

#include "base/arith.h"
#include "base/units.h"
#include "device/device.h"
#include "device/host/cgroup.h"
#include "device/host/system.h"

#include <inttypes.h>
#include <string.h>
#include <sys/prctl.h>

#define HUGE_PAGE_SETTINGS "/sys/kernel/mm/transparent_hugepage/"
#define FEWEST_CPUS_FOR_STAGING 4

/* Such files list all choices, as in "always [madvise] never". */
static bool is_chosen(const char *path, const char *choice)
{
    char text[256];
    return system_read(path, text, sizeof text) && strstr(text, choice);
}

static void check_huge_pages(json_t *checks, const vrl_device *device)
{
    const char *name = "huge_pages";
    if (!is_chosen(HUGE_PAGE_SETTINGS "enabled", "[always]") &&
        !is_chosen(HUGE_PAGE_SETTINGS "enabled", "[madvise]"))
        record(checks, name, VERDICT_WARN, "As root: echo madvise > " HUGE_PAGE_SETTINGS "enabled",
               "they are off, so pinning and copies into new memory are slow");
    else if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
        record(checks, name, VERDICT_WARN,
               "Find what calls prctl(PR_SET_THP_DISABLE) above this shell.",
               "they are turned off for this process");
    else if (is_chosen(HUGE_PAGE_SETTINGS "defrag", "[never]") ||
             is_chosen(HUGE_PAGE_SETTINGS "defrag", "[defer]"))
        record(checks, name, VERDICT_WARN, "As root: echo madvise > " HUGE_PAGE_SETTINGS "defrag",
               "they are given only while some happen to be free");
    else if (device && device->is_host &&
             (is_chosen(HUGE_PAGE_SETTINGS "shmem_enabled", "[never]") ||
              is_chosen(HUGE_PAGE_SETTINGS "shmem_enabled", "[deny]")))
        record(checks, name, VERDICT_WARN,
               "As root: echo advise > " HUGE_PAGE_SETTINGS "shmem_enabled",
               "pinned memory gets them, but the host device's heaps and regions do not");
    else
        record(checks, name, VERDICT_OK, NULL, "they are given on request");
}

static void check_swap(json_t *checks)
{
    uint64_t total_bytes = 0;
    uint64_t free_bytes = 0;
    if (system_memory_bytes("SwapTotal:", &total_bytes) != VRL_OK ||
        system_memory_bytes("SwapFree:", &free_bytes) != VRL_OK)
        record(checks, "swap", VERDICT_FAIL, "Mount /proc.", "%s", vrl_error_message());
    else if (!total_bytes)
        record(checks, "swap", VERDICT_OK, NULL, "none: when RAM runs out, a process is killed");
    else
        record(
            checks, "swap", free_bytes < total_bytes / 2 ? VERDICT_WARN : VERDICT_OK,
            "Free some RAM: pinning pushes other programs into swap, and copies from there crawl.",
            "%s of %s is in use", SIZE_TEXT(sub_or_zero(total_bytes, free_bytes)),
            SIZE_TEXT(total_bytes));
}

static void check_overcommit(json_t *checks)
{
    static const char *const meanings[] = {"the kernel refuses only what can never fit",
                                           "the kernel refuses nothing",
                                           "untouched memory counts, so CUDA may be refused"};
    char text[32];
    uint64_t mode = system_read("/proc/sys/vm/overcommit_memory", text, sizeof text)
                        ? system_figure(text, "")
                        : SYSTEM_UNKNOWN;
    if (mode < COUNT_OF(meanings))
        record(checks, "overcommit", mode == 2 ? VERDICT_WARN : VERDICT_OK,
               "As root: sysctl vm.overcommit_memory=0", "mode %" PRIu64 ": %s", mode,
               meanings[mode]);
    else
        record(checks, "overcommit", VERDICT_OK, NULL, "the kernel does not show its mode");
}

static void check_cgroup(json_t *checks, const vrl_device *device)
{
    const char *advice =
        "Raise it: docker run --memory, systemd's MemoryMax=, Slurm's --mem, or the "
        "pod's memory limit.";
    cgroup_memory group = cgroup_read_memory();
    bool is_nearly_full = group.used_bytes > group.limit_bytes / 10 * 9;
    bool is_below_device = device && group.limit_bytes < device->total_bytes;
    if (group.limit_bytes == CGROUP_NO_LIMIT)
        record(checks, "cgroup_limit", VERDICT_OK, NULL, "none");
    else
        record(checks, "cgroup_limit",
               is_nearly_full || is_below_device ? VERDICT_WARN : VERDICT_OK, advice,
               "%s of %s is in use%s", SIZE_TEXT(group.used_bytes), SIZE_TEXT(group.limit_bytes),
               is_below_device ? "; that is too little for all of the device's contents" : "");

    oom_kills kills = system_count_oom_kills();
    record(checks, "oom_kills", kills.count ? VERDICT_WARN : VERDICT_OK,
           group.limit_bytes == CGROUP_NO_LIMIT
               ? "Exit code 137 comes from this. Use less RAM, as with fewer loader workers."
               : advice,
           "%" PRIu64 " %s killed for lack of RAM %s", kills.count,
           kills.count == 1 ? "process was" : "processes were",
           kills.is_of_cgroup ? "in this cgroup" : "since the machine started");
}

static void check_lock_limit(json_t *checks, const vrl_device *device)
{
    uint64_t bytes = system_lock_limit_bytes();
    bool binds = device && device->is_host;
    if (bytes == SYSTEM_UNKNOWN)
        record(checks, "lock_limit", VERDICT_OK, NULL, "none");
    else
        record(checks, "lock_limit", binds && bytes < GIB ? VERDICT_WARN : VERDICT_OK,
               "Raise it: ulimit -l, docker run --ulimit memlock=-1, or systemd's LimitMEMLOCK=.",
               "%s, %s", SIZE_TEXT(bytes),
               binds ? "which is all that the host device can pin"
                     : "which NVIDIA's driver does not apply to pinning");
}

void check_host(json_t *checks, const vrl_device *device)
{
    check_huge_pages(checks, device);
    check_swap(checks);
    check_overcommit(checks);
    check_cgroup(checks, device);
    check_lock_limit(checks, device);
    unsigned cpus = system_cpu_count();
    record(checks, "cpus",
           device && !device->is_host && cpus < FEWEST_CPUS_FOR_STAGING ? VERDICT_WARN : VERDICT_OK,
           "Allow it more, or copy from pinned memory: few cores cannot fill the link.",
           "this process may use %u", cpus);
}
