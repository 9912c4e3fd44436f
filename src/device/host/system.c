#include "device/host/system.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "device/host/cgroup.h"

#include <ctype.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define MOST_CPUS 8192

const char *system_root = "";

const char *system_path(const char *path, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s%s", system_root, path);
    return out;
}

bool system_read(const char *path, char *out, size_t out_bytes)
{
    return file_read_text(SYSTEM_PATH(path), out, out_bytes) >= 0;
}

static const char *after_label(const char *text, const char *label)
{
    while (strncmp(text, label, strlen(label)) != 0) {
        text = strchr(text, '\n');
        if (!text++)
            return "";
    }
    text += strlen(label);
    return text + strspn(text, " \t");
}

uint64_t system_figure(const char *text, const char *label)
{
    const char *digits = after_label(text, label);
    return isdigit((unsigned char)*digits) ? strtoull(digits, NULL, 10) : SYSTEM_UNKNOWN;
}

vrl_status system_memory_bytes(const char *label, uint64_t *out)
{
    char text[4096];
    if (!system_read("/proc/meminfo", text, sizeof text))
        return FAIL_ERRNO("cannot read /proc/meminfo");
    uint64_t kib = system_figure(text, label);
    if (kib == SYSTEM_UNKNOWN)
        return FAIL(VRL_E_SYSTEM, "/proc/meminfo has no %s", label);
    *out = kib * KIB;
    return VRL_OK;
}

vrl_status system_usable_bytes(uint64_t *out)
{
    vrl_status status = system_memory_bytes("MemTotal:", out);
    if (status == VRL_OK)
        *out = min_u64(*out, cgroup_read_memory().limit_bytes);
    return status;
}

/* For page tables, the driver's lists of pages, and the rest of the program. */
static uint64_t spare_bytes(uint64_t whole_bytes)
{
    return max_u64(whole_bytes / 32, 16 * MIB);
}

vrl_status system_check_room(uint64_t bytes)
{
    uint64_t total_bytes;
    uint64_t available_bytes;
    vrl_status status = system_memory_bytes("MemTotal:", &total_bytes);
    if (status == VRL_OK)
        status = system_memory_bytes("MemAvailable:", &available_bytes);
    if (status != VRL_OK)
        return status;
    cgroup_memory group = cgroup_read_memory();
    uint64_t taken_bytes = group.used_bytes + spare_bytes(group.limit_bytes);
    if (bytes > sub_or_zero(group.limit_bytes, taken_bytes))
        return FAIL(VRL_E_HOST_OOM,
                    "%s more would pass the memory cgroup's limit of %s, of which %s is in use and "
                    "%s is kept spare",
                    SIZE_TEXT(bytes), SIZE_TEXT(group.limit_bytes), SIZE_TEXT(group.used_bytes),
                    SIZE_TEXT(spare_bytes(group.limit_bytes)));
    if (bytes > sub_or_zero(available_bytes, spare_bytes(total_bytes)))
        return FAIL(VRL_E_HOST_OOM,
                    "%s more would pass the machine's available RAM of %s, of which %s is kept "
                    "spare",
                    SIZE_TEXT(bytes), SIZE_TEXT(available_bytes),
                    SIZE_TEXT(spare_bytes(total_bytes)));
    return VRL_OK;
}

/* Negative where it is short already. The machine counts as full if it cannot be read. */
static int64_t surplus_bytes(unsigned margin_percent)
{
    uint64_t total_bytes = 0;
    uint64_t available_bytes = 0;
    if (system_memory_bytes("MemTotal:", &total_bytes) == VRL_OK)
        (void)system_memory_bytes("MemAvailable:", &available_bytes);
    cgroup_memory group = cgroup_read_memory();
    uint64_t limit_bytes = min_u64(group.limit_bytes, VRL_MAX_BYTES);
    int64_t of_machine = (int64_t)min_u64(available_bytes, VRL_MAX_BYTES) -
                         (int64_t)(spare_bytes(total_bytes) * margin_percent / 100);
    int64_t of_group = (int64_t)sub_or_zero(limit_bytes, group.used_bytes) -
                       (int64_t)(spare_bytes(limit_bytes) * margin_percent / 100);
    return of_machine < of_group ? of_machine : of_group;
}

uint64_t system_room_bytes(void)
{
    int64_t bytes = surplus_bytes(100);
    return bytes > 0 ? (uint64_t)bytes : 0;
}

uint64_t system_shortage_bytes(uint64_t bytes, unsigned margin_percent)
{
    int64_t missing = (int64_t)bytes - surplus_bytes(margin_percent);
    return missing > 0 ? (uint64_t)missing : 0;
}

oom_kills system_count_oom_kills(void)
{
    char text[16384];
    oom_kills kills = {.is_of_cgroup = true};
    if (cgroup_count_oom_kills(&kills.count))
        return kills;
    uint64_t count = system_read("/proc/vmstat", text, sizeof text)
                         ? system_figure(text, "oom_kill ")
                         : SYSTEM_UNKNOWN;
    return (oom_kills){.count = count == SYSTEM_UNKNOWN ? 0 : count};
}

/* In a user namespace CAP_IPC_LOCK is listed, but has no effect. */
static bool may_lock_freely(void)
{
    char text[4096];
    if (!system_read("/proc/self/status", text, sizeof text) ||
        !(strtoull(after_label(text, "CapEff:"), NULL, 16) >> CAP_IPC_LOCK & 1))
        return false;
    return !system_read("/proc/self/uid_map", text, sizeof text) || strstr(text, " 4294967295");
}

uint64_t system_lock_limit_bytes(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        may_lock_freely())
        return SYSTEM_UNKNOWN;
    return limit.rlim_cur;
}

uint64_t system_locked_bytes(void)
{
    char text[4096];
    uint64_t kib = system_read("/proc/self/status", text, sizeof text)
                       ? system_figure(text, "VmLck:")
                       : SYSTEM_UNKNOWN;
    return kib == SYSTEM_UNKNOWN ? 0 : kib * KIB;
}

unsigned system_cpu_count(void)
{
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    uint64_t count = sched_getaffinity(0, sizeof allowed, allowed) == 0
                         ? (uint64_t)CPU_COUNT_S(sizeof allowed, allowed)
                         : 1;
    return (unsigned)max_u64(min_u64(count, cgroup_cpu_limit()), 1);
}

int system_node_of(const char *bus_id)
{
    char path[128];
    char text[32];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/numa_node", bus_id);
    for (char *each = path; *each; each++)
        if (*each >= 'A' && *each <= 'F')
            *each += 'a' - 'A';
    uint64_t node = system_read(path, text, sizeof text) ? system_figure(text, "") : SYSTEM_UNKNOWN;
    return node < INT_MAX ? (int)node : SYSTEM_NO_NODE;
}
