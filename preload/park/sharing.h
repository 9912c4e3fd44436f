/* Moving memory that a job's processes share by legacy IPC. Only the control thread calls these.
 *
 * Between the two, this process has none of its siblings' memory mapped, they have none of its
 * own, and no importer makes it create, pin or release a segment. */
#ifndef VRL_PARK_SHARING_H
#define VRL_PARK_SHARING_H

#include <vramlet/base.h>

/* At each order to park, before anything moves, and with no lock. It waits for the job's other
 * processes to make the same call, so all need the order at once. Nothing may move if it fails,
 * but the gate still opens only after the second call. */
vrl_status ipc_suspend_imports(void);

/* Once all of this process's segments are resident, before its gate opens, and with no lock. It
 * waits for the owners to make the same call. After a failure either call may follow. */
vrl_status ipc_resume_imports(void);

#endif
