/* The processes of a job that was started with no `vramlet run`. They are not our children, and are
 * known by their connections. control/attach.h has the protocol.
 *
 * A process supervises one job, so there is one list. What is said goes to the oldest member. */
#ifndef VRL_CLI_ATTACH_MEMBERS_H
#define VRL_CLI_ATTACH_MEMBERS_H

#include "base/process.h"

#include <vramlet/base.h>

/* Waits for the first, and returns its PID, or 0 if none comes. From here on SIGIO tells of news.
 */
pid_t members_open(int listening_fd);

/* Answers those that wait, and all later ones. It takes over `job`. */
void members_welcome(char *job);
/* Answers those that wait with the error's message. */
void members_refuse(void);

/* Takes in all news. False once the last has ended; later processes then start a new job. */
bool members_tend(void);

/* The first exit code other than 0, else that of the last to end. -1 if that one gave none. */
int members_exit_code(void);

/* Empty in a process that has not opened the list. The caller frees it. Any thread may call it. */
pid_list members_list(void);

#endif
