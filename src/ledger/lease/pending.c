/* The usual method of a charge: it is pending in the lease's own record. */
#include "ledger/lease/charge.h"

#include "base/arith.h"
#include "base/error.h"
#include "ledger/lease/held.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Dead records that this user may not delete slow every scan, so a charge is pending longer. */
#define PENDING_NS_PER_FILE (100 * MICROSECOND)

static vrl_status write_record(charge_op *self, bool may_be_missing)
{
    profile *times = &self->view.ledger->profile;
    uint64_t began = profile_begin(times);
    vrl_status status = may_be_missing ? lease_file_publish(self->lease, self->view.folder_fd)
                                       : lease_file_store(self->lease);
    self->was_removed = status != VRL_OK && errno == ENOENT;
    profile_end(times, VRL_PHASE_WRITE, began);
    return status;
}

static uint64_t direct_bytes_around(const scan *records, const lease_card *inner)
{
    for (size_t i = 0; i < records->holders.count; i++) {
        const lease_record *job = records->holders.items[i];
        for (unsigned c = 0; job->rank.id == inner->parent_id && c < job->count; c++)
            if (strcmp(job->cards[c].uuid, inner->uuid) == 0)
                return job->cards[c].direct_bytes;
    }
    return 0;
}

static vrl_status publish(charge_op *self)
{
    const lease_record *request = self->request.record;
    bool is_first = !self->lease->record;
    lease_record *copy = lease_copy(is_first ? request : self->lease->record,
                                    is_first ? self->answer.chosen : ALL_CARDS);
    if (!copy)
        return FAIL_HOST_OOM();
    self->before = is_first ? NULL : copy;
    lease_record *own = is_first ? copy : self->lease->record;
    uint64_t most_bytes = 0;
    for (unsigned i = 0, count = 0; i < request->count; i++) {
        if (self->answer.chosen >> i & 1) {
            if (is_first && own->cards[count].parent_id)
                own->cards[count].outside_bytes =
                    direct_bytes_around(&self->view.scan, &own->cards[count]);
            own->cards[count].want_bytes = 0;
            own->cards[count++].pending_bytes = self->target_bytes[i];
            most_bytes = max_u64(most_bytes, self->target_bytes[i]);
        }
    }
    own->need = own->count;
    own->heartbeat_ns =
        clock_now_ns() +
        sub_or_zero(self->view.scan.record_files * PENDING_NS_PER_FILE, PENDING_NS / 2);
    if (is_first)
        *self->lease = lease_file_make(own, ROLE_OWNER);
    else /* in case the record is deleted meanwhile */
        lease_set_marks(self->view.ledger, self->lease, most_bytes);
    return write_record(self, true);
}

static vrl_status confirm(charge_op *self)
{
    lease_record *own = self->lease->record;
    uint64_t lapse_ns = own->heartbeat_ns + PENDING_NS;
    uint64_t now_ns = clock_now_ns();
    if (!self->before) {
        own->start_unix_ns = (uint64_t)clock_unix_ns();
        for (unsigned i = 0; i < own->count; i++)
            if (!own->cards[i].parent_id)
                own->cards[i].outside_bytes = reading_outside_bytes(&self->view, own->cards[i].key);
    }
    if (self->mode != CHARGE_AT_ONCE) {
        own->granted_ns = now_ns;
        own->queued_ns = self->request.record->rank.arrival_ns;
    }
    if (lease_is_expired(own, now_ns))
        lease_start_term(own);
    own->heartbeat_ns = min_u64(own->heartbeat_ns, now_ns);
    /* What a lapsed range needs above its floor follows from its use and the leases inside it. */
    bool keeps_floor = self->before && own->state == LEASE_RESIDENT && lease_is_range(own);
    if (own->state != LEASE_RESIDENT)
        own->idle_since_ns = 0;
    own->state = LEASE_RESIDENT;
    own->flags &= ~(uint64_t)LEASE_MOVING;
    for (unsigned i = 0; i < own->count; i++) {
        if (!keeps_floor)
            lease_set_charge(own, i, own->cards[i].pending_bytes);
        own->cards[i].pending_bytes = 0;
    }
    vrl_status status = write_record(self, false);
    /* If we were stopped on the way, others have ignored the charge and may have taken its room. */
    if (clock_now_ns() > lapse_ns)
        self->answer = (decision){0};
    if (status == VRL_OK && self->answer.is_ready) {
        free(self->before);
        self->before = NULL;
    }
    return status;
}

static void withdraw(charge_op *self)
{
    lease_file *lease = self->lease;
    if (self->before) {
        free(lease->record);
        lease->record = self->before;
        self->before = NULL;
        (void)lease_file_store(lease); /* if this fails, the charge lapses by itself */
        lease_set_marks(self->view.ledger, lease, 0);
    } else if (lease->record && !(self->request.record->flags & LEASE_IS_HELD)) {
        lease_file_withdraw(lease, self->view.ledger->folder);
    }
}

const charge_method charge_in_record = {
    .publish = publish, .confirm = confirm, .withdraw = withdraw};
