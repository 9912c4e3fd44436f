/* Legacy IPC, as the other hooks and parking see it. */
#ifndef VRL_PRELOAD_HOOKS_IPC_H
#define VRL_PRELOAD_HOOKS_IPC_H

#include "ipc/library.h"

/* The library finds this by its name: see IPC_PRELOAD_SYMBOL. */
VRL_API const ipc_preload_calls *vramlet_ipc_calls(void);

#endif
