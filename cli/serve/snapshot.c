#include "serve/snapshot.h"

#include "report.h"

#include "base/clock.h"

#define FRESH_NS (100 * MILLISECOND)

vrl_status snapshot_refresh(snapshot *self)
{
    if (self->report && clock_now_ns() - self->taken_ns < FRESH_NS)
        return VRL_OK;
    snapshot_drop(self);
    vrl_status status = report_watch(self->selector, &self->report);
    self->taken_ns = clock_now_ns();
    return status;
}

void snapshot_drop(snapshot *self)
{
    json_decref(self->report);
    if (self->status_text)
        evbuffer_free(self->status_text);
    if (self->metrics_text)
        evbuffer_free(self->metrics_text);
    *self = (snapshot){.selector = self->selector};
}
