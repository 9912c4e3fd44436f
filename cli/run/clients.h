/* Those who are connected to a parkable job's owner: its processes, and commands. */
#ifndef VRL_CLI_RUN_CLIENTS_H
#define VRL_CLI_RUN_CLIENTS_H

#include "control/protocol.h"

#include <stdatomic.h>

/* A process answers within this time, unless it is copying. */
#define CLIENT_PATIENCE_NS (CONTROL_REST_NS + 2 * SECOND)

typedef struct control_client {
    int fd;               /* -1 once a command has left */
    control_message said; /* its latest message; the kind is 0 before the first */
    control_kind order;   /* the latest */
    uint64_t serial;
    /* While it owes an answer: the CPU time that it has used, and when that last rose. */
    uint64_t cpu_ns;
    uint64_t ran_ns;
    bool has_news; /* a command has been told why it waits */
} control_client;

/* Zero it, and set the descriptors to -1. */
typedef struct client_list {
    int listening_fd;
    int nudge_fd; /* an eventfd that ends a sleep */
    atomic_bool must_stop;
    uint64_t worked_ns; /* the latest of all processes, those that have ended included */
    ARRAY(control_client) all;
} client_list;

#define EACH_CLIENT(each, self)                                                                    \
    for (control_client * (each) = (self)->all.items;                                              \
         (each) && (each) < (self)->all.items + (self)->all.count; (each)++)

/* Makes the socket if it is not in the folder, or no longer. */
vrl_status clients_listen(client_list *self, const char *folder, vrl_lease_id id);
void clients_close(client_list *self);

/* Sleeps until something happens, also on `other_fd`, and takes in all that has been said. */
void clients_hear(client_list *self, int other_fd, uint64_t timeout_ns);

static inline bool client_is_process(const control_client *self)
{
    return self->said.kind == CONTROL_REPORT;
}

void client_order(control_client *self, control_message order);
/* Whether it has carried out its latest order, or failed to. */
bool client_has_answered(const control_client *self);

bool clients_owe_answers(const client_list *self);
/* Whether a process that owes an answer has not run for CLIENT_PATIENCE_NS, as when it is stopped.
 * A copy keeps the CPU busy, so this tells a slow one from one that has halted. */
bool clients_have_stalled(const client_list *self);

/* Gives the order to every process that is there now, and waits for them. It returns the first
 * hindrance, with its cause in the error message. */
vrl_hindrance clients_order(client_list *self, control_message order, uint64_t timeout_ns);
/* The same, for orders that have been given. */
vrl_hindrance clients_await(client_list *self, uint64_t timeout_ns);

/* The sum of the processes' reports, with the first hindrance among them. */
control_message clients_sum(const client_list *self);

bool clients_are_asking(const client_list *self, control_kind question);
/* Whether one of those has not been sent news yet. */
bool clients_lack_news(const client_list *self, control_kind question);
/* To each command that has asked that. News is sent only once. */
void clients_answer(client_list *self, control_kind question, vrl_hindrance hindrance,
                    const char *text);
void clients_tell_news(client_list *self, control_kind question, const char *text);

#endif
