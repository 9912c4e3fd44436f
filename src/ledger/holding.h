/* A claim of our own, with the files that publish it. */
#ifndef VRL_LEDGER_HOLDING_H
#define VRL_LEDGER_HOLDING_H

#include "ledger/claim.h"
#include "ledger/gauge.h"

typedef enum holding_role {
    ROLE_WAITER,
    ROLE_KEEPER, /* took the lease */
    ROLE_MEMBER  /* one of a job's processes */
} holding_role;

typedef struct holding {
    claim *claim; /* owned */
    holding_role role;
    /* Never changes, because a scan could miss a file that is renamed while it reads. */
    claim_name name;
    /* Further names, or 0, for a charge that has outgrown the first. The earliest stays, so that a
     * scan always sees that the lease has grown; the latest says how far. */
    uint64_t earliest_grown_bytes;
    uint64_t latest_grown_bytes;
    uint64_t region_bytes; /* the part of the reported use that regions have charged */
    unsigned seat;
    int fd;
    /* A waiter's pipe. Nothing is sent: those behind it wake when it closes. */
    int bell_fd;
    gauge gauge; /* an elastic holder's */
} holding;

/* Takes over `own`. Nothing is published yet. */
holding holding_make(claim *own, holding_role role);

/* Writes the claim, and publishes its record if that is not in the folder, or no longer. */
vrl_status holding_publish(holding *self, int folder_fd);

/* Only writes: for a record that was published a moment ago. */
vrl_status holding_store(const holding *self);

bool holding_is_published(const holding *self, int folder_fd);
/* Whether the record is there and says exactly what the claim does. */
bool holding_is_intact(const holding *self, int folder_fd);

/* Takes a seat in the record that another process of the job published. False with errno set. */
bool holding_attach(holding *self, int folder_fd);

/* Removes the files and frees the claim. It cannot fail, and sets no error message. */
void holding_withdraw(holding *self, const char *folder);

/* Closes and frees, but leaves the files to whoever else has a seat. */
void holding_close(holding *self);

#endif
