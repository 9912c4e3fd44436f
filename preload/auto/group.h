/* Which processes are one job, where no `vramlet run` says so. */
#ifndef VRL_PRELOAD_AUTO_GROUP_H
#define VRL_PRELOAD_AUTO_GROUP_H

#include <vramlet/base.h>

/* The same for all processes of this one's job, and for no others. */
vrl_status group_find_key(uint64_t *out);

#endif
