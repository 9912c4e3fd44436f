/* Inside the stand-in for libcuda. Its sizes and error codes are an H100's under driver 580, and
 * tests/unit/conformance.c holds it to them. One mutex guards all of a process's state. */
#ifndef VRL_TESTS_DRIVER_FAKE_H
#define VRL_TESTS_DRIVER_FAKE_H

#include "calls.h"
#include "hardware.h"

#include <pthread.h>

#define DRIVER_VERSION 13000
#define PAGE_BYTES (2 * MIB)
#define POOL_STEP_BYTES (32 * MIB)

struct cu_context_object {
    cu_device device;
    int card;
    bool is_active;
    unsigned retains;
    unsigned flags;
    cu_context primary; /* of a green context */
    uint64_t stack_bytes;
    uint64_t small_bytes; /* of allocations that share pages */
    cu_stream legacy_stream;
    uintptr_t *events; /* inverted, so that the leak checker still finds a lost one */
    size_t event_count;
};

struct cu_stream_object {
    cu_context context;
    uint64_t submitted;
    uint64_t completed;
    struct work *first_work;
    struct work *last_work;
    cu_graph capture;
    cu_stream next;
};

typedef enum call_needs {
    NEEDS_INIT = 0,
    NEEDS_CONTEXT = 1,
    MAY_BE_FAILED = 2,
    UNSAFE_IN_CAPTURE = 4
} call_needs;

extern pthread_mutex_t fake_mutex;

cu_result fake_enter(const char *name, unsigned needs);
void fake_leave(const cu_result *unused);

/* Holds the mutex to the end of the function, and returns at once if the call cannot be made. */
#define ENTER(needs)                                                                               \
    __attribute__((cleanup(fake_leave))) const cu_result entered = fake_enter(__func__, needs);    \
    if (entered != CU_OK)                                                                          \
    return entered

/* Also declares `card`. */
#define ENTER_DEVICE(device)                                                                       \
    ENTER(NEEDS_INIT);                                                                             \
    int card = fake_card(device);                                                                  \
    if (card < 0)                                                                                  \
    return CU_E_INVALID_DEVICE

/* Also resolves `stream` in place. */
#define ENTER_STREAM(stream)                                                                       \
    ENTER(NEEDS_INIT);                                                                             \
    (stream) = fake_stream(stream);                                                                \
    if (!(stream))                                                                                 \
    return CU_E_INVALID_CONTEXT

static inline cu_stream or_of_thread(cu_stream stream)
{
    return stream ? stream : CU_STREAM_OF_THREAD;
}

cu_context fake_context(void);
/* -1 if there is no such device. */
int fake_card(cu_device device);

/* Zeroed, and the test is aborted if there is no memory. */
void *fake_new(size_t bytes);

/* Resolves the default streams. NULL if that needs a context and there is none. */
cu_stream fake_stream(cu_stream stream);

/* `function` runs without the mutex, and stream_finish() unlocks it while it waits. */
cu_result stream_submit(cu_stream stream, void (*function)(void *), void *argument);
void stream_finish(cu_stream stream);

/* Invalidates the captures that an unsafe call would. False if there are none. */
bool captures_break(void);

/* All zero for an address that the driver does not know. */
typedef struct fake_extent {
    unsigned type;
    bool is_managed;
    cu_address start;
    uint64_t bytes;
} fake_extent;

/* Of a card's memory. All zero for any other. */
typedef struct fake_owner {
    uint64_t id;
    cu_device device;
    cu_address start; /* of the allocation or the mapping */
    uint64_t bytes;
    cu_context context; /* mapped memory has none */
    bool *syncs_copies; /* nor this */
    unsigned shares_as;
    unsigned allowed_devices; /* a bit each */
} fake_owner;

fake_owner fake_find_owner(cu_address address);
fake_owner linear_owner(cu_address address);
fake_owner mapped_owner(cu_address address);

fake_extent fake_describe(cu_address address);
bool kernel_has_global_at(cu_address address);
fake_extent linear_describe(cu_address address);
fake_extent mapped_describe(cu_address address);

void linear_drop_context(cu_context context);
void pinned_drop_context(cu_context context);
void events_drop_context(cu_context context);
bool linear_free(cu_address address);
bool linear_contains(cu_address address, size_t bytes);
bool mapped_contains(cu_address address, size_t bytes);

/* `stream` is NULL for a blocking free. False if the address is from no pool. */
bool pools_free(cu_address address, cu_stream stream);
/* The host has seen `stream` finish. */
void pools_note_finished(cu_stream stream);

void graph_invalidate(cu_graph graph);
cu_address graph_allocate(cu_graph graph, cu_device device, size_t bytes);
bool graph_free(cu_graph graph, cu_address address);

#endif
