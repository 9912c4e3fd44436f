#include "serve/address.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define BACKLOG 128

static bool is_digits(const char *text)
{
    return !text[strspn(text, "0123456789")];
}

bool address_split(const char *text, char out_host[HOST_BYTES], const char **out_port)
{
    bool has_brackets = *text == '[';
    text += has_brackets;
    size_t length = strcspn(text, has_brackets ? "]" : ":");
    if (length == 0 || length >= HOST_BYTES || (has_brackets && !text[length]))
        return false;
    text_copy(out_host, length + 1, text);
    const char *rest = text + length + has_brackets;
    *out_port = rest + (*rest == ':');
    return (!*rest || *rest == ':') && is_digits(*out_port);
}

bool address_parse_host(const char *host, address *out)
{
    memset(out, 0, sizeof *out);
    out->any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET;
    if (out->any.sa_family == AF_INET6)
        return inet_pton(AF_INET6, host, &out->v6.sin6_addr) == 1;
    return inet_pton(AF_INET, strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host,
                     &out->v4.sin_addr) == 1;
}

vrl_status address_parse(const char *text, address *out)
{
    char host[HOST_BYTES] = "localhost";
    const char *digits = text;
    int64_t port;
    if (!(is_digits(text) || address_split(text, host, &digits)) ||
        !address_parse_host(host, out) || integer_parse(digits, 0, UINT16_MAX, &port) != VRL_OK)
        return FAIL(VRL_E_INVALID,
                    "\"%.64s\" is not an address and a port, such as 127.0.0.1:8726 or [::1]:8726",
                    text);
    *(out->any.sa_family == AF_INET ? &out->v4.sin_port : &out->v6.sin6_port) =
        htons((uint16_t)port);
    return VRL_OK;
}

bool address_of_socket(int fd, address *out)
{
    memset(out, 0, sizeof *out);
    return getsockname(fd, &out->any, &(socklen_t){sizeof *out}) == 0;
}

/* A socket on [::] sees IPv4 in this form too. */
static struct in6_addr as_v6(const address *self)
{
    if (self->any.sa_family == AF_INET6)
        return self->v6.sin6_addr;
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&mapped.s6_addr[12], &self->v4.sin_addr, sizeof self->v4.sin_addr);
    return mapped;
}

bool address_is_loopback(const address *self)
{
    struct in6_addr host = as_v6(self);
    return IN6_IS_ADDR_LOOPBACK(&host) ||
           (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == IN_LOOPBACKNET);
}

bool address_is_same_host(const address *a, const address *b)
{
    struct in6_addr hosts[] = {as_v6(a), as_v6(b)};
    return IN6_ARE_ADDR_EQUAL(&hosts[0], &hosts[1]);
}

unsigned address_port(const address *self)
{
    return ntohs(self->any.sa_family == AF_INET ? self->v4.sin_port : self->v6.sin6_port);
}

const char *address_format(const address *self, char out[HOST_BYTES])
{
    char host[INET6_ADDRSTRLEN] = "";
    bool is_v4 = self->any.sa_family == AF_INET;
    inet_ntop(self->any.sa_family, is_v4 ? (const void *)&self->v4.sin_addr : &self->v6.sin6_addr,
              host, sizeof host);
    snprintf(out, HOST_BYTES, is_v4 ? "%s:%u" : "[%s]:%u", host, address_port(self));
    return out;
}

vrl_status address_listen(address *self, int *out_fd)
{
    static const int on = 1;
    int fd = socket(self->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        bind(fd, &self->any, sizeof *self) == 0 && listen(fd, BACKLOG) == 0 &&
        address_of_socket(fd, self)) {
        *out_fd = fd;
        return VRL_OK;
    }
    error_set_errno("cannot listen on %s", ADDRESS_TEXT(self));
    if (fd >= 0)
        close(fd);
    return VRL_E_SYSTEM;
}
