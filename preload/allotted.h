/* The leases that the environment allots to this process: one a card, joined when the card is first
 * charged. Callers hold the accounts' lock. */
#ifndef VRL_PRELOAD_ALLOTTED_H
#define VRL_PRELOAD_ALLOTTED_H

#include "ledger/member.h"

/* Call once, before the program starts. `enclosing` must last. */
vrl_status allotted_load(const job_chain *enclosing);
bool allotted_is_set(void);
void allotted_forget_parent(void);

typedef struct allotted allotted;

/* It takes no lease. *out is NULL if the environment gives no budget on that card. */
vrl_status allotted_find(const char *uuid, allotted **out);

/* Until it has joined, this may be read and forced, but not kept up. */
member *allotted_member(allotted *self);
/* The one that set its size. */
const char *allotted_variable(const allotted *self);

/* Only a process's first attempt waits for room, since allocators retry. */
vrl_status allotted_join(allotted *self);

/* Lets a process that has not joined see what its siblings use. */
void allotted_look(allotted *self);

#endif
