/* Answers, with the headers that all of them have. Each call ends its request. */
#ifndef VRL_CLI_SERVE_REPLY_H
#define VRL_CLI_SERVE_REPLY_H

#include "base/error.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <jansson.h>
#include <stdbool.h>

#define JSON_TYPE "application/json"

/* Those that libevent does not name. */
enum {
    HTTP_ACCEPTED = 202,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_CONFLICT = 409,
    HTTP_UNPROCESSABLE = 422,
    HTTP_TOO_MANY = 429
};

/* False when memory ran out. */
bool buffer_add_json(struct evbuffer *out, const json_t *value);

const char *request_header(struct evhttp_request *request, const char *name);
/* The caller releases it. If NULL, the request has been refused. */
json_t *request_json(struct evhttp_request *request, size_t flags);
void reply_add_header(struct evhttp_request *request, const char *name, const char *value);

/* Sends the request's output buffer, or an error if memory ran out while that was filled. */
void reply_buffer(struct evhttp_request *request, int code, const char *type, bool is_whole);

/* Takes over `value`, which is NULL when memory has run out. */
void reply_json(struct evhttp_request *request, int code, json_t *value);

/* `kind` is for programs. The message is the library's latest error. */
void reply_error(struct evhttp_request *request, int code, const char *kind);
#define REFUSE(request, code, kind, ...) (error_set(__VA_ARGS__), reply_error(request, code, kind))

#endif
