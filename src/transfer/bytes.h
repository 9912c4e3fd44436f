/* Moving bytes that this core will not read again. */
#ifndef VRL_TRANSFER_BYTES_H
#define VRL_TRANSFER_BYTES_H

#include <stddef.h>

/* As memcpy, but round the cache where the processor can, which spares it reading the destination
 * first. The stores are ordered before the caller's later ones. */
void bytes_stream(void *to, const void *from, size_t bytes);

#endif
