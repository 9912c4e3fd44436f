#include "run/ticket.h"

#include "base/arith.h"
#include "base/file.h"
#include "base/text.h"
#include "ledger/alarm.h"
#include "ledger/folder.h"

#include <errno.h>
#include <sys/eventfd.h>

static bool go_on_waiting(void *context, const vrl_wait_progress *progress)
{
    ticket *self = context;
    if (!self->waiter_id) {
        text_copy(self->first_reason, sizeof self->first_reason, progress->summary);
        self->waiter_id = progress->id;
        eventfd_write(self->done_fd, 1);
    }
    return !self->is_unwanted;
}

static void *stand_in_queue(void *argument)
{
    ticket *self = argument;
    self->status = ledger_reserve(self->ledger, &self->asked, &self->lease);
    error_save(self->cause);
    self->is_done = true;
    eventfd_write(self->done_fd, 1);
    return NULL;
}

vrl_status ticket_draw(ticket *self, const claim *parked, uint64_t arrival_ns)
{
    text_copy(self->task, sizeof self->task, parked->task);
    self->asked = (demand){.request = {.task = self->task,
                                       .priority = parked->rank.priority,
                                       .on_wait = go_on_waiting,
                                       .on_wait_context = self},
                           .need = parked->count,
                           .claim_flags = CLAIM_WAKING,
                           .arrival_ns = arrival_ns,
                           .waits = true,
                           .timeout_ns = VRL_WAIT_FOREVER};
    for (unsigned i = 0; i < parked->count; i++)
        self->asked.budget_bytes[i] = max_u64(
            sub_or_zero(parked->cards[i].budget_bytes, card_use_bytes(&parked->cards[i])), 1);
    self->is_unwanted = self->is_done = false;
    self->waiter_id = 0;
    errno = pthread_create(&self->thread, NULL, stand_in_queue, self);
    self->is_out = errno == 0;
    return self->is_out ? VRL_OK : FAIL_ERRNO("cannot start a thread");
}

void ticket_return(ticket *self)
{
    if (!self->is_out)
        return;
    self->is_unwanted = true;
    int folder_fd;
    if (!self->is_done && self->waiter_id &&
        folder_open(self->ledger->folder, &folder_fd) == VRL_OK) {
        alarm_ring_bell(folder_fd, self->waiter_id);
        private_close(&folder_fd);
    }
    pthread_join(self->thread, NULL);
    if (self->status == VRL_OK)
        vrl_ledger_release(self->ledger, self->lease);
    self->is_out = false;
}
