/* A job's process's connection to its supervisor. One thread uses it. The program may close our
 * descriptors, so each is checked before it is used. */
#ifndef VRL_CONTROL_CLIENT_H
#define VRL_CONTROL_CLIENT_H

#include "control/protocol.h"

typedef struct control_client {
    const job_link *job;
    int fd;                 /* -1 while it is not connected */
    uint64_t seen_ns;       /* when the supervisor last was there, or might have been */
    control_message report; /* the caller fills it */
    control_message sent;
} control_client;

/* `job` must outlive it. */
control_client control_client_make(const job_link *job);

/* Connects if it is not connected. False if that fails. */
bool control_client_connect(control_client *self);

/* Whether a supervisor that does not answer can be taken for dead. */
bool control_client_is_orphaned(const control_client *self);

/* It never blocks. After RECEIVED_END it is not connected. */
control_received control_client_receive(control_client *self, control_message *order);

/* Sends the report if it has changed. */
void control_client_send_report(control_client *self);

/* True when a message comes or one of the others is readable, and false when the time is up. */
bool control_client_wait(const control_client *self, int wake_fd, int other_fd, int timeout_ms);

#endif
