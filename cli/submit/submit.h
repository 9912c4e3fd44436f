/* What `submit` shares with `rerun`. */
#ifndef VRL_CLI_SUBMIT_SUBMIT_H
#define VRL_CLI_SUBMIT_SUBMIT_H

#include "history/state_folder.h"

/* A job that is submitted from inside another is no part of that one. The preload would make it
 * so, and must be told before it is loaded, so this may start the command anew. False, with the
 * cause said, if that fails. */
bool submit_leave_job(int argc, char **argv);

/* Returns the exit code. */
int submit_jobs(const state_folder *folder, int argc, char **argv);

#endif
