/* Memory that belongs to a context and is given back by one call: linear memory and arrays. */
#ifndef VRL_PRELOAD_ALLOC_H
#define VRL_PRELOAD_ALLOC_H

#include "account.h"

/* Each needs the accounts unlocked. */

typedef struct block block;

/* Takes a linear block out of the table ahead of its free, since the driver may hand its address
 * to another thread at once. NULL if it is not ours. blocks_end_free() passes `result` on. */
block *blocks_begin_free(cu_address address);
cu_result blocks_end_free(block *freed, cu_result result);

/* Gives back the charges of a context that has been destroyed. */
void blocks_drop_context(cu_context context);

/* The same for one linear block that has been freed. Unlike the rest, it needs the lock. */
void blocks_drop(cu_address address);

#endif
