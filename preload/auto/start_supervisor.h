/* Starting a job's supervisor, unseen by the program. */
#ifndef VRL_PRELOAD_AUTO_START_SUPERVISOR_H
#define VRL_PRELOAD_AUTO_START_SUPERVISOR_H

#include <vramlet/base.h>

vrl_status start_supervisor(int listening_fd, const char *uuid);

#endif
