/* Bringing all of a job's processes to rest at once.
 *
 * One rank's kernel may wait for a launch that another rank's gate holds back. So a job that does
 * not rest by itself goes on in rounds. In each, every thread may make one call, unless that call's
 * stream is still busy. A rank that is ahead therefore stands still while the others catch up. */
#ifndef VRL_CLI_RUN_QUIESCE_H
#define VRL_CLI_RUN_QUIESCE_H

#include "run/clients.h"

/* On success all gates are shut, and no work is in flight. With `must_be_idle`, new work calls it
 * off. After a hindrance, whose cause is in the error message, the processes are to be opened
 * again. */
vrl_hindrance quiesce_job(client_list *clients, bool must_be_idle);

#endif
