/* Bringing all of a job's processes to rest at once. */
#ifndef VRL_CLI_RUN_QUIESCE_H
#define VRL_CLI_RUN_QUIESCE_H

#include "run/clients.h"

/* With `must_be_idle`, new work calls it off. After a hindrance, whose cause is in the error
 * message, the processes are to be opened again. */
vrl_hindrance quiesce_job(client_list *clients, bool must_be_idle);

#endif
