/* XXH3, whose results are the same on every machine and may be stored. */
#ifndef VRL_BASE_HASH_H
#define VRL_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

uint64_t hash_bytes(const void *bytes, size_t length, uint64_t seed);

#endif
