/* Starting a job's supervisor, unseen by the program. */
#ifndef VRL_PRELOAD_AUTO_SPAWN_H
#define VRL_PRELOAD_AUTO_SPAWN_H

#include <vramlet/base.h>

vrl_status spawn_supervisor(int listening_fd, const char *uuid);

#endif
