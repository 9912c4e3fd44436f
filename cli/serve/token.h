/* The secret that a change needs, since every user of the machine can reach loopback. */
#ifndef VRL_CLI_SERVE_TOKEN_H
#define VRL_CLI_SERVE_TOKEN_H

#include <vramlet/base.h>

#include <limits.h>

#define MAX_TOKEN_BYTES 256
#define SECRET_DIGITS 32

typedef struct token {
    char text[MAX_TOKEN_BYTES + 1];
    char path[PATH_MAX]; /* empty if it came from the environment */
} token;

/* 128 random bits in hexadecimal. */
vrl_status secret_make(char out[SECRET_DIGITS + 1]);

/* From VRAMLET_TOKEN, else a new one in a file that token_close() removes. */
vrl_status token_open(token *self, unsigned port);
void token_close(token *self);

/* `authorization` is the header's value. */
bool token_is_in(const token *self, const char *authorization);

#endif
