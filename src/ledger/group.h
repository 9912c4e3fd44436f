/* A lease that several processes share with no keeper. The first to need it takes it, the others
 * find it by its id, and it ends with the last of them. */
#ifndef VRL_LEDGER_GROUP_H
#define VRL_LEDGER_GROUP_H

#include "ledger/member.h"
#include "ledger/reserve.h"

/* This user's live lease with that id. *out is NULL if there is none. */
vrl_status group_find_lease(const char *folder, vrl_lease_id id, claim **out);

/* Whether it is a group's lease, and has a process with that PID in its own namespace. */
bool group_has_process(int folder_fd, const claim *holder, uint32_t pid);

/* Seats `self` in the lease that `asked` describes, on the ledger's one card, and takes that lease
 * if no sibling has. `job` is the member's own, and starts with ledger_make_wish() as its claim.
 * VRL_E_INVALID: the group's lease has another size. Else it fails as a reservation does. */
vrl_status group_join(vrl_ledger *ledger, const demand *asked, job_link *job, member *self);

#endif
