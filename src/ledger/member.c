#include "ledger/member.h"

#include "base/arith.h"
#include "base/file.h"
#include "ledger/folder.h"
#include "ledger/lease.h"
#include "ledger/locks.h"
#include "ledger/record.h"
#include "ledger/scan.h"

#include <stdlib.h>
#include <string.h>

#define CHARGE_ATTEMPTS 8

member member_make(const job_link *job)
{
    return (member){.job = job, .lease = {.fd = -1, .bell_fd = -1}, .former_fd = -1};
}

void member_forget_parent(member *self)
{
    vrl_ledger_close(self->ledger);
    free(self->lease.claim);
    *self = member_make(self->job);
}

int member_card(const member *self, const char *uuid)
{
    for (unsigned i = 0; i < self->job->claim->count; i++)
        if (strcmp(self->job->claim->cards[i].uuid, uuid) == 0)
            return (int)i;
    return -1;
}

/* A lease that has ended comes back as an expired one, which must win its room again. */
static void join_or_revive(holding *lease, int folder_fd)
{
    claim *found = NULL;
    if (scan_read_claim(folder_fd, &lease->name, &found) != VRL_OK)
        return;
    bool is_alive = found && (!holding_attach(lease, folder_fd) || seats_any_taken(lease->fd));
    free(found);
    if (!is_alive) {
        lease->claim->expiry_ns = 0;
        (void)holding_publish(lease, folder_fd);
    }
}

static void take_seat(member *self)
{
    const claim *granted = self->job->claim;
    if (!self->ledger && ledger_open_cards(self->job->folder, granted->cards, granted->count,
                                           &self->ledger) != VRL_OK)
        return;
    if (!self->lease.claim) {
        claim *own = claim_subset(granted, ALL_CARDS);
        if (!own)
            return;
        self->lease = holding_make(own, ROLE_MEMBER);
    }
    int folder_fd;
    if (folder_open(self->job->folder, &folder_fd) != VRL_OK)
        return;
    join_or_revive(&self->lease, folder_fd);
    private_close(&folder_fd);
    for (unsigned i = 0; i < granted->count && self->lease.fd >= 0; i++)
        tally_set(self->lease.fd, i, self->lease.seat, 0, self->charged_bytes[i]);
}

static void keep_seat(member *self)
{
    struct stat about;
    if (!private_is_open(self->lease.fd)) {
        self->lease.fd = self->former_fd = -1; /* the program closed them, and they are not ours */
    } else if (fstat(self->lease.fd, &about) == 0 && about.st_nlink == 0) {
        seat_leave(self->lease.fd);
        private_close(&self->former_fd);
        self->former_fd = self->lease.fd;
        self->lease.fd = -1;
    }
    if (self->lease.fd < 0)
        take_seat(self);
}

/* The keeper renews well before this, so it is due only when the keeper is dead or stopped. */
static bool is_renewal_due(const claim *own)
{
    return clock_now_ns() + own->lease_ns / 2 >= own->expiry_ns;
}

vrl_status member_keep_up(member *self)
{
    keep_seat(self);
    holding *lease = &self->lease;
    if (lease->fd < 0 || !is_renewal_due(lease->claim))
        return VRL_OK;
    claim *stored;
    if (record_read(lease->fd, &lease->name, &stored) == VRL_OK) {
        free(lease->claim);
        lease->claim = stored;
    }
    struct stat about;
    if (!is_renewal_due(lease->claim) || fstat(lease->fd, &about) != 0)
        return VRL_OK;
    lease->claim->uid = about.st_uid;
    vrl_status status = lease_renew(self->ledger, lease);
    /* A full disk is no reason to refuse memory that was promised. */
    return status == VRL_E_NO_ROOM || status == VRL_E_QUOTA ? status : VRL_OK;
}

static uint64_t look_without_seat(const job_link *job, unsigned card)
{
    claim *found = NULL;
    (void)job_read_claim(job, &found);
    uint64_t bytes = found ? found->cards[card].tally_bytes : 0;
    free(found);
    return bytes;
}

uint64_t member_others_bytes(const member *self, unsigned card)
{
    if (self->lease.fd < 0)
        return look_without_seat(self->job, card);
    uint64_t bytes = tally_read(self->lease.fd, card).bytes;
    return bytes + (self->former_fd >= 0 ? tally_read(self->former_fd, card).bytes : 0);
}

static void set_charge(member *self, unsigned card, uint64_t bytes)
{
    if (private_is_open(self->lease.fd))
        tally_set(self->lease.fd, card, self->lease.seat, self->charged_bytes[card], bytes);
    self->charged_bytes[card] = bytes;
}

static bool fits(const member *self, unsigned card, uint64_t bytes, uint64_t limit_bytes)
{
    return add_or_max(member_others_bytes(self, card), bytes) <= limit_bytes;
}

bool member_charge(member *self, unsigned card, uint64_t bytes, uint64_t limit_bytes)
{
    uint64_t before = self->charged_bytes[card];
    if (bytes <= before || limit_bytes == UINT64_MAX) {
        set_charge(self, card, bytes);
        return true;
    }
    /* The first check keeps a hopeless request from making a sibling's fail. */
    for (unsigned i = 0; i < CHARGE_ATTEMPTS && fits(self, card, bytes, limit_bytes); i++) {
        set_charge(self, card, bytes);
        if (fits(self, card, bytes, limit_bytes))
            return true;
        set_charge(self, card, before);
        clock_sleep_up_to(50 * MICROSECOND << i);
    }
    return false;
}

void member_note_peak(const member *self, unsigned card)
{
    if (private_is_open(self->lease.fd))
        record_raise_peak(self->lease.fd, card,
                          member_others_bytes(self, card) + self->charged_bytes[card]);
}
