/* Finding the stream that a call adds work to. */
#ifndef VRL_GATE_STREAMS_H
#define VRL_GATE_STREAMS_H

#include "entries.h"

/* Which of the call's words leads to its stream. Kernels, copies, fills, and waits and stores on
 * memory have one. For any other name the answer makes call_stream() give NULL. */
int call_stream_place(const char *name);

/* A default stream is named outright, so NULL means none. */
cu_stream call_stream(const driver_call *call, int place);

#endif
