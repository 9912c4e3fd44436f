/* What the ledger keeps in file locks (OFD locks) and not in bytes. The kernel drops a lock with
 * its process, and nobody can garble one. Where a lock stands for an amount, that is its length.
 *
 * On a record: a seat for the keeper and for each of the job's processes, and what each of those
 * uses of each card, and its allocators' figures. On the folder: a mark for each lease, which
 * outlives a deleted record.
 *
 * A descriptor never sees its own locks. Calls that return bool set errno on failure. */
#ifndef VRL_LEDGER_LOCKS_H
#define VRL_LEDGER_LOCKS_H

#include "ledger/claim.h"

#define KEEPER_SEAT 0
#define MAX_SEATS 1024

bool seat_take(int fd, unsigned seat);
/* Takes a free seat other than the keeper's. */
bool seat_take_any(int fd, unsigned *out_seat);
/* Drops the seat and its tally, also for the processes that inherited `fd`. */
void seat_leave(int fd);

/* A claim is alive while any seat is taken. */
bool seats_any_taken(int fd);
bool seats_any_member(int fd);

/* For display: a process with a seat also shows its PID, which an OFD lock does not tell. */
void seat_show_pid(int fd, uint32_t pid);
bool seats_show_pid(int fd, uint32_t pid);

/* With no keeper left, the job's processes take turns to write its record. */
bool turn_take(int fd);
void turn_leave(int fd);

/* On the folder: the processes of a group take turns to find their lease, or to take it. Two that
 * ask at once may both fail. */
bool group_turn_take(int folder_fd, vrl_lease_id id);
void group_turn_leave(int folder_fd, vrl_lease_id id);

typedef struct tally {
    uint64_t bytes;
    unsigned processes;
    bool is_whole; /* else errno says why some of it could not be read */
} tally;

bool tally_set(int fd, unsigned card, unsigned seat, uint64_t old_bytes, uint64_t bytes);
tally tally_read(int fd, unsigned card);

/* A place is for one allocator's figures on one card. Unlike a seat, it keeps no claim alive. */
bool figures_take_place(int fd, unsigned card, unsigned *out_place);
void figures_write(int fd, unsigned card, unsigned place, const allocator_figures *old,
                   const allocator_figures *now);
allocator_figures figures_read(int fd, unsigned card);

/* A mark holds only the low bits of the id, and the budget in whole MiB. */
typedef struct mark {
    vrl_lease_id short_id;
    uint64_t bytes;
} mark;

typedef ARRAY(mark) mark_list;

vrl_lease_id mark_short_id(vrl_lease_id id);
/* 0 bytes removes it. */
bool mark_set(int folder_fd, uint32_t key, vrl_lease_id id, uint64_t bytes);
/* True also if the kernel cannot say. */
bool mark_exists(int folder_fd, uint32_t key, vrl_lease_id id);
/* Its cost grows with the square of the number of marks. */
vrl_status marks_read(int folder_fd, uint32_t key, mark_list *out);

#endif
