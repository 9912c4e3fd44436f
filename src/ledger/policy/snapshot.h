/* All that the policy knows: the records, what the driver showed beside them, and the time. */
#ifndef VRL_LEDGER_POLICY_SNAPSHOT_H
#define VRL_LEDGER_POLICY_SNAPSHOT_H

#include "base/arith.h"
#include "ledger/policy/lease.h"

/* The outside use of a card that does not answer. It leaves no room, so nothing starts there. */
#define OUTSIDE_UNKNOWN VRL_MAX_BYTES

/* Memory of a card that is in use under no lease. */
typedef struct outside_use {
    uint32_t key;
    uint64_t bytes;
} outside_use;

/* Room that a user has set aside for programs outside the ledger. */
typedef struct keep_free {
    uint32_t key;
    uint64_t bytes;
    uint64_t outside_bytes;  /* when it was set */
    uint64_t expiry_unix_ns; /* or 0; not on the monotonic clock, since it outlives a reboot */
    uint64_t number;         /* random, so that nobody can take its name beforehand */
    int64_t uid;             /* its file's owner, or -1 */
} keep_free;

/* Most of a long queue is known by name alone. The plan says which records it needs. */
typedef struct queue_entry {
    lease_name name;
    lease_record *record; /* NULL until it is read, and if it has gone */
    bool is_read;
} queue_entry;

/* Rules for the jobs with no size. The simulator leaves each out, to show what it is for. */
typedef enum policy_rule {
    RULE_OWED,
    RULE_STAY,
    RULE_WOKEN,
    RULE_FIRST_TURN,
    RULE_SERVICE_TURNS,
    RULE_PATIENCE,
    RULE_ROOM_KEPT,
    RULE_HOST_SPACE,
    RULE_LOAD_CONTROL,
    RULE_WAKE_WITH_GROWTH,
    RULE_DEADLOCK,
    RULE_BATCH,
    RULE_COUNT
} policy_rule;

typedef struct policy_snapshot {
    lease_record *const *holders; /* in rank order */
    size_t holder_count;
    const queue_entry *waiters; /* likewise */
    size_t waiter_count;
    /* The reader's own request, or NULL. It takes the place of a waiter with the same rank. */
    const lease_record *request;
    bool request_skips_queue;   /* as a resize and a renewal do */
    const outside_use *outside; /* for the cards whose driver was just asked */
    size_t outside_count;
    const keep_free *keeps;
    size_t keep_count;
    uint64_t now_ns;
    uint64_t patience_ns;
    uint32_t rules_left_out; /* a bit for each */
} policy_snapshot;

/* Its size on top of the outside use: that of the moment it was set, or the present one if that is
 * less. So programs may take what is kept, and no more than its size ever lies idle. */
static inline uint64_t keep_set_aside_bytes(keep_free self, uint64_t outside_bytes)
{
    return self.bytes + min_u64(self.outside_bytes, outside_bytes);
}

/* The setting that sets most aside on that card. Its size is 0 if there is none. */
keep_free keep_largest(const keep_free *all, size_t count, uint32_t key, uint64_t outside_bytes);

/* Each is for one of a record's cards, as that record sees it. */
uint64_t snapshot_outside_bytes(const policy_snapshot *self, const lease_record *record,
                                const lease_card *card);
keep_free snapshot_keep_free(const policy_snapshot *self, const lease_record *record,
                             const lease_card *card);
/* What outside use and keep-free leave of the whole card. */
uint64_t snapshot_left_bytes(const policy_snapshot *self, const lease_record *record,
                             const lease_card *card);

/* What the driver shows in use on a card, beyond what the leases account for. */
uint64_t policy_outside_bytes(lease_record *const *holders, size_t count, uint32_t key,
                              uint64_t driver_used_bytes);

#endif
