/* Why some memory cannot leave its card. The control messages and the records carry these bits. */
#ifndef VRL_VMM_STAYS_H
#define VRL_VMM_STAYS_H

#include <vramlet/ledger.h>

enum {
    STAYS_SHARED = VRL_STAYS_SHARED,
    STAYS_FOR_RDMA = VRL_STAYS_FOR_RDMA,
    STAYS_MANAGED = VRL_STAYS_MANAGED,
    STAYS_WITH_DRIVER = VRL_STAYS_WITH_DRIVER
};

#endif
