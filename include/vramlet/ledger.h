/* The ledger: who may hold how much of a device, across threads, processes, users and containers.
 *
 * The contract: a reservation fails with VRL_E_NO_ROOM whenever reserved + budget > capacity, and
 * an exact fit passes unless a quota, an earlier waiter or a program with no lease is in the way.
 *
 * Caveats:
 * - A lease is a promise between cooperating programs. It allocates nothing, and only
 *   `vramlet run` holds a program to it.
 * - A lease ends with the process that took it. A forked child holds none of its parent's leases,
 *   but may take its own through the inherited handle.
 * - Each ledger keeps two file descriptors open, and each lease one. Closing it behind the
 * library's back ends the lease. Each allocator under a lease keeps another, to publish its
 * figures.
 * - Inside a `vramlet run` job, the ledger of a card that the job holds divides the job's own
 *   lease: its capacity is the job's budget, and the card is not charged twice.
 *
 * Every call but vrl_ledger_close() is thread-safe. Any may return VRL_E_INVALID for a bad
 * argument, VRL_E_HOST_OOM, VRL_E_SYSTEM when the folder fails, and VRL_E_DRIVER. */
#ifndef VRAMLET_LEDGER_H
#define VRAMLET_LEDGER_H

#include <vramlet/base.h>
#include <vramlet/device.h>

#define VRL_WAIT_FOREVER UINT64_MAX
#define VRL_MAX_TASK_BYTES 255
#define VRL_MAX_PRIORITY 1000000

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vrl_ledger vrl_ledger;
typedef struct vrl_listing vrl_listing;
/* Unique on the machine while the lease lives. Never 0, and below 2^53. */
typedef uint64_t vrl_lease_id;

/* ---- Opening ---- */

enum {
    VRL_LEDGER_PROFILE = 1U << 0,   /* keep the figures for vrl_ledger_profile() */
    VRL_LEDGER_WHOLE_CARD = 1U << 1 /* inside a job too, open the card's ledger */
};

typedef struct vrl_ledger_options {
    size_t struct_size;
    const char *folder;    /* NULL: VRAMLET_DIR, else /var/tmp/vramlet. Made if missing. */
    uint64_t lease_ns;     /* how long a lease lasts without renewal; 0: 24 hours */
    double reserve_factor; /* capacity / total; 0: the settings file, else 0.85 (0.60 unified) */
    uint64_t flags;        /* VRL_LEDGER_* */
} vrl_ledger_options;

/* Opens the ledger of `device`, which must outlive it; NULL finds one as vrl_device_open(NULL)
 * does. `options` may be NULL. Release it with vrl_ledger_close(). On failure *out is NULL.
 * VRL_E_INVALID also reports a bad settings file, by line. VRL_E_NO_DEVICE: none was found. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_open(vrl_device *device,
                                                 const vrl_ledger_options *options,
                                                 vrl_ledger **out);

/* The same for a device known only by its UUID (1 to 63 printable characters) and size. No driver
 * is loaded, so this ledger does not see programs that have no lease. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_open_uuid(const char *uuid, uint64_t total_bytes,
                                                      const vrl_ledger_options *options,
                                                      vrl_ledger **out);

/* Releases every lease taken through `ledger`. No other call may be using it. NULL is ignored. */
VRL_API void vrl_ledger_close(vrl_ledger *ledger);

/* ---- Reading ---- */

typedef struct vrl_usage {
    size_t struct_size;
    uint64_t total_bytes;
    uint64_t capacity_bytes;  /* total x reserve factor: the most that leases may add up to */
    uint64_t reserved_bytes;  /* each live lease's budget, or its use if that is more */
    uint64_t available_bytes; /* the largest budget that would fit now */
    uint64_t free_bytes;      /* by the driver; without one, total less the leases' use */
    uint64_t outside_bytes;   /* in use, but not under a lease */
    uint64_t keep_free_bytes; /* the setting that applies, or 0 */
    int64_t keep_free_uid;    /* whose that is; -1 if there is none, or that is unknown */
    uint64_t deficit_bytes; /* promised to leases, but taken by programs that had no right to it */
} vrl_usage;

/* Fills *out, whose `struct_size` the caller sets. Inside a job too, no more is shown free or
 * available than the card has. VRL_E_DRIVER: the card does not answer. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_usage(vrl_ledger *ledger, vrl_usage *out);

/* Later releases add values. */
typedef enum vrl_lease_state {
    VRL_LEASE_RUNNING = 0,
    VRL_LEASE_WAITING = 1,
    VRL_LEASE_OVER_BUDGET = 2, /* it uses more than its budget, and is charged for that */
    VRL_LEASE_EXPIRED = 3,     /* it was not renewed, and is charged only for what it uses */
    VRL_LEASE_PARKED = 4       /* it is paused and has no promise; it is charged for what stayed */
} vrl_lease_state;

/* Why a request cannot start. Later releases add values. */
typedef enum vrl_obstacle {
    VRL_OBSTACLE_NONE = 0,
    VRL_OBSTACLE_CAPACITY = 1,  /* the budget is above the whole capacity */
    VRL_OBSTACLE_LEASES = 2,    /* other leases hold the room */
    VRL_OBSTACLE_SERVICES = 3,  /* it would not fit beside the services and elastic floors */
    VRL_OBSTACLE_OUTSIDE = 4,   /* memory that is under no lease holds the room */
    VRL_OBSTACLE_QUOTA = 5,     /* the user's quota */
    VRL_OBSTACLE_QUEUE = 6,     /* the room is kept for an earlier waiter */
    VRL_OBSTACLE_STOPPED = 7,   /* the waiter itself is stopped, and others pass it */
    VRL_OBSTACLE_KEEP_FREE = 8, /* the room is kept free */
    VRL_OBSTACLE_DRIVER = 9,    /* the card does not answer */
    /* These three are for a job with no size. */
    VRL_OBSTACLE_TURN = 10,    /* another such job has the turn */
    VRL_OBSTACLE_LOAD = 11,    /* too many are paused or still growing for another to begin */
    VRL_OBSTACLE_HOST_RAM = 12 /* RAM is too small for turns, so an earlier one runs to its end */
} vrl_obstacle;

/* Why a parkable job could not park. */
typedef enum vrl_hindrance {
    VRL_HINDRANCE_NONE = 0,
    VRL_HINDRANCE_UNIFIED = 1,   /* the card's memory is the host's, so parking frees nothing */
    VRL_HINDRANCE_HOST_RAM = 2,  /* neither host RAM, within its cgroup, nor the disk has room */
    VRL_HINDRANCE_TURNS = 3,     /* the same, while other parked jobs hold host RAM */
    VRL_HINDRANCE_BUSY = 4,      /* its work, or a graph capture, did not end in time */
    VRL_HINDRANCE_IMMOVABLE = 5, /* none of its memory can move */
    VRL_HINDRANCE_ESCAPED = 6,   /* one of its processes has no gate */
    VRL_HINDRANCE_FAILED = 7     /* the driver or the system failed */
} vrl_hindrance;

/* Why some of a parkable job's memory cannot leave its card. */
enum {
    VRL_STAYS_SHARED = 1U << 0, /* with a process outside the job */
    VRL_STAYS_FOR_RDMA = 1U << 1,
    VRL_STAYS_MANAGED = 1U << 2,
    VRL_STAYS_WITH_DRIVER = 1U << 3 /* in its graphs, arrays or pools */
};

enum {
    VRL_RESERVATION_SERVICE = 1U << 0,
    VRL_RESERVATION_ENFORCED = 1U << 1,     /* all that it is known to use is under the cap */
    VRL_RESERVATION_ACTUAL_KNOWN = 1U << 2, /* its use has been reported or measured */
    VRL_RESERVATION_DAMAGED = 1U << 3,      /* its record is garbled or gone: only id and budget */
    VRL_RESERVATION_ELASTIC = 1U << 4,
    VRL_RESERVATION_OVERDUE = 1U << 5, /* it is above its target, and has not answered in time */
    VRL_RESERVATION_HAS_ALLOCATORS = 1U << 6, /* it uses vramlet's, which publish their figures */
    VRL_RESERVATION_HAS_CACHE = 1U << 7,      /* one of them is a cache */
    VRL_RESERVATION_UNDERUSED = 1U << 8, /* after its first 10 s, it holds under half its budget */
    VRL_RESERVATION_RANGED = 1U << 9, /* it is charged as it allocates, from a floor to a ceiling */
    VRL_RESERVATION_PARKABLE = 1U << 10,
    VRL_RESERVATION_IDLE = 1U << 11,           /* it will park if its room is needed */
    VRL_RESERVATION_DUE_TO_PARK = 1U << 12,    /* its room is needed */
    VRL_RESERVATION_PARKED_BY_HAND = 1U << 13, /* it stays parked until it is woken */
    VRL_RESERVATION_WAKING = 1U << 14,         /* a parked job in the queue, under its own id */
    VRL_RESERVATION_NO_SIZE = 1U << 15,        /* it takes turns; its budget is what it has now */
    VRL_RESERVATION_HAS_TURN = 1U << 16,       /* it runs, while another such job waits for that */
    VRL_RESERVATION_SWITCHING = 1U << 17       /* room is being made for such a job */
};

/* Owned by its listing, and may grow at the end: do not keep arrays of it. */
typedef struct vrl_reservation {
    vrl_lease_id id;
    const char *task; /* as its owner gave it: any bytes, so escape it before you show it */
    const char *user; /* the owner's name, or the uid in digits */
    int64_t uid;      /* -1 if unknown */
    int64_t pid;      /* for display only: it is in the holder's PID namespace */
    uint64_t budget_bytes;
    uint64_t actual_bytes;
    int64_t start_unix_ns;  /* when it was granted, or began to wait */
    int64_t expiry_unix_ns; /* 0 for a waiter */
    int32_t priority;
    vrl_lease_state state;
    vrl_obstacle obstacle; /* for a waiter, and for a job with no size that is held up */
    uint32_t flags;        /* VRL_RESERVATION_* */
    /* 0 unless it is elastic. Its budget is then its present size. */
    uint64_t floor_bytes;
    uint64_t ceiling_bytes;
    uint64_t target_bytes; /* before the delay of a rise */
    uint64_t held_bytes;   /* the larger of `actual_bytes` and `allocator_bytes` */
    /* What its allocators publish, in all of its processes and the leases that divide it. */
    uint64_t allocator_bytes; /* what they hold */
    uint64_t live_bytes;      /* the part of that which is in use */
    uint64_t cache_bytes;     /* the part that is caches */
    uint64_t cache_hits;
    uint64_t cache_misses;
    uint64_t parked_bytes;      /* the host RAM that holds copies of its memory of this card */
    vrl_hindrance hindrance;    /* of its latest attempt to park, for a minute */
    uint64_t deficit_bytes;     /* how much of its budget it may not get, of the device's deficit */
    uint64_t swapped_bytes;     /* all of its memory that is off this card; zeros take no room */
    uint64_t disk_bytes;        /* the disk space that holds its memory of this card */
    uint64_t immovable_bytes;   /* what a parkable job cannot move, beside its contexts */
    uint32_t immovable_reasons; /* VRL_STAYS_* */
    /* 0 unless it is a job with no size. */
    uint64_t paused_ns;     /* how long it has been held up in all */
    uint64_t switching_ns;  /* the part of that in which room was being made for it */
    uint64_t switch_count;  /* how often its memory has come back from the host */
    vrl_lease_id waits_for; /* the job that has the turn, or that the room is kept for; or 0 */
} vrl_reservation;

/* A snapshot of the live leases, or of the waiters, in rank order. Release it with
 * vrl_listing_free(); it may outlive `ledger`. On failure *out is NULL. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_list(vrl_ledger *ledger, vrl_listing **out);
VRL_API VRL_NODISCARD vrl_status vrl_ledger_list_queue(vrl_ledger *ledger, vrl_listing **out);

VRL_API size_t vrl_listing_count(const vrl_listing *listing);
/* NULL past the end. */
VRL_API const vrl_reservation *vrl_listing_at(const vrl_listing *listing, size_t index);
VRL_API void vrl_listing_free(vrl_listing *listing);

/* ---- Reserving ---- */

/* The figures behind a refusal. Owned by the library, and may grow at the end. */
typedef struct vrl_shortfall {
    uint64_t budget_bytes;
    uint64_t reserved_bytes; /* by the other leases */
    uint64_t capacity_bytes;
    uint64_t available_bytes;
    uint64_t outside_bytes;
    vrl_obstacle obstacle;
    bool can_never_fit; /* it is above the capacity or the quota, so waiting would not help */
} vrl_shortfall;

/* The figures of this thread's latest failure, if that was a refusal (VRL_E_NO_ROOM, VRL_E_QUOTA,
 * VRL_E_QUEUED or VRL_E_TIMEOUT); else NULL. Valid as long as vrl_error_message(). */
VRL_API const vrl_shortfall *vrl_error_shortfall(void);

/* Valid during the callback, and may grow at the end. */
typedef struct vrl_wait_progress {
    vrl_lease_id id;
    uint64_t place; /* 1 when nobody is ahead on this device */
    uint64_t waited_ns;
    const vrl_shortfall *shortfall;
    const char *summary; /* who is in the way: one line that is safe to print */
} vrl_wait_progress;

/* Runs on the waiting thread: when the wait begins, when a signal interrupts it, and at least once
 * a second. Return false to give up. It must be quick, and must not fork. */
typedef bool (*vrl_wait_callback)(void *context, const vrl_wait_progress *progress);

enum {
    VRL_REQUEST_SERVICE = 1U << 0 /* not expected to end, so nobody keeps room waiting for it */
};

typedef struct vrl_request {
    size_t struct_size;
    uint64_t budget_bytes; /* required */
    const char *task;      /* at most VRL_MAX_TASK_BYTES; NULL: the program's name */
    int32_t priority;      /* higher goes first; within +-VRL_MAX_PRIORITY */
    uint32_t flags;        /* VRL_REQUEST_* */
    vrl_wait_callback on_wait;
    void *on_wait_context;
    uint64_t ceiling_bytes; /* if not 0, the lease is elastic, and `budget_bytes` is its floor */
    uint64_t step_bytes; /* an elastic holder's segment, so that its targets are ones it can meet */
} vrl_request;

/* Takes a lease if it can start now. On failure *out_id is 0.
 * VRL_E_NO_ROOM, VRL_E_QUOTA, VRL_E_QUEUED: see vrl_error_shortfall().
 * VRL_E_PERMISSION: the priority is above the `max_priority` setting. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_try_reserve(vrl_ledger *ledger,
                                                        const vrl_request *request,
                                                        vrl_lease_id *out_id);

/* Waits its turn for up to `timeout_ns`, or VRL_WAIT_FOREVER, also while the card does not answer.
 * On failure *out_id is 0.
 * VRL_E_NO_ROOM, VRL_E_QUOTA: at once, when the request could never fit. VRL_E_TIMEOUT.
 * VRL_E_CANCELLED: by the callback or by `vramlet cancel`. VRL_E_PERMISSION: as above. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_reserve(vrl_ledger *ledger, const vrl_request *request,
                                                    uint64_t timeout_ns, vrl_lease_id *out_id);

/* The next four take a lease that this process holds through `ledger`, and return VRL_E_NOT_FOUND
 * for any other id. The first three also put back a record that was damaged or deleted. */

/* Changes the budget. It never joins the queue: it succeeds or fails at once, and a shrink always
 * fits. An elastic lease stays from its floor to its ceiling.
 * VRL_E_NO_ROOM, VRL_E_QUOTA, VRL_E_QUEUED: the old budget stands. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_resize(vrl_ledger *ledger, vrl_lease_id id,
                                                   uint64_t budget_bytes);

/* Records how much the holder really uses, besides the regions and heaps that charge the lease
 * themselves. Above its budget, the lease is charged for all of it. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_report_use(vrl_ledger *ledger, vrl_lease_id id,
                                                       uint64_t actual_bytes);

/* Starts the lease's length anew. An expired lease has lost its promise, and gets it back only if
 * the budget still fits: else VRL_E_NO_ROOM or VRL_E_QUOTA, and it stays expired. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_renew(vrl_ledger *ledger, vrl_lease_id id);

VRL_API vrl_status vrl_ledger_release(vrl_ledger *ledger, vrl_lease_id id);

/* ---- Elastic leases ----
 *
 * One is promised its floor, and borrows what is spare up to its ceiling. Slots, heaps and regions
 * that charge it borrow as they grow, and bring its budget down to its use as they shrink. For
 * other memory, call vrl_ledger_resize() before allocating and after freeing. Nobody may borrow
 * what a waiter needs. A holder that has not asked for its target for 3 s, or stays above it for
 * that long, counts as rigid, and the others give more. */

/* What the lease should hold now. A target falls at once, and rises to its lowest value of the last
 * 3 s. While nothing happens the call is one system call; it also renews the lease. A rigid lease's
 * target is its budget, and so is any while the card does not answer. VRL_E_NOT_FOUND: as above. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_target(vrl_ledger *ledger, vrl_lease_id id,
                                                   uint64_t *out_bytes);

/* A descriptor for poll or epoll, which is readable when it is time to ask for the target: at any
 * change in the ledger, and four times a second. Do not read or close it. It lasts as long as the
 * lease. VRL_E_INVALID: the lease is not elastic. VRL_E_NOT_FOUND: as above. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_target_fd(vrl_ledger *ledger, vrl_lease_id id,
                                                      int *out_fd);

/* Keeps `bytes` of the device for programs outside the ledger, beyond what they use now, for
 * `duration_ns` or with 0 for good. When they use less than now, that much less is set aside.
 * It replaces this user's earlier setting, outlives the process,
 * and does not wait for the holders. Of several users' settings the largest applies. 0 bytes clear
 * this user's, and for root everyone's.
 * VRL_E_UNSUPPORTED: the ledger was opened by UUID, or divides a job's lease. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_keep_free(vrl_ledger *ledger, uint64_t bytes,
                                                      uint64_t duration_ns);

/* ---- The profiler ---- */

/* Later releases add values. */
typedef enum vrl_phase {
    VRL_PHASE_LOCK = 0,
    VRL_PHASE_READ = 1,
    VRL_PHASE_DEVICE_QUERY = 2,
    VRL_PHASE_WRITE = 3,
    VRL_PHASE_UNLOCK = 4,
    VRL_PHASE_WAITING = 5
} vrl_phase;

typedef struct vrl_phase_profile {
    size_t struct_size;
    const char *name; /* a static string */
    uint64_t count;
    uint64_t total_ns;
    double share; /* of the time in all phases, from 0 to 1 */
} vrl_phase_profile;

/* Fills *out, whose `struct_size` the caller sets.
 * VRL_E_INVALID: also when the ledger was opened without VRL_LEDGER_PROFILE. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_profile(vrl_ledger *ledger, vrl_phase phase,
                                                    vrl_phase_profile *out);

/* Writes all phases as a table. 1,024 bytes are enough.
 * VRL_E_INVALID: also when `text` is too small, or profiling is off. */
VRL_API VRL_NODISCARD vrl_status vrl_ledger_profile_report(vrl_ledger *ledger, char *text,
                                                           size_t text_bytes);

#ifdef __cplusplus
}
#endif
#endif
