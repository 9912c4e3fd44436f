/* vramlet serve. */
#include "cli.h"
#include "serve/reply.h"
#include "serve/server.h"

#include "base/arith.h"
#include "base/clock.h"
#include "device/device.h"

#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_ADDRESS "127.0.0.1:8726"
#define DEFAULT_IDLE_NS (30 * SECOND)
#define MAX_HEADER_BYTES (16 * KIB)
#define MAX_BODY_BYTES (4 * KIB)
#define SAFE_TOKEN_BYTES 16
#define FAREWELL_MICROSECONDS 50000

static const char usage[] =
    "Usage: vramlet serve [--listen ADDRESS:PORT] [--gpu ID] [OPTIONS]\n"
    "Serves a dashboard, an HTTP API and Prometheus metrics. No job needs it to be running.\n"
    "A change needs a token: VRAMLET_TOKEN, else one that it writes to a file, and says where.\n"
    "\n"
    "  --listen ADDRESS:PORT  default: " DEFAULT_ADDRESS "; port 0 takes a free one\n"
    "  --gpu ID               only this device: an index, a UUID or its start, or host:SIZE\n"
    "                         (default: VRAMLET_DEVICE, else all)\n"
    "  --allow-host NAME      another name by which clients reach it; may be repeated\n"
    "  --idle-timeout TIME    how long a connection may take to send a request (default: 30s)\n";

/* False, with the exit code in *out_code, if the command should end now. */
static bool read_options(int argc, char **argv, server *self, address *where, int *out_code)
{
    static const struct option options[] = {{"listen", required_argument, NULL, 'l'},
                                            {"gpu", required_argument, NULL, 'g'},
                                            {"allow-host", required_argument, NULL, 'a'},
                                            {"idle-timeout", required_argument, NULL, 'i'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *selector = NULL;
    vrl_status status = address_parse(DEFAULT_ADDRESS, where);
    self->connections.idle_ns = DEFAULT_IDLE_NS;
    *out_code = EXIT_USAGE;
    for (int option; status == VRL_OK && (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'l') {
            status = address_parse(optarg, where);
        } else if (option == 'g') {
            selector = optarg;
        } else if (option == 'a') {
            status = host_check_allow(&self->hosts, optarg);
        } else if (option != 'i' ||
                   !read_time_option("--idle-timeout", SECOND, HOUR, &self->connections.idle_ns)) {
            *out_code = option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
            return false;
        }
    }
    self->snapshot.selector = device_selector(selector);
    if (status != VRL_OK)
        say_error(EXIT_USAGE);
    return status == VRL_OK && !has_stray_argument(argc, argv);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    server *self = context;
    connections_sweep(&self->connections);
    if (snapshot_refresh(&self->snapshot) == VRL_OK)
        history_add(&self->history, self->snapshot.report);
}

static void answer_waiting_requests(server *self)
{
    changes_finish(self);
    actions_finish(self);
    jobs_reader_stop(&self->jobs);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)number;
    (void)what;
    server *self = context;
    answer_waiting_requests(self);
    event_base_loopexit(self->events, &(struct timeval){.tv_usec = FAREWELL_MICROSECONDS});
}

/* libevent would print what clients send, and at their pace. */
static void log_errors_only(int severity, const char *message)
{
    if (severity == EVENT_LOG_ERR)
        say("%s", message);
}

static bool is_ignored(int signal_number)
{
    struct sigaction now;
    return sigaction(signal_number, NULL, &now) == 0 && now.sa_handler == SIG_IGN;
}

static void announce(const server *self, const address *where)
{
    if (!address_is_loopback(where))
        say("this is not loopback: whoever can reach it reads the status, and nothing is "
            "encrypted");
    if (strlen(self->token.text) < SAFE_TOKEN_BYTES)
        say("VRAMLET_TOKEN is short enough to be guessed; use %d characters or more",
            SAFE_TOKEN_BYTES);
    say("the token for changes is in %s", self->token.path[0] ? self->token.path : "VRAMLET_TOKEN");
    say("serving on http://%s/", ADDRESS_TEXT(where));
}

static vrl_status run_events(server *self, const address *where)
{
    struct event *sources[] = {event_new(self->events, -1, EV_PERSIST, on_tick, self),
                               evsignal_new(self->events, SIGINT, on_signal, self),
                               evsignal_new(self->events, SIGTERM, on_signal, self),
                               evsignal_new(self->events, SIGHUP, on_signal, self)};
    bool works = true;
    for (size_t i = 0; i < COUNT_OF(sources) && works; i++) {
        works = sources[i] != NULL;
        if (works && (i == 0 || !is_ignored(event_get_signal(sources[i])))) /* as under nohup */
            works = event_add(sources[i], i == 0 ? &(struct timeval){.tv_sec = 1} : NULL) == 0;
    }
    if (works) {
        history_add(&self->history, self->snapshot.report);
        announce(self, where);
        works = event_base_dispatch(self->events) == 0;
    }
    vrl_status status = works ? VRL_OK : FAIL_ERRNO("cannot wait for requests");
    answer_waiting_requests(self);
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (sources[i])
            event_free(sources[i]);
    return status;
}

static vrl_status run_http(server *self, struct evhttp *http, address *where)
{
    int fd;
    evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(http, MAX_BODY_BYTES);
    /* More methods than any route takes, so that the others get our JSON refusal and not
     * libevent's. */
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                         EVHTTP_REQ_PUT | EVHTTP_REQ_PATCH | EVHTTP_REQ_DELETE |
                                         EVHTTP_REQ_OPTIONS);
    evhttp_set_gencb(http, route_request, self);
    vrl_status status = address_listen(where, &fd);
    if (status == VRL_OK && !connections_accept(&self->connections, http, fd))
        status = FAIL_HOST_OOM();
    if (status == VRL_OK)
        status = token_open(&self->token, address_port(where));
    if (status == VRL_OK)
        status = run_events(self, where);
    token_close(&self->token);
    return status;
}

static vrl_status serve(server *self, address *where)
{
    vrl_status status = snapshot_refresh(&self->snapshot);
    if (status != VRL_OK)
        return status;
    if (!address_is_loopback(where))
        host_check_allow_own_name(&self->hosts);
    signal(SIGPIPE, SIG_IGN);
    event_set_log_callback(log_errors_only);
    self->events = event_base_new();
    if (!self->events)
        return FAIL_ERRNO("cannot wait for requests");
    struct evhttp *http = evhttp_new(self->events);
    status = http ? run_http(self, http, where) : FAIL_HOST_OOM();
    if (http)
        evhttp_free(http);
    connections_free(&self->connections);
    event_base_free(self->events);
    return status;
}

int command_serve(int argc, char **argv)
{
    static server self;
    address where;
    int code;
    if (!read_options(argc, argv, &self, &where, &code))
        return code;
    code = serve(&self, &where) == VRL_OK ? EXIT_SUCCESS : say_error(EXIT_FAILURE);
    snapshot_drop(&self.snapshot);
    history_free(&self.history);
    return code;
}
