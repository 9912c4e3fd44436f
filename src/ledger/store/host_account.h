/* What each process claims and holds of the host's RAM and swap files. The amounts are locks on the
 * ledger's folder, in whole MiB, so they end with their process. Where locks cannot be had, a
 * process counts alone. */
#ifndef VRL_LEDGER_STORE_HOST_ACCOUNT_H
#define VRL_LEDGER_STORE_HOST_ACCOUNT_H

#include <stdbool.h>
#include <stdint.h>

typedef struct host_amounts {
    uint64_t claimed_ram_bytes; /* about to be touched */
    uint64_t spare_ram_bytes;   /* it would give these back */
    uint64_t disk_bytes;        /* written, or about to be */
    uint64_t spare_disk_bytes;
} host_amounts;

typedef struct host_account {
    const char *folder; /* or NULL */
    int fd;
    uint64_t slot;
} host_account;

#define HOST_ACCOUNT_CLOSED {.fd = -1}

/* Replaces what this process shows. `swapped_since_ns` is 0 unless it could move RAM to the disk.
 */
void host_account_set(host_account *self, host_amounts own, uint64_t swapped_since_ns);

/* Both are about the other processes, in the folder as it was at the latest host_account_set(). */
host_amounts host_account_others(const host_account *self);
bool host_account_has_older(const host_account *self, uint64_t swapped_since_ns);

#endif
