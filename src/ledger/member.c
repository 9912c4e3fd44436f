#include "ledger/member.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "ledger/alarm.h"
#include "ledger/folder.h"
#include "ledger/lease.h"
#include "ledger/locks.h"
#include "ledger/record.h"
#include "ledger/survey.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHARGE_ATTEMPTS 8

member member_make(const job_link *job)
{
    return (member){.job = job, .lease = {.fd = -1, .bell_fd = -1}, .former_fd = -1};
}

void member_forget_parent(member *self)
{
    vrl_ledger_close(self->ledger);
    device_list_close(&self->devices);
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

static bool open_ledger(member *self)
{
    const claim *granted = self->job->claim;
    if (self->ledger)
        return true;
    if (ledger_open_cards(self->job->folder, granted->cards, granted->count, &self->ledger) !=
        VRL_OK)
        return false;
    if (granted->flags & CLAIM_RANGED)
        (void)device_list_cards(&self->devices);
    for (size_t i = 0; i < self->devices.count; i++) {
        int card = member_card(self, self->devices.items[i]->uuid);
        if (card >= 0 && !granted->cards[card].parent_id)
            self->ledger->drivers[card] = self->devices.items[i];
    }
    return true;
}

static void take_seat(member *self)
{
    const claim *granted = self->job->claim;
    if (!open_ledger(self))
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
    if (self->lease.fd >= 0 && !(granted->flags & CLAIM_SUPERVISED))
        seat_show_pid(self->lease.fd, (uint32_t)getpid());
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

vrl_status member_join(member *self)
{
    free(self->lease.claim); /* of an earlier attempt */
    self->lease.claim = NULL;
    take_seat(self);
    if (self->lease.fd < 0)
        return FAIL_ERRNO("cannot take a seat in the ledger's record");
    ledger_mark(self->ledger, self->ledger->marks_fd, self->lease.claim);
    return VRL_OK;
}

/* The keeper renews well before this, so it is due only when the keeper is dead or stopped. */
static bool is_renewal_due(const claim *own)
{
    return clock_now_ns() + own->lease_ns / 2 >= own->expiry_ns;
}

/* A record that cannot be read leaves the claim as it was. */
static void read_again(holding *lease)
{
    claim *stored;
    struct stat about;
    if (record_read(lease->fd, &lease->name, &stored) == VRL_OK) {
        free(lease->claim);
        lease->claim = stored;
    }
    if (fstat(lease->fd, &about) == 0)
        lease->claim->uid = about.st_uid;
}

vrl_status member_keep_up(member *self)
{
    keep_seat(self);
    holding *lease = &self->lease;
    if (lease->fd < 0 || !is_renewal_due(lease->claim))
        return VRL_OK;
    read_again(lease);
    if (!is_renewal_due(lease->claim))
        return VRL_OK;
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
    const claim *granted = self->job->claim;
    int folder_fd;
    /* No file changes when a range's charge falls, so the waiters must be told. */
    if (granted->flags & CLAIM_RANGED && bytes < self->charged_bytes[card] &&
        folder_open(self->job->folder, &folder_fd) == VRL_OK) {
        alarm_ring(folder_fd, &self->lease.name);
        private_close(&folder_fd);
    }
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

static uint64_t reach_in(survey *view, const claim *granted, unsigned card, uint64_t held_bytes)
{
    books in = survey_books(view);
    uint64_t bytes;
    for (size_t i = 0; i < in.holder_count; i++)
        if (rank_compare(&in.holders[i]->rank, &granted->rank) == 0 && !in.holders[i]->is_damaged &&
            policy_reach(&in, in.holders[i], &in.holders[i]->cards[card], held_bytes, &bytes) ==
                VRL_OK)
            return bytes;
    return 0;
}

uint64_t member_reach_bytes(member *self, unsigned card)
{
    if (!open_ledger(self))
        return 0;
    survey view = survey_make(self->ledger);
    uint64_t held_bytes = member_others_bytes(self, card) + self->charged_bytes[card];
    uint64_t bytes = survey_take(&view, SCAN_RECORDS) == VRL_OK
                         ? reach_in(&view, self->job->claim, card, held_bytes)
                         : 0;
    survey_free(&view);
    return bytes;
}

/* The tally is the bid: the driver is asked before it is raised, and the folder again after. */
bool member_borrow(member *self, unsigned card, uint64_t bytes, uint64_t kept_bytes)
{
    if (self->lease.fd < 0)
        return false;
    const claim *granted = self->job->claim;
    uint64_t before = self->charged_bytes[card];
    survey view = survey_make(self->ledger);
    bool is_won = false;
    for (unsigned i = 0; i < CHARGE_ATTEMPTS && !is_won; i++) {
        uint64_t held_bytes = member_others_bytes(self, card) + before;
        if (survey_take(&view, SCAN_RECORDS) != VRL_OK ||
            !member_charge(self, card, bytes,
                           sub_or_zero(reach_in(&view, granted, card, held_bytes), kept_bytes)))
            break;
        is_won = survey_refresh(&view, SCAN_RECORDS) == VRL_OK &&
                 fits(self, card, bytes, reach_in(&view, granted, card, held_bytes));
        if (!is_won) {
            set_charge(self, card, before);
            clock_sleep_up_to(50 * MICROSECOND << i);
        }
    }
    survey_free(&view);
    return is_won;
}

bool member_wake_lease(member *self)
{
    keep_seat(self);
    holding *lease = &self->lease;
    if (lease->fd < 0)
        return true; /* out of the folder's reach, it goes by its budget alone */
    if (!turn_take(lease->fd))
        return false;
    read_again(lease);
    claim *own = lease->claim;
    bool is_awake = !(own->flags & CLAIM_PARKED);
    if (!is_awake) {
        for (unsigned i = 0; i < own->count; i++)
            own->cards[i].tally_bytes = member_others_bytes(self, i) + self->charged_bytes[i];
        lease_prepare_to_wake(lease);
        is_awake = lease_ask_for_more(self->ledger, lease, 0) == VRL_OK;
    }
    if (is_awake && lease->claim->flags & CLAIM_PARKABLE) {
        lease->claim->flags &= ~(uint64_t)CLAIM_PARKABLE;
        (void)holding_store(lease);
    }
    turn_leave(lease->fd);
    return is_awake;
}

void member_note_peak(const member *self, unsigned card)
{
    if (private_is_open(self->lease.fd))
        record_raise_peak(self->lease.fd, card,
                          member_others_bytes(self, card) + self->charged_bytes[card]);
}
