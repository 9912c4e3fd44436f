/* PyTorch and CuPy, through the interpreter that the program already runs. Nothing is imported that
 * it has not imported, and nothing is printed. */
#ifndef VRL_PARK_FRAMEWORKS_H
#define VRL_PARK_FRAMEWORKS_H

#include <stdbool.h>

/* From one of the program's threads, since it takes the loader's lock. */
void frameworks_find_python(void);
bool frameworks_may_be_loaded(void);

/* Whether this thread holds the interpreter's lock. */
bool frameworks_is_lock_held(void);
/* Whether this driver call comes from PyTorch's caching allocator. It takes the loader's lock. */
bool frameworks_is_pytorch_calling(void);

/* These three wait for the interpreter's lock. The first is for the current context's card. */
void frameworks_empty_cupy(void);
bool frameworks_empty_pytorch(void);
/* Whether PyTorch is sure to answer a refusal by emptying its cache and asking again. */
bool frameworks_pytorch_retries(void);

#endif
