/* The processes of the job that this process supervises: its descendants, or else the members of a
 * job that was started with no `vramlet run`. */
#ifndef VRL_CLI_RUN_JOB_PROCESSES_H
#define VRL_CLI_RUN_JOB_PROCESSES_H

#include <stdbool.h>
#include <sys/types.h>

bool job_has_process(pid_t pid);
void job_signal(int signal_number);

#endif
