#include "caches.h"

#include "account.h"
#include "dispatch/gate/gate.h"
#include "frameworks.h"
#include "hooks/hooks.h"
#include "parking.h"
#include "thread.h"

#include "base/clock.h"
#include "base/thread.h"
#include "control/protocol.h"
#include "swap/captures.h"

#include <pthread.h>
#include <stdatomic.h>

#define POLL_NS (200 * MICROSECOND)
#define GROWTH_PATIENCE_NS SECOND
/* A program that goes on growing has little in its cache, and each drop waits for its kernels. */
#define GROWTH_GAP_NS (5 * SECOND)
/* PyTorch also makes segments of this size to probe the card, and does not try those again. */
#define PROBE_BYTES (2 * MIB)

typedef struct cache {
    void (*drop)(void *cache);
    void *cache;
} cache;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* held while they are dropped */
static ARRAY(cache) heaps;
static atomic_size_t heap_count;
static atomic_bool has_captured;
static _Atomic uint64_t next_growth_drop_ns;

/* Whoever sets is_dropping writes the task, and the thread its result. */
static atomic_bool is_dropping;
static enum task {
    DROP_HEAPS,
    DROP_ALL,
    DROP_AROUND_PYTORCH
} task;
static atomic_bool pytorch_retries;

/* Only a refusal that follows a whole allocation is safe. One from cuMemAlloc is tried again by the
 * thread's next call. One from cuMemCreate may take many calls, so its end is known only once
 * PyTorch's lock has been had. */
static atomic_uint pytorch_drops = 1;
static _Thread_local unsigned refused_at_drop;
static _Thread_local bool is_retrying;

static bool add(void (*drop)(void *cache), void *which)
{
    pthread_mutex_lock(&mutex);
    bool is_added = ARRAY_PUSH(&heaps, ((cache){drop, which}));
    heap_count = heaps.count;
    pthread_mutex_unlock(&mutex);
    return is_added;
}

static void remove_cache(void *which)
{
    pthread_mutex_lock(&mutex);
    for (size_t i = heaps.count; i-- > 0;)
        if (heaps.items[i].cache == which)
            heaps.items[i] = heaps.items[--heaps.count];
    heap_count = heaps.count;
    pthread_mutex_unlock(&mutex);
}

const cache_preload_calls *vramlet_cache_calls(void)
{
    static const cache_preload_calls calls = {add, remove_cache};
    return job_is_parkable() ? &calls : NULL;
}

bool caches_exist(void)
{
    return heap_count || frameworks_may_be_loaded();
}

void caches_note_capture(void)
{
    has_captured = true;
}

static void note_card(account *each, void *is_used)
{
    ((bool *)is_used)[each->ordinal] = each->tracked_bytes[CHARGE_LISTED] > 0;
}

/* With no context current, the runtime would make one on the first card. */
static void drop_frameworks_on(cu_device ordinal)
{
    unsigned flags;
    int is_active = 0;
    cu_context context;
    gate_enter(CALL_RELEASE);
    bool is_held = BARE(cuDevicePrimaryCtxGetState, ordinal, &flags, &is_active) == CU_OK &&
                   is_active && BARE(cuDevicePrimaryCtxRetain, &context, ordinal) == CU_OK;
    if (is_held) {
        (void)BARE(cuCtxPushCurrent_v2, context);
        (void)BARE(cuDevicePrimaryCtxRelease_v2, ordinal);
    }
    gate_leave();
    if (!is_held)
        return;
    /* CuPy does not keep a graph's memory apart, so a replay may use what is in its cache. */
    if (!has_captured)
        frameworks_empty_cupy();
    if (task == DROP_ALL)
        pytorch_drops += frameworks_empty_pytorch();
}

static void *drop(void *unused)
{
    (void)unused;
    gate_ignore_this_thread();
    (void)capture_relax();
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < heaps.count; i++)
        heaps.items[i].drop(heaps.items[i].cache);
    pthread_mutex_unlock(&mutex);

    bool is_used[MAX_ORDINALS] = {0};
    accounts_lock();
    accounts_each(note_card, is_used);
    accounts_unlock();
    for (cu_device ordinal = 0; ordinal < MAX_ORDINALS && task != DROP_HEAPS; ordinal++)
        if (is_used[ordinal])
            drop_frameworks_on(ordinal);
    pytorch_retries = task == DROP_AROUND_PYTORCH && frameworks_pytorch_retries();
    is_dropping = false;
    return NULL;
}

static void add_bytes(account *each, void *sum)
{
    *(uint64_t *)sum += each->tracked_bytes[CHARGE_LISTED];
}

static uint64_t held_bytes(void)
{
    uint64_t bytes = 0;
    accounts_lock();
    accounts_each(add_bytes, &bytes);
    accounts_unlock();
    return bytes;
}

/* False if it has neither ended nor freed anything. */
static bool await_round(uint64_t round_ns)
{
    uint64_t before_bytes = held_bytes();
    for (uint64_t end_ns = clock_now_ns() + round_ns; is_dropping && clock_now_ns() < end_ns;)
        clock_sleep(POLL_NS);
    return !is_dropping || held_bytes() < before_bytes;
}

/* False unless it has ended in time. A cache of many segments may take several rounds, and a swap
 * meanwhile would copy what is left of it. */
static bool run_task(enum task which, uint64_t round_ns)
{
    if (captures_are_under_way() || atomic_exchange(&is_dropping, true))
        return false;
    task = which;
    if (!thread_start_detached("vramlet-caches", drop, NULL))
        return is_dropping = false;
    for (unsigned round = 0; is_dropping && round < CONTROL_DROP_ROUNDS; round++)
        if (!await_round(round_ns))
            break;
    return !is_dropping;
}

void caches_drop(uint64_t round_ns)
{
    (void)run_task(DROP_ALL, round_ns);
}

bool parking_may_drop_caches(void)
{
    bool was_refused = is_retrying;
    is_retrying = false;
    const member *job = jobs_parkable();
    return !was_refused && job && lease_is_range(job->job->record) &&
           clock_coarse_ns() >= next_growth_drop_ns;
}

bool parking_drop_caches(uint64_t bytes, bool is_segment)
{
    next_growth_drop_ns = clock_coarse_ns() + GROWTH_GAP_NS;
    bool is_pytorch = frameworks_is_pytorch_calling();
    /* PyTorch holds its lock during this call, so only it can empty its cache now. */
    enum task which = frameworks_is_lock_held() ? DROP_HEAPS
                      : is_pytorch              ? DROP_AROUND_PYTORCH
                                                : DROP_ALL;
    bool has_ended = caches_exist() && run_task(which, GROWTH_PATIENCE_NS);
    bool retries = frameworks_may_be_loaded() ? has_ended && pytorch_retries : true;
    if (!is_pytorch || !retries || bytes <= PROBE_BYTES || captures_are_under_way() ||
        refused_at_drop == pytorch_drops)
        return false;
    is_retrying = !is_segment;
    refused_at_drop = is_segment ? pytorch_drops : 0;
    return true;
}

void caches_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    heaps.count = heap_count = 0;
    is_dropping = false;
}
