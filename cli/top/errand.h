/* `vramlet cancel` in a process of its own: it can take 16 s, in which the screen must go on, and
 * must see the job out even if `top` ends first. */
#ifndef VRL_CLI_TOP_ERRAND_H
#define VRL_CLI_TOP_ERRAND_H

#include <vramlet/ledger.h>

#include <sys/types.h>

typedef struct errand {
    pid_t pid;
    int fd; /* what it says; readable also when it has ended */
    vrl_lease_id id;
} errand;

vrl_status errand_start(errand *self, vrl_lease_id id);

/* Once `fd` is readable. On failure, the error message is the command's. */
vrl_status errand_finish(errand *self);

#endif
