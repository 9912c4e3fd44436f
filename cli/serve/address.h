/* Addresses, as numbers only: the server never asks a name service. */
#ifndef VRL_CLI_SERVE_ADDRESS_H
#define VRL_CLI_SERVE_ADDRESS_H

#include <vramlet/base.h>

#include <netinet/in.h>

#define HOST_BYTES 256
#define ADDRESS_TEXT(self) address_format((self), (char[HOST_BYTES]){0})

typedef union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

/* Splits "HOST", "HOST:PORT" or "[HOST]:PORT". The port may come out empty. */
bool address_split(const char *text, char out_host[HOST_BYTES], const char **out_port);

/* An IPv4 or IPv6 address, or "localhost". */
bool address_parse_host(const char *host, address *out);

/* "ADDRESS:PORT", or a port alone for loopback. */
vrl_status address_parse(const char *text, address *out);

bool address_of_socket(int fd, address *out);
bool address_is_loopback(const address *self);
bool address_is_same_host(const address *a, const address *b);
unsigned address_port(const address *self);
const char *address_format(const address *self, char out[HOST_BYTES]);

/* Gives a socket that is listening. A port of 0 becomes the one that the system chose. */
vrl_status address_listen(address *self, int *out_fd);

#endif
