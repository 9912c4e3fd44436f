/* A batch's copies laid end to end, so that any stretch of them can be worked on by itself. */
#ifndef VRL_TRANSFER_PARCEL_H
#define VRL_TRANSFER_PARCEL_H

#include <vramlet/transfer.h>

typedef struct parcel {
    uint64_t bytes; /* with the gaps that align each copy */
    size_t count;
    struct parcel_entry {
        vrl_copy copy;
        uint64_t offset;
    } entries[];
} parcel;

/* There is at least one copy. Free it with free(). NULL if memory ran out. */
parcel *parcel_pack(const vrl_copy *copies, size_t count);

typedef struct parcel_cursor {
    const parcel *parcel;
    size_t index;
    uint64_t start;
    uint64_t end;
} parcel_cursor;

parcel_cursor parcel_stretch(const parcel *self, uint64_t start, uint64_t bytes);

/* The next part of a copy that lies in the stretch, and how far into the stretch it starts. */
bool parcel_next(parcel_cursor *cursor, vrl_copy *out, uint64_t *out_offset);

#endif
