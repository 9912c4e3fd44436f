/* One descriptor that tells an elastic holder when its target may have changed. */
#ifndef VRL_LEDGER_GAUGE_H
#define VRL_LEDGER_GAUGE_H

#include "ledger/damper.h"

#include <vramlet/base.h>

typedef struct gauge {
    int poll_fd; /* over the next two; -1 until it is opened */
    int watch_fd;
    int timer_fd;
    uint64_t looks;
    uint64_t target_bytes; /* as of the latest */
    damper damper;
} gauge;

#define GAUGE_CLOSED ((gauge){.poll_fd = -1, .watch_fd = -1, .timer_fd = -1})

/* It starts out due. Opening it again does nothing. */
vrl_status gauge_open(gauge *self);
void gauge_close(gauge *self);

/* One system call. */
bool gauge_is_due(const gauge *self);

/* Call it before each look, so that what happens during the look makes it due again. */
void gauge_rewind(gauge *self, const char *folder);

#endif
