/* Work that needs a kernel on a real card, and a stand-in for it on the test driver. */
#include "gpu_client.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_RANKS 8
#define SHARED_BYTES 4096
#define ROUNDS_BETWEEN_WAITS 16
#define WRONG_COUNT (-2)

/* `meet` does as meet_on_host(). */
static const char kernels[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".entry crash() { .reg .b64 a; mov.b64 a, 8; st.global.u64 [a], a; ret; }\n"
    ".entry meet(.param .b64 shared, .param .b64 counter, .param .b32 index, .param .b32 count) {\n"
    "  .reg .b64 s, c, a; .reg .b32 round, i, seen, stop; .reg .pred p;\n"
    "  ld.param.b64 s, [shared]; ld.param.b64 c, [counter]; ld.param.b32 i, [index];\n"
    "  ld.global.u32 round, [c]; add.u32 round, round, 1;\n"
    "  mad.wide.u32 a, i, 4, s; st.volatile.global.u32 [a+8], round; membar.sys;\n"
    "  ld.param.b32 i, [count];\n"
    "next: sub.u32 i, i, 1; mad.wide.u32 a, i, 4, s;\n"
    "spin: ld.volatile.global.u32 seen, [a+8]; ld.volatile.global.u32 stop, [s+4];\n"
    "  setp.eq.u32 p, stop, 0; setp.lt.and.u32 p, seen, round, p; @p bra spin;\n"
    "  setp.ne.u32 p, i, 0; @p bra next;\n"
    "  st.global.u32 [c], round; ret; }\n";

/* A file that all ranks map. The test sets the first two. */
typedef struct shared_words {
    atomic_uint may_begin;
    atomic_uint must_stop;
    atomic_uint rounds[MAX_RANKS];
} shared_words;

typedef struct rank {
    unsigned index;
    unsigned count;
    cu_context context;
    cu_stream stream;
    void *kernel;       /* NULL on the test driver */
    cu_address counter; /* of the rounds that it has ended */
    unsigned launches;
    unsigned driven; /* how many ranks, from this one on, its thread launches for */
    pthread_t thread;
    cu_result result;
} rank;

static shared_words *shared;
static cu_address shared_on_card;
static rank ranks[MAX_RANKS];
static size_t rank_count;

static void *of_driver(const char *symbol)
{
    return dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), symbol);
}

static cu_result load(const char *name, void **out_kernel)
{
    cu_result (*find)(void **, cu_module, const char *) = of_driver("cuModuleGetFunction");
    cu_module module;
    TRY(cu.cuModuleLoadData(&module, kernels));
    return find(out_kernel, module, name);
}

static cu_result launch(void *kernel, cu_stream stream, void **arguments)
{
    cu_result (*start)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       cu_stream, void **, void **) = of_driver("cuLaunchKernel");
    return start(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

/* Answers with the error that all later calls get: 700, for an illegal address. */
static cu_result crash(void)
{
    __typeof__(fake_kill_context) *kill_context = of_driver("fake_kill_context");
    void *kernel;
    if (kill_context) {
        kill_context();
    } else {
        TRY(load("crash", &kernel));
        TRY(launch(kernel, streams[0], NULL));
    }
    return cu.cuCtxSynchronize();
}

/* A barrier of all ranks. It faults if its counter leaves the card while it runs. */
static void meet_on_host(void *argument)
{
    const rank *self = argument;
    unsigned *counter = (unsigned *)(uintptr_t)self->counter;
    unsigned round = shared->rounds[self->index] = *counter + 1;
    for (unsigned i = 0; i < self->count; i++)
        while (shared->rounds[i] < round && !shared->must_stop)
            usleep(200);
    *counter = round;
}

static cu_result launch_round(rank *self)
{
    void *arguments[] = {&shared_on_card, &self->counter, &self->index, &self->count};
    TRY(cu.cuCtxSetCurrent(self->context));
    TRY(self->kernel ? launch(self->kernel, self->stream, arguments)
                     : cu.cuLaunchHostFunc(self->stream, meet_on_host, self));
    self->launches++;
    TRY(cu.cuMemcpyAsync(self->counter + 256, self->counter, sizeof(unsigned), self->stream));
    /* The first rank runs ahead, so that its work nearly always waits for a launch to come. */
    if (self->index > 0 || self->driven > 1)
        usleep(3000);
    return CU_OK;
}

static void *drive(void *argument)
{
    rank *self = argument;
    while (!shared->may_begin)
        usleep(1000);
    while (self->result == CU_OK && !shared->must_stop) {
        for (unsigned i = 0; i < self->driven && self->result == CU_OK; i++)
            self->result = launch_round(self + i);
        if (self->result == CU_OK && self->launches % ROUNDS_BETWEEN_WAITS == 0)
            self->result = cu.cuStreamSynchronize(self->stream);
    }
    return NULL;
}

static cu_result map_shared(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return CU_E_INVALID_VALUE;
    shared = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    TRY(cu.cuMemHostRegister_v2(shared, SHARED_BYTES, CU_PIN_FOR_ALL_CARDS));
    return cu.cuMemHostGetDevicePointer_v2(&shared_on_card, shared, 0);
}

/* One thread for `driven` ranks, each with a stream of the current context. */
static cu_result start_ranks(const char *path, unsigned index, unsigned count, unsigned driven)
{
    rank *first = &ranks[rank_count];
    if (!shared)
        TRY(map_shared(path));
    for (unsigned i = 0; i < driven; i++) {
        rank *self = &ranks[rank_count++];
        *self = (rank){.index = index + i, .count = count, .driven = i ? 0 : driven};
        TRY(cu.cuCtxGetCurrent(&self->context));
        TRY(cu.cuStreamCreate(&self->stream, CU_STREAM_IS_NON_BLOCKING));
        TRY(cu.cuMemAlloc_v2(&self->counter, 512));
        TRY(cu.cuMemcpyHtoD_v2(self->counter, &self->launches, sizeof self->launches));
        if (!of_driver("fake_kill_context"))
            TRY(load("meet", &self->kernel));
    }
    TRY(cu.cuCtxSynchronize());
    return pthread_create(&first->thread, NULL, drive, first);
}

static cu_result join_ranks(void)
{
    for (rank *each = ranks; each < ranks + rank_count; each++) {
        unsigned ended = 0;
        if (each->driven)
            pthread_join(each->thread, NULL);
        TRY(each->result);
        TRY(cu.cuStreamSynchronize(each->stream));
        TRY(cu.cuMemcpyDtoH_v2(&ended, each->counter + 256, sizeof ended));
        TRY(ended == each->launches ? CU_OK : WRONG_COUNT);
    }
    return CU_OK;
}

int kernels_act(const char *verb, const char *word, const uint64_t numbers[3])
{
    if (strcmp(verb, "crash") == 0)
        return crash();
    if (strcmp(verb, "ranks") == 0)
        return start_ranks(word, (unsigned)numbers[0], (unsigned)numbers[1], (unsigned)numbers[2]);
    return strcmp(verb, "join") == 0 ? join_ranks() : cards_act(verb, word, numbers);
}
