/* The driver's functions as the program gets them: each behind the gate, whatever its prototype. */
#ifndef VRL_PARK_ENTRIES_H
#define VRL_PARK_ENTRIES_H

#include "gate.h"

#include "device/cuda/api.h"

/* No call of the driver's has more. An int's word has rubbish in its upper half. */
#define CALL_WORDS 16

/* What the function's name does not always tell. */
enum {
    VARIANT_PER_THREAD = 1, /* its default stream is the thread's own */
    VARIANT_OF_CUDA_13 = 2  /* for a batch of copies: it has no parameter for the failed index */
};

typedef struct driver_call {
    void *function;
    uint64_t words[CALL_WORDS];
    double reals[2];
    unsigned variant;
    cu_stream stream;      /* see streams.h */
    bool needs_no_handler; /* a handler sets it if the function will never need it again */
} driver_call;

cu_result call_forward(const driver_call *call);

/* Stands in for call_forward(), inside the gate, for a call that parking has to know about. */
typedef cu_result (*call_handler)(driver_call *call);

typedef struct named_handler {
    const char *name;
    call_handler handler;
} named_handler;

/* Whether `name` is that, with or without a version or a stream flavour. */
bool call_is_named(const char *name, const char *base_name);
/* By that rule. NULL if there is none. */
call_handler call_find_handler(const char *name, const named_handler *handlers, size_t count);

/* By the name with or without its version. A name that is not known is work. */
call_kind calls_classify(const char *name, call_handler *out_handler);

#endif
