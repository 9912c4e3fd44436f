/* Makes the C library's calls fail. The linker routes each one that calls.c names through it. */
#ifndef VRL_TESTS_UNIT_FAULTS_CALLS_H
#define VRL_TESTS_UNIT_FAULTS_CALLS_H

#include <vramlet/base.h>

/* Starts a function that the linker's --wrap puts in the place of `name`. */
#define WRAPPER(name, type, parameters)                                                            \
    type __real_##name parameters;                                                                 \
    VRL_API type __wrap_##name parameters;                                                         \
    type __wrap_##name parameters

enum {
    FAULT_MEMORY = 1U << 0,
    FAULT_FOLDER = 1U << 1, /* the steps by which a record is found, made, changed or removed */
    FAULT_OTHER = 1U << 2,
    FAULT_ANY = FAULT_MEMORY | FAULT_FOLDER | FAULT_OTHER
};

typedef struct fault {
    unsigned kinds;
    unsigned nth; /* 0: none */
    bool lasts;   /* the calls after it fail too, so the clean-up meets them as well */
    int signal;   /* raised before the call, which then works */
} fault;

/* Only this thread's calls count, so that each run fails the same one. */
void fault_arm(fault plan);
/* The name of the first call that was struck, or NULL if none was. */
const char *fault_disarm(void);

/* What the program has of each. Only differences mean anything. */
typedef struct resources {
    int64_t allocations;
    int64_t mapped_bytes;
    int64_t threads;
    int64_t descriptors;
} resources;

resources resources_held(void);

#endif
