/* The page and the API's description, which the build puts into the command. */
#include "serve/reply.h"
#include "serve/server.h"

#include <stdio.h>
#include <string.h>

extern const unsigned char page_html[], page_css[], page_js[], openapi_json[];

#define INSERTION_MARK "<!-- style and script -->"

/* Only the page's own script may run, and it may talk only to this server. */
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'nonce-%s'; style-src 'nonce-%s'; connect-src 'self'; "        \
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

void answer_page(server *self, struct evhttp_request *request)
{
    (void)self;
    char nonce[SECRET_DIGITS + 1];
    char policy[sizeof PAGE_POLICY + 2 * sizeof nonce];
    if (secret_make(nonce) != VRL_OK) {
        reply_error(request, HTTP_SERVUNAVAIL, "unavailable");
        return;
    }
    snprintf(policy, sizeof policy, PAGE_POLICY, nonce, nonce);
    reply_add_header(request, "Content-Security-Policy", policy);
    const char *html = (const char *)page_html;
    const char *mark = strstr(html, INSERTION_MARK);
    int length = evbuffer_add_printf(evhttp_request_get_output_buffer(request),
                                     "%.*s<style nonce=\"%s\">\n%s</style>\n<script "
                                     "type=\"module\" nonce=\"%s\">\n%s</script>%s",
                                     (int)(mark - html), html, nonce, (const char *)page_css, nonce,
                                     (const char *)page_js, mark + strlen(INSERTION_MARK));
    reply_buffer(request, HTTP_OK, "text/html; charset=utf-8", length > 0);
}

void answer_openapi(server *self, struct evhttp_request *request)
{
    (void)self;
    json_t *description = json_loads((const char *)openapi_json, 0, NULL);
    json_object_set_new(json_object_get(description, "info"), "version", json_string(VRL_VERSION));
    reply_json(request, HTTP_OK, description);
}
