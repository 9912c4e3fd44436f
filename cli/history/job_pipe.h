/* The FIFOs that say whether a job lives. Its process keeps them open for reading. The kernel
 * closes them however it ends, and tells those who watch, so nobody polls and no PID can be
 * mistaken. */
#ifndef VRL_CLI_HISTORY_JOB_PIPE_H
#define VRL_CLI_HISTORY_JOB_PIPE_H

#include "history/state_folder.h"

#include <vramlet/ledger.h>

typedef enum pipe_kind {
    PIPE_OF_LIFE, /* until its end is in the history; it also carries the orders */
    PIPE_OF_QUEUE /* a submitted job's, until it starts or changes its place */
} pipe_kind;

/* Both return -1 with errno set. The first fails if there is one already. */
int job_pipe_create(const state_folder *folder, vrl_lease_id id, pipe_kind kind);
/* poll() gives POLLERR for it once the job has closed its end. */
int job_pipe_watch(const state_folder *folder, vrl_lease_id id, pipe_kind kind);

/* After job_pipe_watch() has failed: whether that shows the pipe to be closed. */
bool job_pipe_was_closed(void);
/* True also if that cannot be found out. */
bool job_is_alive(const state_folder *folder, vrl_lease_id id);
/* Returns whether it has ended. */
bool job_await_end(const state_folder *folder, vrl_lease_id id, uint64_t timeout_ns);

/* Sets *fd to -1. With -1 it only removes the name. */
void job_pipe_close(const state_folder *folder, vrl_lease_id id, pipe_kind kind, int *fd);

/* For a submitted job that has no lease yet. A sender goes on to look for its record, and the job
 * reads its orders once more when it has one, so none is missed. */
typedef struct job_order {
    int32_t is_cancel; /* else it is a new priority */
    int32_t priority;
} job_order;

void job_pipe_send(const state_folder *folder, vrl_lease_id id, job_order order);
/* False if none is there. */
bool job_pipe_receive(int fd, job_order *out);

#endif
