/* Reading a trace. docs/format.md describes it. */
#ifndef VRL_HEAP_TRACE_H
#define VRL_HEAP_TRACE_H

#include "base/array.h"

#include <vramlet/base.h>

#include <stdio.h>

#define TRACE_HEADING "# vramlet heap trace, version "
#define TRACE_VERSION 1
#define TRACE_MAX_LINES 100000000
#define TRACE_MAX_LINE_BYTES 4096
#define TRACE_MAX_STREAMS 2048

/* The file's ids and streams are renumbered from 0, and a freed block's slot is used again. */
typedef struct trace_event {
    uint64_t bytes;
    uint32_t slot;
    uint16_t stream; /* for a free, that of the allocation */
    bool is_free;
} trace_event;

typedef struct trace {
    ARRAY(trace_event) events; /* the file's, then a free for each block that it left live */
    ARRAY(uint32_t) lines;     /* where each of the file's events stands */
    size_t slot_count;
    size_t stream_count;
} trace;

/* Call trace_free() after either outcome. VRL_E_INVALID names the line. */
vrl_status trace_read(FILE *file, trace *out);
void trace_free(trace *self);

#endif
