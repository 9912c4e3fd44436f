#include "device/host/pages.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_NODES 1024
#define POPULATE_WRITE 23 /* Linux 5.14 */

static char *map_aligned(uint64_t bytes, int flags)
{
    char *padded =
        mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (padded == MAP_FAILED)
        return NULL;
    uint64_t lead = round_up((uintptr_t)padded, HUGE_PAGE_BYTES) - (uintptr_t)padded;
    if (lead)
        munmap(padded, lead);
    munmap(padded + lead + bytes, HUGE_PAGE_BYTES - lead);
    return padded + lead;
}

void *pages_reserve(uint64_t bytes)
{
    return map_aligned(bytes, MAP_NORESERVE);
}

/* Preferred, not bound, so that a full node does not get the process killed. */
static void prefer_node(void *start, uint64_t bytes, int node)
{
    uint64_t nodes[MOST_NODES / 64] = {0};
    if (node < 0 || node >= MOST_NODES)
        return;
    nodes[node / 64] = UINT64_C(1) << node % 64;
    syscall(SYS_mbind, start, bytes, MPOL_PREFERRED, nodes, MOST_NODES + 1UL, 0);
}

void *pages_map(uint64_t bytes, bool wants_huge, int node)
{
    char *start = map_aligned(bytes, 0);
    if (!start)
        return NULL;
    if (mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0) {
        int code = errno;
        munmap(start, bytes);
        errno = code;
        return NULL;
    }
    /* A fork copies pinned pages at once, which would double the RAM that they take. */
    madvise(start, bytes, MADV_DONTFORK);
    madvise(start, bytes, wants_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    prefer_node(start, bytes, node);
    return start;
}

bool page_is_touched(const void *address)
{
    unsigned char state = 1;
    uintptr_t start = (uintptr_t)address & -(uintptr_t)sysconf(_SC_PAGESIZE);
    return mincore((void *)start, 1, &state) != 0 || state & 1;
}

bool pages_touch(void *start, uint64_t bytes)
{
    if (TEMP_FAILURE_RETRY(madvise(start, bytes, POPULATE_WRITE)) == 0)
        return true;
    if (errno == ENOMEM || errno == EFAULT)
        return false;
    for (uint64_t at = 0; at < bytes; at += MIN_PAGE_BYTES)
        ((volatile char *)start)[at] = 0;
    return true;
}
