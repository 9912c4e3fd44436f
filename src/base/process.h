/* Reading about other processes, in /proc. */
#ifndef VRL_BASE_PROCESS_H
#define VRL_BASE_PROCESS_H

#include "base/array.h"

#include <stdint.h>
#include <sys/types.h>

typedef struct process {
    pid_t pid;
    pid_t parent;
    pid_t inner_pid; /* its number in its own PID namespace, if that is below ours; else 0 */
    int64_t uid;
    uint64_t pending_signals; /* bit 0 is signal 1 */
    bool is_ending;           /* it has given up its address space, and runs no more code */
    char name[64];
} process;

typedef ARRAY(pid_t) pid_list;

/* False if it has gone, or cannot be seen from here. */
bool process_read(pid_t pid, process *out);

/* Whether the process or one of its ancestors passes the test. */
bool process_has_ancestor(pid_t pid, bool (*test)(const process *each, void *context),
                          void *context);

/* Whether it has mapped a file whose path contains `name_part`. True also if that cannot be read.
 */
bool process_maps_file(pid_t pid, const char *name_part);

#endif
