/* Finding a job's processes and signalling them, and parting from our own parent's files. */
#ifndef VRL_CLI_PROCESS_H
#define VRL_CLI_PROCESS_H

#include "base/clock.h"
#include "base/process.h"

#include <vramlet/base.h>

#include <sys/stat.h>

/* How long a cancelled job has between SIGTERM and SIGKILL, by default. */
#define CANCEL_GRACE_NS (10 * SECOND)

/* That of a process which keeps a job's place in the history. */
#define KEEPER_PROCESS_NAME "vramlet-keeper"

/* Whether it is one of `roots`, or descends from one. A job that they have submitted does not
 * count, though it may become their child. */
bool process_is_in_job(pid_t pid, const pid_list *roots);

/* Signals the roots and all that are in their job, but never the caller. */
void process_signal_trees(const pid_list *roots, int signal_number);

/* The same, but a descendant must be in its root's process group. */
void process_signal_trees_within_groups(const pid_list *roots, int signal_number);

/* Appends the processes that hold a write lock on `file`, whose name contains `name_part`. */
void process_find_lockers(const struct stat *file, const char *name_part, pid_list *out);

/* Closes the descriptors that this process was started with, but for the standard three. */
vrl_status process_close_inherited(void);

/* Points the standard streams from `first_fd` to `last_fd` at /dev/null. */
void process_null_streams(int first_fd, int last_fd);

/* Leaves the terminal, the standard streams and the signal settings, and takes the keeper's name.
 */
void process_become_keeper(void);

#endif
