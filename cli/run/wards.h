/* Those who are connected to a parkable job's keeper: its processes, and commands. */
#ifndef VRL_CLI_RUN_WARDS_H
#define VRL_CLI_RUN_WARDS_H

#include "ledger/parley.h"

#include <stdatomic.h>

typedef struct ward {
    int fd;            /* -1 once a command has left */
    parley said;       /* its latest message; the kind is 0 before the first */
    parley_kind order; /* the latest */
    uint64_t serial;
    bool has_news; /* a command has been told why it waits */
} ward;

/* Zero it, and set the descriptors to -1. */
typedef struct wards {
    int listening_fd;
    int nudge_fd; /* an eventfd that ends a sleep */
    atomic_bool must_stop;
    uint64_t worked_ns; /* the latest of all processes, those that have ended included */
    ARRAY(ward) all;
} wards;

#define EACH_WARD(each, self)                                                                      \
    for (ward * (each) = (self)->all.items;                                                        \
         (each) && (each) < (self)->all.items + (self)->all.count; (each)++)

/* Makes the socket if it is not in the folder, or no longer. */
vrl_status wards_listen(wards *self, const char *folder, vrl_lease_id id);
void wards_close(wards *self);

/* Sleeps until something happens, also on `other_fd`, and takes in all that has been said. */
void wards_hear(wards *self, int other_fd, uint64_t timeout_ns);

static inline bool ward_is_process(const ward *self)
{
    return self->said.kind == PARLEY_REPORT;
}

void ward_order(ward *self, parley order);
/* Whether it has carried out its latest order, or failed to. */
bool ward_has_answered(const ward *self);

/* Gives the order to every process that is there now, and waits for them. It returns the first
 * hindrance, with its cause in the error message. */
vrl_hindrance wards_order(wards *self, parley order, uint64_t timeout_ns);

/* The sum of the processes' reports. */
parley wards_sum(const wards *self);

bool wards_are_asking(const wards *self, parley_kind question);
/* To each command that has asked that. News is sent only once. */
void wards_answer(wards *self, parley_kind question, vrl_hindrance hindrance, const char *text);
void wards_tell_news(wards *self, parley_kind question, const char *text);

#endif
