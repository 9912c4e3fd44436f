/* Keeps other sites' pages out. A browser lets any page send requests to loopback, and read the
 * answers too once that page's own name resolves there. */
#ifndef VRL_CLI_SERVE_GUARD_H
#define VRL_CLI_SERVE_GUARD_H

#include "serve/address.h"

#include <event2/http.h>

#define MAX_ALLOWED_HOSTS 16

typedef struct guard {
    char hosts[MAX_ALLOWED_HOSTS + 1][HOST_BYTES];
    size_t count;
} guard;

/* A port in `name` is ignored, as it is in a request. */
vrl_status guard_allow(guard *self, const char *name);
void guard_allow_own_name(guard *self);

/* If false, the request has been refused. */
bool guard_admits(const guard *self, struct evhttp_request *request);

#endif
