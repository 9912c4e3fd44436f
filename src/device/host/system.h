/* The machine's RAM and CPUs, and how much of them this process may use. */
#ifndef VRL_DEVICE_HOST_SYSTEM_H
#define VRL_DEVICE_HOST_SYSTEM_H

#include <vramlet/base.h>

#include <limits.h>

#define SYSTEM_UNKNOWN UINT64_MAX
#define SYSTEM_NO_NODE (-1)

/* Put before every path in /proc and /sys, so that a test can describe another machine. */
extern const char *system_root;
const char *system_path(const char *path, char out[PATH_MAX]);
#define SYSTEM_PATH(path) system_path((path), (char[PATH_MAX]){0})

/* False with errno set. */
bool system_read(const char *path, char *out, size_t out_bytes);

/* The number after `label` on the first line that starts with it, or SYSTEM_UNKNOWN. */
uint64_t system_figure(const char *text, const char *label);

/* A figure of /proc/meminfo, such as "MemTotal:". */
vrl_status system_memory_bytes(const char *label, uint64_t *out);

/* All RAM, or the memory cgroup's limit if that is less. */
vrl_status system_usable_bytes(uint64_t *out);

/* VRL_E_HOST_OOM, with the figures, if taking that much RAM for good could get a process killed.
 * Swap does not count. */
vrl_status system_check_room(uint64_t bytes);
/* The most that would pass that check. */
uint64_t system_room_bytes(void);
/* What would have to be freed for `bytes` to pass it, with that percentage of its margin. */
uint64_t system_shortage_bytes(uint64_t bytes, unsigned margin_percent);

/* Processes that the kernel has killed for lack of RAM: in our cgroup if it counts them, else on
 * the machine. */
typedef struct oom_kills {
    uint64_t count;
    bool is_of_cgroup;
} oom_kills;

oom_kills system_count_oom_kills(void);

/* What mlock allows, or SYSTEM_UNKNOWN if it has no limit for this process. */
uint64_t system_lock_limit_bytes(void);
uint64_t system_locked_bytes(void);

/* By affinity and quota. At least 1. */
unsigned system_cpu_count(void);

/* The NUMA node of a PCI device such as "0000:3B:00.0". */
int system_node_of(const char *bus_id);

#endif
