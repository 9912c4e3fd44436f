/* The program's streams, as a pool's heap sees them.
 *
 * A stream or its context may be destroyed at any time, and the default streams' handles mean
 * another stream in each context and thread. So the heap knows a stream by a key that is made from
 * its id, and the handle is used only during the call that passes it. Each free records an event,
 * and those tell how far the stream has come. The event also gives the free its place in the order
 * between the legacy stream and the blocking ones. */
#ifndef VRL_MEMPOOL_STREAMS_H
#define VRL_MEMPOOL_STREAMS_H

#include "device/cuda/api.h"
#include "device/device.h"

/* How an allocation may get memory that was freed on another stream. */
typedef struct reuse_rules {
    bool may_query; /* by finding that the free is done */
    bool may_wait;  /* by making its stream wait for the free */
} reuse_rules;

extern const stream_ops mempool_stream_ops;

/* Around a call to the heap that names `stream` by the key. The key is NULL if the stream is being
 * captured or is not valid, and the second call is then not needed. */
vrl_stream mempool_enter_stream(cu_stream stream, reuse_rules rules);
void mempool_leave_stream(void);

/* Events end with their context. The first two go around a call that may destroy one, and keep
 * other threads off its events. The third comes between them if it has gone. */
void mempool_suspend_context(cu_context context);
void mempool_resume_context(cu_context context);
void mempool_drop_context(cu_context context);

void mempool_streams_reset_in_child(void);

#endif
