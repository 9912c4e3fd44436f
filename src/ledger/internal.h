/* All that the allocators, the preload and the command may use of the ledger, beside its public
 * header. policy/lease.h defines the terms. */
#ifndef VRL_LEDGER_INTERNAL_H
#define VRL_LEDGER_INTERNAL_H

/* Taking a lease, and looking after it. */
#include "ledger/lease/charge.h"
#include "ledger/lease/held.h"
#include "ledger/lease/promise_request.h"
#include "ledger/lease/reserve.h"

/* Being one of a job's processes. */
#include "ledger/lease/auto_job.h"
#include "ledger/lease/env_lease.h"
#include "ledger/lease/group.h"
#include "ledger/lease/job_environment.h"
#include "ledger/lease/member.h"
#include "ledger/store/host_account.h"
#include "ledger/store/job_note.h"

/* An allocator's use of a lease. */
#include "ledger/lease/region_charge.h"
#include "ledger/lease/stats_export.h"

/* Reading the ledger, and showing it. */
#include "ledger/lease/refusal.h"
#include "ledger/policy/excess.h"
#include "ledger/report/listing.h"
#include "ledger/report/neighbours.h"
#include "ledger/report/ownership.h"

/* The folder, and the names and mailboxes of its files. */
#include "ledger/lease/wakeup.h"
#include "ledger/store/folder.h"
#include "ledger/store/record.h"

#endif
