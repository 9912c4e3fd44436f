/* Keep-free: room that is set aside for programs outside the ledger. A setting is an empty file
 * that needs no lock, and whose name says all. */
#ifndef VRL_LEDGER_KEEP_H
#define VRL_LEDGER_KEEP_H

#include "base/array.h"

#include <vramlet/base.h>

#define KEEP_PREFIX "keep."

typedef struct keep_free {
    uint32_t key;
    uint64_t bytes;
    uint64_t outside_bytes;  /* when it was set */
    uint64_t expiry_unix_ns; /* or 0; not on the monotonic clock, since it outlives a reboot */
    uint64_t number;         /* random, so that nobody can take its name beforehand */
} keep_free;

typedef ARRAY(keep_free) keep_list;

bool keep_name_parse(const char *file, keep_free *out);
bool keep_is_expired(const keep_free *self);

/* The setting that sets most aside on that card. All zero if there is none. */
keep_free keep_largest(const keep_free *all, size_t count, uint32_t key);

static inline uint64_t keep_set_aside_bytes(keep_free self)
{
    return self.bytes + self.outside_bytes;
}

#endif
