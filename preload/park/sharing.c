#include "sharing.h"

#include "dispatch/gate/gate.h"
#include "parking.h"
#include "tell.h"

#include "base/error.h"
#include "base/units.h"
#include "control/protocol.h"
#include "ipc/exporter.h"
#include "ipc/importer.h"
#include "vmm/process.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

/* The process in which a thread waits at the gate for an importer, or 0. A fork leaves it behind.
 */
static _Atomic pid_t waking_pid;

vrl_status ipc_suspend_imports(void)
{
    vrl_status status = ipc_unmap_imports();
    return status == VRL_OK ? ipc_pause_lending(CONTROL_REST_NS) : status;
}

/* Lending comes first, since two processes may each have the other's memory open. */
vrl_status ipc_resume_imports(void)
{
    uint64_t lost_bytes;
    ipc_resume_lending();
    vrl_status status = ipc_remap_imports(&lost_bytes);
    if (lost_bytes) {
        char line[ERROR_MESSAGE_BYTES];
        snprintf(line, sizeof line,
                 "%s that this process has open by CUDA IPC is gone, since its owner ended while "
                 "the job was parked; any use of it will fail",
                 SIZE_TEXT(lost_bytes));
        tell_user(line);
    }
    return status;
}

static void *wait_at_gate(void *unused)
{
    gate_enter(CALL_WORK);
    gate_leave();
    waking_pid = 0;
    return unused;
}

/* An importer's request wakes the job as a call of its own would. The server's thread must go on
 * answering, so another one waits at the gate. */
uint64_t parking_ask_to_wake(void)
{
    pthread_t thread;
    if (atomic_exchange(&waking_pid, getpid()) != getpid()) {
        if (pthread_create(&thread, NULL, wait_at_gate, NULL) == 0)
            pthread_detach(thread);
        else
            waking_pid = 0;
    }
    uint64_t bytes = 0;
    for (cu_device card = 0; card < MAX_ORDINALS; card++)
        bytes += vmm_usage_of(card).swapped_bytes;
    return bytes;
}

void parking_sleep(uint64_t ns)
{
    parking_begin_wait();
    clock_sleep(ns);
    (void)parking_end_wait();
}
