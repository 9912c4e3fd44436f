/* The documented behaviour of stream-ordered pools. A check gives 0, or the line that failed. */
#include "gpu_client.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return __LINE__;                                                                       \
    } while (0)
#define DO(call, ...) EXPECT(cu.call(__VA_ARGS__) == CU_OK)

#define BLOCK_BYTES (64 * MIB)
#define LEGACY_STREAM ((cu_stream)0x1)

static cu_pool pool;
static sem_t resumed;
static uint64_t *words; /* pinned */

static uint64_t figure(int attribute)
{
    uint64_t bytes = 0;
    return cu.cuMemPoolGetAttribute(pool, attribute, &bytes) == CU_OK ? bytes : UINT64_MAX;
}

static cu_result set_figure(int attribute, uint64_t bytes)
{
    return cu.cuMemPoolSetAttribute(pool, attribute, &bytes);
}

static cu_result make_pool(uint64_t max_bytes, uint64_t threshold_bytes)
{
    cu_pool_options options = {.type = CU_ALLOCATION_PINNED,
                               .location = {CU_LOCATION_DEVICE, device},
                               .max_bytes = max_bytes};
    TRY(cu.cuMemPoolCreate(&pool, &options));
    return set_figure(CU_POOL_RELEASE_THRESHOLD, threshold_bytes);
}

static void stall(void *unused)
{
    (void)unused;
    while (sem_wait(&resumed) != 0)
        continue;
}

static void sleep_briefly(void *unused)
{
    (void)unused;
    usleep(300000);
}

static cu_result copy_word(cu_address block, uint64_t *word, bool writes, cu_stream stream)
{
    cu_address host = (uintptr_t)word;
    return cu.cuMemcpyAsync(writes ? block : host, writes ? host : block, sizeof *word, stream);
}

static bool overlap(cu_address a, cu_address b)
{
    return a < b + BLOCK_BYTES && b < a + BLOCK_BYTES;
}

/* Allocates a block, and has the stream stall between writing it and reading it to words[2]. */
static int begin_use(cu_stream stream, cu_address *block)
{
    words[0] = 11;
    words[1] = 22;
    words[2] = 0;
    DO(cuMemAllocFromPoolAsync, block, BLOCK_BYTES, pool, stream);
    EXPECT(copy_word(*block, &words[0], true, stream) == CU_OK);
    DO(cuLaunchHostFunc, stream, stall, NULL);
    EXPECT(copy_word(*block, &words[2], false, stream) == CU_OK);
    return 0;
}

/* The next block is other memory, or else its stream has to wait. */
static int take_beside(cu_address freed, cu_stream stream)
{
    cu_address next;
    DO(cuMemPoolTrimTo, pool, 0);
    EXPECT(figure(CU_POOL_RESERVED_BYTES) >= BLOCK_BYTES);
    DO(cuMemAllocFromPoolAsync, &next, BLOCK_BYTES, pool, stream);
    EXPECT(!overlap(freed, next) || cu.cuStreamQuery(stream) == CU_E_NOT_READY);
    EXPECT(copy_word(next, &words[1], true, stream) == CU_OK);
    DO(cuMemFreeAsync, next, stream);
    sem_post(&resumed);
    DO(cuCtxSynchronize, );
    EXPECT(words[2] == 11);
    EXPECT(figure(CU_POOL_RESERVED_BYTES) == 0);
    return cu.cuMemPoolDestroy(pool);
}

static int pending_free(uint64_t max_bytes)
{
    cu_address block;
    TRY(make_pool(max_bytes, 0));
    TRY(begin_use(streams[0], &block));
    DO(cuMemFreeAsync, block, streams[0]);
    return take_beside(block, streams[1]);
}

static int free_on_another_stream(uint64_t max_bytes)
{
    cu_address block;
    cu_event used;
    TRY(make_pool(max_bytes, 0));
    TRY(begin_use(streams[0], &block));
    cu_stream freeing;
    DO(cuStreamCreate, &freeing, CU_STREAM_IS_NON_BLOCKING);
    DO(cuEventCreate, &used, CU_EVENT_NO_TIMING);
    DO(cuEventRecord, used, streams[0]);
    DO(cuStreamWaitEvent, freeing, used, 0);
    DO(cuEventDestroy_v2, used);
    DO(cuMemFreeAsync, block, freeing);
    TRY(take_beside(block, streams[1]));
    return cu.cuStreamDestroy_v2(freeing);
}

/* The driver gives the new stream the old one's handle. */
static int destroyed_stream(uint64_t max_bytes)
{
    cu_address block;
    cu_stream stream;
    TRY(make_pool(max_bytes, 0));
    DO(cuStreamCreate, &stream, CU_STREAM_IS_NON_BLOCKING);
    TRY(begin_use(stream, &block));
    DO(cuMemFreeAsync, block, stream);
    DO(cuStreamDestroy_v2, stream);
    DO(cuStreamCreate, &stream, CU_STREAM_IS_NON_BLOCKING);
    TRY(take_beside(block, stream));
    return cu.cuStreamDestroy_v2(stream);
}

typedef struct thread_use {
    cu_context context;
    cu_address block;
    int outcome;
    sem_t is_freed;
    sem_t may_end;
} thread_use;

static void *use_on_own_stream(void *argument)
{
    thread_use *self = argument;
    cu.cuCtxSetCurrent(self->context);
    self->outcome = begin_use(CU_STREAM_OF_THREAD, &self->block);
    if (!self->outcome)
        self->outcome = cu.cuMemFreeAsync_ptsz(self->block, NULL);
    sem_post(&self->is_freed);
    sem_wait(&self->may_end);
    return NULL;
}

static int per_thread_streams(uint64_t max_bytes)
{
    static thread_use other;
    pthread_t thread;
    TRY(make_pool(max_bytes, 0));
    DO(cuCtxGetCurrent, &other.context);
    sem_init(&other.is_freed, 0, 0);
    sem_init(&other.may_end, 0, 0);
    EXPECT(pthread_create(&thread, NULL, use_on_own_stream, &other) == 0);
    sem_wait(&other.is_freed);
    TRY(other.outcome ? other.outcome : take_beside(other.block, CU_STREAM_OF_THREAD));
    sem_post(&other.may_end);
    return pthread_join(thread, NULL);
}

/* cuMemFree ends the block's own work, but not that of the block whose memory it has. */
static int blocking_free_of_reused_memory(uint64_t max_bytes)
{
    cu_address block;
    TRY(make_pool(max_bytes, 0));
    TRY(begin_use(streams[0], &block));
    DO(cuMemFreeAsync, block, streams[0]);
    DO(cuMemAllocFromPoolAsync, &block, BLOCK_BYTES, pool, streams[0]);
    DO(cuMemFree_v2, block);
    return take_beside(block, streams[1]);
}

/* A free on either of the legacy stream and a blocking one comes after the other's work. */
static int implicit_order(uint64_t frees_on_legacy)
{
    cu_address block;
    cu_stream blocking;
    TRY(make_pool(0, 0));
    DO(cuStreamCreate, &blocking, 0);
    TRY(begin_use(frees_on_legacy ? blocking : LEGACY_STREAM, &block));
    DO(cuMemFreeAsync, block, frees_on_legacy ? LEGACY_STREAM : blocking);
    TRY(take_beside(block, streams[1]));
    return cu.cuStreamDestroy_v2(blocking);
}

/* The call does not wait for the stream, and the memory lasts until the stream has come that far.
 */
static int free_of_plain_memory(uint64_t unused)
{
    (void)unused;
    cu_address block;
    words[0] = 11;
    words[2] = 0;
    DO(cuMemAlloc_v2, &block, BLOCK_BYTES);
    EXPECT(copy_word(block, &words[0], true, streams[0]) == CU_OK);
    DO(cuLaunchHostFunc, streams[0], stall, NULL);
    EXPECT(copy_word(block, &words[2], false, streams[0]) == CU_OK);
    DO(cuMemFreeAsync, block, streams[0]);
    DO(cuStreamSynchronize, streams[1]);
    sem_post(&resumed);
    DO(cuStreamSynchronize, streams[0]);
    EXPECT(words[2] == 11);
    EXPECT(cu.cuMemFree_v2(block) == CU_E_INVALID_VALUE);
    return 0;
}

static int free_plain_memory_behind_work(uint64_t bytes)
{
    cu_address block;
    DO(cuMemAlloc_v2, &block, bytes);
    DO(cuLaunchHostFunc, streams[0], sleep_briefly, NULL);
    return cu.cuMemFreeAsync(block, streams[0]);
}

static int reuse(uint64_t rounds)
{
    cu_address block;
    TRY(make_pool(0, UINT64_MAX));
    for (uint64_t i = 0; i < rounds; i++) {
        cu_stream stream;
        DO(cuStreamCreate, &stream, CU_STREAM_IS_NON_BLOCKING);
        for (int again = 0; again < 2; again++) {
            DO(cuMemAllocFromPoolAsync, &block, BLOCK_BYTES, pool, stream);
            DO(cuMemFreeAsync, block, stream);
        }
        DO(cuStreamSynchronize, stream);
        DO(cuStreamDestroy_v2, stream);
    }
    EXPECT(figure(CU_POOL_RESERVED_HIGH) == BLOCK_BYTES);
    return cu.cuMemPoolDestroy(pool);
}

/* Only a wait by the host then lets another stream have the memory. */
static int reuse_turned_off(uint64_t unused)
{
    (void)unused;
    cu_address block;
    TRY(make_pool(BLOCK_BYTES, UINT64_MAX));
    DO(cuMemPoolSetAttribute, pool, CU_POOL_REUSE_OPPORTUNISTIC, &(int){0});
    DO(cuMemPoolSetAttribute, pool, CU_POOL_REUSE_BY_WAITING, &(int){0});
    int is_on = 1;
    DO(cuMemPoolGetAttribute, pool, CU_POOL_REUSE_BY_WAITING, &is_on);
    EXPECT(!is_on);
    TRY(begin_use(streams[0], &block));
    DO(cuMemFreeAsync, block, streams[0]);
    cu_result result = cu.cuMemAllocFromPoolAsync(&block, BLOCK_BYTES, pool, streams[1]);
    sem_post(&resumed);
    EXPECT(result == CU_E_OUT_OF_MEMORY);
    DO(cuStreamSynchronize, streams[0]);
    DO(cuMemAllocFromPoolAsync, &block, BLOCK_BYTES, pool, streams[1]);
    DO(cuMemFreeAsync, block, streams[1]);
    return cu.cuMemPoolDestroy(pool);
}

static int figures(uint64_t must_end_empty)
{
    cu_address large;
    cu_address small;
    TRY(make_pool(0, 0));
    DO(cuMemAllocFromPoolAsync, &small, 1000, pool, streams[0]);
    DO(cuMemAllocFromPoolAsync, &large, 2 * BLOCK_BYTES, pool, streams[0]);
    EXPECT(figure(CU_POOL_USED_BYTES) == 2 * BLOCK_BYTES + 1000);
    uint64_t reserved = figure(CU_POOL_RESERVED_BYTES);
    EXPECT(reserved > 2 * BLOCK_BYTES && reserved < 3 * BLOCK_BYTES);
    DO(cuMemFreeAsync, large, streams[0]);
    DO(cuStreamSynchronize, streams[0]);
    EXPECT(figure(CU_POOL_USED_BYTES) == 1000 && figure(CU_POOL_RESERVED_BYTES) < BLOCK_BYTES);
    EXPECT(figure(CU_POOL_USED_HIGH) == 2 * BLOCK_BYTES + 1000);

    EXPECT(set_figure(CU_POOL_USED_HIGH, 1) == CU_E_INVALID_VALUE);
    EXPECT(set_figure(CU_POOL_USED_HIGH, 0) == CU_OK);
    EXPECT(figure(CU_POOL_USED_HIGH) <= 1000 && figure(CU_POOL_RESERVED_HIGH) == reserved);
    DO(cuMemAllocFromPoolAsync, &large, 1000, pool, streams[0]);
    DO(cuMemFreeAsync, large, streams[0]);
    EXPECT(set_figure(CU_POOL_RESERVED_HIGH, 0) == CU_OK);
    EXPECT(figure(CU_POOL_USED_HIGH) == 2000 && figure(CU_POOL_RESERVED_HIGH) < BLOCK_BYTES);
    DO(cuStreamSynchronize, streams[0]);
    DO(cuMemFree_v2, small);
    DO(cuCtxSynchronize, );
    DO(cuMemPoolTrimTo, pool, 0);
    /* Driver 580's own pool does not, after that cuMemFree. */
    EXPECT(!must_end_empty ||
           (figure(CU_POOL_USED_BYTES) == 0 && figure(CU_POOL_RESERVED_BYTES) == 0));
    return cu.cuMemPoolDestroy(pool);
}

static bool has_about(uint64_t bytes)
{
    return figure(CU_POOL_RESERVED_BYTES) - bytes <= 32 * MIB;
}

static int trimming(uint64_t unused)
{
    (void)unused;
    cu_address block;
    cu_event freed;
    TRY(make_pool(0, 4 * BLOCK_BYTES));
    EXPECT(figure(CU_POOL_RELEASE_THRESHOLD) == 4 * BLOCK_BYTES);
    DO(cuMemAllocFromPoolAsync, &block, 6 * BLOCK_BYTES, pool, streams[0]);
    DO(cuMemFreeAsync, block, streams[0]);
    EXPECT(has_about(6 * BLOCK_BYTES));
    DO(cuEventCreate, &freed, CU_EVENT_NO_TIMING);
    DO(cuEventRecord, freed, streams[0]);
    DO(cuEventSynchronize, freed);
    DO(cuEventDestroy_v2, freed);
    EXPECT(has_about(4 * BLOCK_BYTES));
    DO(cuMemPoolTrimTo, pool, 5 * BLOCK_BYTES);
    EXPECT(has_about(4 * BLOCK_BYTES));
    DO(cuMemPoolTrimTo, pool, BLOCK_BYTES + 1);
    EXPECT(has_about(BLOCK_BYTES + 1));
    DO(cuMemPoolTrimTo, pool, 0);
    EXPECT(figure(CU_POOL_RESERVED_BYTES) == 0);
    return cu.cuMemPoolDestroy(pool);
}

static int maximum_size(uint64_t unused)
{
    (void)unused;
    cu_address block;
    cu_address refused;
    TRY(make_pool(2 * BLOCK_BYTES - 5 * MIB, 0)); /* it is rounded up */
    EXPECT(cu.cuMemAllocFromPoolAsync(&refused, 3 * BLOCK_BYTES, pool, streams[0]) ==
           CU_E_OUT_OF_MEMORY);
    DO(cuMemAllocFromPoolAsync, &block, 2 * BLOCK_BYTES, pool, streams[0]);
    EXPECT(cu.cuMemAllocFromPoolAsync(&refused, MIB, pool, streams[0]) == CU_E_OUT_OF_MEMORY);
    DO(cuMemFreeAsync, block, streams[0]);
    return cu.cuMemPoolDestroy(pool);
}

static int write_and_read(cu_address block)
{
    uint64_t word = 0;
    DO(cuMemcpyHtoD_v2, block, &block, sizeof block);
    DO(cuMemcpyDtoH_v2, &word, block, sizeof word);
    EXPECT(word == block);
    return 0;
}

/* There are more of them than a process has addresses for, unless each gives its own back. */
static int destroyed_pools(uint64_t rounds)
{
    cu_pool first;
    cu_pool current;
    cu_address block;
    DO(cuDeviceGetDefaultMemPool, &first, device);
    EXPECT(cu.cuMemPoolDestroy(first) == CU_E_INVALID_VALUE);
    for (uint64_t i = 0; i < rounds; i++) {
        TRY(make_pool(0, UINT64_MAX));
        DO(cuDeviceSetMemPool, device, pool);
        DO(cuMemAllocAsync, &block, 2 * MIB, streams[0]);
        EXPECT(figure(CU_POOL_USED_BYTES) == 2 * MIB);
        DO(cuMemPoolDestroy, pool);
        DO(cuDeviceGetMemPool, &current, device);
        EXPECT(current == first);
        DO(cuStreamSynchronize, streams[0]);
        TRY(write_and_read(block));
        DO(cuMemFreeAsync, block, streams[0]);
    }
    return cu.cuStreamSynchronize(streams[0]);
}

static int bad_arguments(uint64_t unused)
{
    (void)unused;
    cu_address block = 1;
    DO(cuMemAllocAsync, &block, 0, streams[0]);
    EXPECT(block == 0);
    EXPECT(cu.cuMemAllocAsync(NULL, MIB, streams[0]) == CU_E_INVALID_VALUE);
    EXPECT(cu.cuMemAllocAsync(&block, UINT64_C(1) << 46, streams[0]) == CU_E_OUT_OF_MEMORY);
    DO(cuMemAllocAsync, &block, MIB, streams[0]);
    EXPECT(cu.cuMemFreeAsync(block + KIB, streams[0]) == CU_E_INVALID_VALUE);
    DO(cuMemFreeAsync, block, streams[0]);
    DO(cuStreamSynchronize, streams[0]);
    EXPECT(cu.cuMemFreeAsync(block, streams[0]) == CU_E_INVALID_VALUE);
    return 0;
}

/* A capture's memory is its graph's, and another stream's use of the pool leaves it alone. */
static int capture(uint64_t unused)
{
    (void)unused;
    cu_address outside;
    cu_address inside;
    cu_address beside;
    cu_graph graph;
    size_t nodes = 0;
    TRY(make_pool(0, 0));
    DO(cuMemAllocFromPoolAsync, &outside, MIB, pool, streams[0]);
    DO(cuMemAllocFromPoolAsync, &beside, BLOCK_BYTES, pool, streams[0]);
    DO(cuMemFreeAsync, beside, streams[0]);
    DO(cuStreamBeginCapture_v2, streams[0], CU_CAPTURE_MODE_RELAXED);
    DO(cuMemAllocFromPoolAsync, &inside, BLOCK_BYTES, pool, streams[0]);
    DO(cuMemAllocFromPoolAsync, &beside, 2 * BLOCK_BYTES, pool, streams[1]);
    DO(cuMemFreeAsync, beside, streams[1]);
    DO(cuStreamSynchronize, streams[1]);
    DO(cuMemFreeAsync, inside, streams[0]);
    DO(cuStreamEndCapture, streams[0], &graph);
    DO(cuGraphGetNodes, graph, NULL, &nodes);
    DO(cuGraphDestroy, graph);
    EXPECT(nodes > 0 && figure(CU_POOL_USED_BYTES) == MIB);

    DO(cuStreamBeginCapture_v2, streams[0], CU_CAPTURE_MODE_RELAXED);
    EXPECT(cu.cuMemFreeAsync(outside, streams[0]) == CU_E_INVALID_VALUE);
    if (cu.cuStreamEndCapture(streams[0], &graph) == CU_OK)
        DO(cuGraphDestroy, graph);
    DO(cuMemFreeAsync, outside, streams[0]);
    return cu.cuMemPoolDestroy(pool);
}

/* Pool memory belongs to no context. */
static int destroyed_context(uint64_t unused)
{
    (void)unused;
    cu_context context;
    cu_address kept;
    cu_address block;
    TRY(make_pool(0, UINT64_MAX));
    DO(cuCtxCreate_v2, &context, 0, device);
    DO(cuMemAllocFromPoolAsync, &kept, MIB, pool, NULL);
    DO(cuMemAllocFromPoolAsync, &block, BLOCK_BYTES, pool, NULL);
    DO(cuStreamSynchronize, NULL);
    DO(cuMemFreeAsync, block, NULL);
    DO(cuCtxDestroy_v2, context);
    TRY(write_and_read(kept));
    DO(cuMemAllocFromPoolAsync, &block, BLOCK_BYTES, pool, NULL);
    DO(cuMemFreeAsync, block, NULL);
    DO(cuMemFreeAsync, kept, NULL);
    DO(cuStreamSynchronize, NULL);
    DO(cuMemPoolTrimTo, pool, 0);
    EXPECT(figure(CU_POOL_RESERVED_BYTES) == 0);
    return cu.cuMemPoolDestroy(pool);
}

static int forked_child(uint64_t unused)
{
    (void)unused;
    cu_address block;
    int status = 0;
    DO(cuMemAllocAsync, &block, MIB, streams[0]);
    pid_t child = fork();
    if (child == 0)
        _exit(cu.cuMemFreeAsync(block, streams[0]) == CU_OK);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    DO(cuStreamSynchronize, streams[0]);
    TRY(write_and_read(block));
    return cu.cuMemFreeAsync(block, streams[0]);
}

/* For the test driver's first two cards. It makes one block before it sets the flags, and one
 * after. */
static cu_address shared_blocks[2];

static int set_peer_access(uint64_t flags)
{
    cu_access access = {{CU_LOCATION_DEVICE, 1}, (int)flags};
    int stored = -1;
    DO(cuDeviceGetDefaultMemPool, &pool, device);
    DO(cuMemAllocAsync, &shared_blocks[0], 4 * MIB, streams[0]);
    DO(cuMemPoolSetAccess, pool, &access, 1);
    DO(cuMemPoolGetAccess, &stored, pool, &access.location);
    EXPECT(stored == access.flags);
    return cu.cuMemAllocAsync(&shared_blocks[1], 16 * MIB, streams[0]);
}

static int peer_reaches(uint64_t count)
{
    __typeof__(fake_can_access) *can_access =
        dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), "fake_can_access");
    EXPECT(can_access(1, shared_blocks[0], 4 * MIB) + can_access(1, shared_blocks[1], 16 * MIB) ==
           (int)count);
    return 0;
}

static int exportable_pool(uint64_t bytes)
{
    cu_address block;
    cu_pool_options options = {.type = CU_ALLOCATION_PINNED,
                               .share_as = CU_SHARE_AS_DESCRIPTOR,
                               .location = {CU_LOCATION_DEVICE, device}};
    DO(cuMemPoolCreate, &pool, &options);
    return cu.cuMemAllocFromPoolAsync(&block, bytes, pool, streams[0]);
}

/* Each thread's blocks are written and read back in its stream's order, and it seldom waits. */
#define CHURN_THREADS 3
#define CHURN_BLOCKS 16

static struct {
    pthread_t threads[CHURN_THREADS];
    cu_context context;
    _Atomic bool must_stop;
    _Atomic int rounds;
} churn;

static int churn_once(uint64_t *own_words, uint64_t *seed, cu_stream stream)
{
    cu_address blocks[CHURN_BLOCKS];
    uint64_t offsets[CHURN_BLOCKS];
    uint64_t *read_back = own_words + CHURN_BLOCKS;
    for (size_t i = 0; i < CHURN_BLOCKS + 3; i++) {
        if (i < CHURN_BLOCKS) {
            own_words[i] = *seed = *seed * UINT64_C(6364136223846793005) + 1;
            offsets[i] = (*seed >> 40 >> (*seed >> 32) % 8) / 8 * 8;
            DO(cuMemAllocAsync, &blocks[i], offsets[i] + 8, stream);
            EXPECT(copy_word(blocks[i] + offsets[i], &own_words[i], true, stream) == CU_OK);
        }
        if (i >= 3) {
            EXPECT(!copy_word(blocks[i - 3] + offsets[i - 3], &read_back[i - 3], false, stream));
            DO(cuMemFreeAsync, blocks[i - 3], stream);
        }
    }
    DO(cuStreamSynchronize, stream);
    EXPECT(memcmp(own_words, read_back, CHURN_BLOCKS * sizeof *own_words) == 0);
    return 0;
}

static void *churn_on_thread(void *argument)
{
    uint64_t seed = (uintptr_t)argument;
    uint64_t *own_words = words + seed * 2 * CHURN_BLOCKS;
    intptr_t outcome = cu.cuCtxSetCurrent(churn.context);
    for (; !outcome && !churn.must_stop; churn.rounds++) {
        outcome = churn_once(own_words, &seed, CU_STREAM_OF_THREAD);
        usleep(1000);
    }
    churn.rounds += outcome ? 1000000 : 0; /* so that nobody waits for more */
    return (void *)outcome;
}

static int begin_churn(uint64_t unused)
{
    (void)unused;
    DO(cuCtxGetCurrent, &churn.context);
    for (uintptr_t i = 0; i < CHURN_THREADS; i++)
        EXPECT(pthread_create(&churn.threads[i], NULL, churn_on_thread, (void *)i) == 0);
    return 0;
}

static int count_rounds(uint64_t unused)
{
    (void)unused;
    return churn.rounds;
}

static int end_churn(uint64_t unused)
{
    (void)unused;
    int first_failure = 0;
    churn.must_stop = true;
    for (size_t i = 0; i < CHURN_THREADS; i++) {
        void *outcome;
        pthread_join(churn.threads[i], &outcome);
        first_failure = first_failure ? first_failure : (int)(intptr_t)outcome;
    }
    return first_failure;
}

cu_result pools_make(cu_address *block, uint64_t bytes, bool destroys_pool)
{
    TRY(destroys_pool ? make_pool(0, 0) : cu.cuDeviceGetMemPool(&pool, device));
    TRY(cu.cuMemAllocFromPoolAsync(block, bytes, pool, streams[0]));
    TRY(cu.cuStreamSynchronize(streams[0]));
    return destroys_pool ? cu.cuMemPoolDestroy(pool) : CU_OK;
}

#define CHECK(name) {#name, name}

static const struct {
    const char *name;
    int (*run)(uint64_t number);
} checks[] = {CHECK(pending_free),
              CHECK(free_on_another_stream),
              CHECK(destroyed_stream),
              CHECK(per_thread_streams),
              CHECK(blocking_free_of_reused_memory),
              CHECK(implicit_order),
              CHECK(free_of_plain_memory),
              CHECK(free_plain_memory_behind_work),
              CHECK(reuse),
              CHECK(reuse_turned_off),
              CHECK(figures),
              CHECK(trimming),
              CHECK(maximum_size),
              CHECK(destroyed_pools),
              CHECK(bad_arguments),
              CHECK(capture),
              CHECK(destroyed_context),
              CHECK(forked_child),
              CHECK(set_peer_access),
              CHECK(peer_reaches),
              CHECK(exportable_pool),
              CHECK(begin_churn),
              CHECK(count_rounds),
              CHECK(end_churn)};

int pools_act(const char *name, uint64_t number)
{
    if (!words) {
        sem_init(&resumed, 0, 0);
        DO(cuMemHostAlloc, (void **)&words, 4 * KIB, CU_PIN_FOR_ALL_CARDS);
    }
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (strcmp(name, checks[i].name) == 0)
            return checks[i].run(number);
    return -1;
}
