/* Anonymous memory, laid out for huge pages. */
#ifndef VRL_DEVICE_HOST_PAGES_H
#define VRL_DEVICE_HOST_PAGES_H

#include "base/arith.h"

#include <stdbool.h>

#define MIN_PAGE_BYTES 4096
#define HUGE_PAGE_BYTES (2 * MIB)

/* Addresses only, aligned to a huge page. Undo it with munmap. NULL with errno set. */
void *pages_reserve(uint64_t bytes);

/* The same, usable but untouched, and kept from forked children. The kernel may refuse huge pages
 * and the node, which changes only the speed. */
void *pages_map(uint64_t bytes, bool wants_huge, int node);

/* Whether the page of any address has RAM. True if that cannot be found out. */
bool page_is_touched(const void *address);

/* Gives them RAM. It may change their contents. False with errno set. */
bool pages_touch(void *start, uint64_t bytes);

#endif
