#ifndef VRL_TESTS_GPU_CLIENT_H
#define VRL_TESTS_GPU_CLIENT_H

#include "base/arith.h"
#include "device/cuda/nvml_api.h"
#include "driver/calls.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cu_result tried = (call);                                                                  \
        if (tried != CU_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

typedef struct driver_calls {
#define X(symbol, name, since, flavour, parameters) cu_result(*symbol) parameters;
    CUDA_ALL_CALLS(X)
#undef X
} driver_calls;

extern driver_calls cu;
extern cu_device device;
extern cu_stream streams[2];

typedef struct taken {
    cu_result (*give_back)(struct taken *self);
    uint64_t bytes;
    cu_address address;
    cu_stream stream;
    union {
        cu_segment segment;
        cu_array array;
        cu_pool pool;
        cu_exec exec;
        cu_module module;
        cu_context context;
        int fd;
    };
} taken;

typedef struct holdings {
    taken items[512];
    size_t count;
} holdings;

/* Takes about `bytes` of the card by one of the routes in gpu_routes.c. */
cu_result take(holdings *into, const char *route, uint64_t bytes);
cu_result give_back_all(holdings *held);

/* The verbs in gpu_kernels.c, and in gpu_cards.c. Each passes any other on to the next. */
int kernels_act(const char *verb, const char *word, const uint64_t numbers[3]);
int cards_act(const char *verb, const char *word, const uint64_t numbers[3]);

/* A block for any stream, from the current pool or from one that is then destroyed. */
cu_result pools_make(cu_address *block, uint64_t bytes, bool destroys_pool);
/* The checks in gpu_pools.c. -1 for any other. */
int pools_act(const char *name, uint64_t number);

/* The verbs in gpu_ipc.c, without their prefix "ipc_". */
int ipc_act(const char *verb, const char *path, const uint64_t numbers[3]);

/* The verbs in gpu_contents.c. -1 for any other. */
int contents_act(const char *verb, const char *word, const uint64_t numbers[3]);

#endif
