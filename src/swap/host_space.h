/* This process's part in the one account of host RAM and swap files that all jobs share.
 *
 * RAM that has been touched shows in the kernel's figures. So the account has only what is claimed
 * and not touched yet, and what is spare. A claim is published before it is checked, so two
 * processes never count on the same room. The swapping thread makes all of these calls. */
#ifndef VRL_SWAP_HOST_SPACE_H
#define VRL_SWAP_HOST_SPACE_H

#include "swap/piece.h"

/* `folder` is the ledger's, and must last. Until this is called, the process counts alone. */
void host_space_join(const char *folder);

/* Room for that many bytes of new host copies, of which *out_ram_bytes are in RAM. It first frees
 * spare copies that are not chosen, and waits a moment for other processes to free theirs.
 * VRL_E_HOST_OOM, with the figures. */
vrl_status host_space_claim(uint64_t bytes, uint64_t *out_ram_bytes);
void host_space_note_taken(uint64_t ram_bytes);
/* Before each write. It may go beyond the claim, if the disk has room. */
vrl_status host_space_take_disk(uint64_t bytes);
void host_space_end_claim(void);

/* While the program runs, all of its copies are spare. */
void host_space_note_running(bool runs);

/* What this process should give up now. It needs no rest. */
typedef struct host_pressure {
    host_usage spare;     /* as far as it has spare copies */
    uint64_t spill_bytes; /* from RAM to the disk */
} host_pressure;

host_pressure host_space_pressure(void);

/* These two need the cards at rest, and the program's calls kept out. */
void host_space_free_spare(host_usage amounts);
void host_space_spill(uint64_t bytes);

void host_space_reset_in_child(void);

#endif
