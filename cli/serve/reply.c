#include "serve/reply.h"

#include "json.h"

static int add_part(const char *text, size_t length, void *out)
{
    return evbuffer_add(out, text, length);
}

bool buffer_add_json(struct evbuffer *out, const json_t *value)
{
    return value && json_write(value, add_part, out);
}

const char *request_header(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

json_t *request_json(struct evhttp_request *request, size_t flags)
{
    struct evbuffer *input = evhttp_request_get_input_buffer(request);
    const char *text = (const char *)evbuffer_pullup(input, -1);
    json_error_t error;
    json_t *body =
        json_loadb(text ? text : "", text ? evbuffer_get_length(input) : 0, flags, &error);
    if (!body)
        REFUSE(request, HTTP_BADREQUEST, "bad_json", "the body is not JSON: %s, at byte %d",
               error.text, error.position);
    return body;
}

void reply_add_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static const char *reason_for(int code)
{
    if (code == HTTP_UNPROCESSABLE)
        return "Unprocessable Content";
    return code == HTTP_TOO_MANY ? "Too Many Requests" : NULL; /* libevent knows the others */
}

void reply_buffer(struct evhttp_request *request, int code, const char *type, bool is_whole)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    if (!is_whole) {
        evbuffer_drain(body, evbuffer_get_length(body));
        evhttp_send_reply(request, HTTP_INTERNAL, NULL, NULL);
        return;
    }
    char length[24];
    snprintf(length, sizeof length, "%zu", evbuffer_get_length(body));
    reply_add_header(request, "Content-Length", length);
    reply_add_header(request, "Content-Type", type);
    reply_add_header(request, "Cache-Control", "no-store");
    reply_add_header(request, "X-Content-Type-Options", "nosniff");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(body, evbuffer_get_length(body));
    evhttp_send_reply(request, code, reason_for(code), NULL);
}

void reply_json(struct evhttp_request *request, int code, json_t *value)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    bool is_whole = buffer_add_json(body, value) && evbuffer_add(body, "\n", 1) == 0;
    json_decref(value);
    reply_buffer(request, code, JSON_TYPE, is_whole);
}

void reply_error(struct evhttp_request *request, int code, const char *kind)
{
    reply_json(
        request, code,
        json_pack("{s{ss so}}", "error", "code", kind, "message", json_text(vrl_error_message())));
}
