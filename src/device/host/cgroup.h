/* What this process's control groups allow it, in either version of their interface. */
#ifndef VRL_DEVICE_HOST_CGROUP_H
#define VRL_DEVICE_HOST_CGROUP_H

#include <stdbool.h>
#include <stdint.h>

#define CGROUP_NO_LIMIT UINT64_MAX

/* Of the group, ours or one above it, that has the least room. */
typedef struct cgroup_memory {
    uint64_t limit_bytes;
    uint64_t used_bytes; /* without the file cache that the kernel can drop */
} cgroup_memory;

cgroup_memory cgroup_read_memory(void);

/* Processes of our own group that were killed for lack of RAM. False if the kernel does not say. */
bool cgroup_count_oom_kills(uint64_t *out);

/* The CPUs that the tightest quota pays for, rounded up. */
uint64_t cgroup_cpu_limit(void);

#endif
