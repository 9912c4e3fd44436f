/* The body of POST /v1/vram. */
#ifndef VRL_CLI_SERVE_ORDER_H
#define VRL_CLI_SERVE_ORDER_H

#include "device/device.h"

#include <jansson.h>

#define ORDER_JSON_FLAGS (JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES)

typedef struct order {
    uint64_t bytes;       /* 0: the default */
    uint64_t duration_ns; /* 0: for good */
    uint64_t timeout_ns;
    char gpu[DEVICE_UUID_BYTES]; /* empty: the first */
} order;

vrl_status order_read(const json_t *body, order *out);

#endif
