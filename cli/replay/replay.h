/* What the kinds of replay share. */
#ifndef VRL_CLI_REPLAY_REPLAY_H
#define VRL_CLI_REPLAY_REPLAY_H

#include <vramlet/base.h>

#include <stdio.h>

/* An option that was not given is NULL. */
typedef struct replay_arguments {
    const char *path;
    const char *name; /* for messages */
    const char *svg_path;
    const char *selector;
    const char *block_tokens;
    const char *blocks;
    const char *policy;
    bool as_json;
} replay_arguments;

/* Each returns the exit code. */
int replay_heap(const replay_arguments *chosen);
int replay_kv(const replay_arguments *chosen);

/* If these fail, they have said why. The second does nothing without --svg. */
bool replay_load(const replay_arguments *chosen, vrl_status (*read)(FILE *file, void *out),
                 void *out);
bool replay_draw(const replay_arguments *chosen,
                 void (*draw)(FILE *file, const char *title, const void *what), const void *what);

#endif
