/* A process's connection to the supervisor of its job. control/attach.h has the protocol. */
#ifndef VRL_PRELOAD_AUTO_CONNECTION_H
#define VRL_PRELOAD_AUTO_CONNECTION_H

#include "control/attach.h"

#include <vramlet/base.h>

/* Starts the supervisor if the job has none. It gives a private descriptor, and the job as
 * VRAMLET_JOB would have it. */
vrl_status connection_open(const char *uuid, int *out_fd, char out_job[ATTACH_PACKET_BYTES]);

#endif
