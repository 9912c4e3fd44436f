/* The bodies of the requests that change something. */
#ifndef VRL_CLI_SERVE_CHANGE_BODY_H
#define VRL_CLI_SERVE_CHANGE_BODY_H

#include "device/device.h"

#include <jansson.h>

#define CHANGE_JSON_FLAGS (JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES)

/* Of POST /v1/vram. */
typedef struct change_body {
    uint64_t bytes;       /* 0: the default */
    uint64_t duration_ns; /* 0: for good */
    uint64_t timeout_ns;
    char gpu[DEVICE_UUID_BYTES]; /* empty: the first */
} change_body;

vrl_status change_body_read(const json_t *body, change_body *out);

/* Of POST /v1/cancel, /v1/park and /v1/wake. */
typedef struct action_body {
    uint64_t id;
    uint64_t timeout_ns;
} action_body;

vrl_status action_body_read(const json_t *body, action_body *out);

#endif
