/* How `status` and `park` say where a job's memory is. Both append to `out`. */
#ifndef VRL_CLI_SWAP_WORDS_H
#define VRL_CLI_SWAP_WORDS_H

#include <stddef.h>
#include <stdint.h>

/* Such as "12 GiB is off the card, with 8 GiB in host RAM". `verb` is " is", or empty. */
void words_for_swapped(uint64_t swapped_bytes, uint64_t ram_bytes, uint64_t disk_bytes,
                       const char *verb, char *out, size_t out_bytes);

/* Such as "2 GiB cannot move, since it is managed". `reasons` are VRL_STAYS_*. */
void words_for_immovable(uint64_t bytes, unsigned reasons, char *out, size_t out_bytes);

#endif
