/* The environment that keeps a new program in its job. `run` gives it to the job's first process,
 * and the preload to each later one. Building it allocates nothing and takes no lock, so it is safe
 * between vfork and exec. */
#ifndef VRL_LEDGER_LEASE_JOB_ENVIRONMENT_H
#define VRL_LEDGER_LEASE_JOB_ENVIRONMENT_H

#include <stdbool.h>
#include <stddef.h>

#define PRELOAD_NAME "libvramlet-preload.so"
#define GATED_PRELOAD_NAME "libvramlet-park.so"
/* The job's CUDA_VISIBLE_DEVICES, for a descendant that has none. */
#define CARDS_VARIABLE "VRAMLET_CARDS"
/* The address sanitizer refuses to start behind any preload, in case that replaces malloc. */
#define SANITIZER_OPTION "verify_asan_link_order=0"

typedef struct job_environment {
    const char *preload; /* an absolute path, or empty */
    /* "NAME=VALUE" entries, each added unless the program is given that name. */
    char *const *defaults;
    size_t default_count;
} job_environment;

/* `given` may be NULL. The result lies in `buffer`, which is aligned for pointers, and refers to
 * the strings of `given` and of the defaults. It is `given` itself if that lacks nothing. */
size_t job_environment_bytes(const job_environment *self, char *const *given);
char *const *job_environment_build(const job_environment *self, char *const *given, void *buffer);

/* Whether that many bytes of `path` name one of our preloads. */
bool environment_is_our_preload(const char *path, size_t length);

/* `name` ends at a NUL or an '='. NULL if there is no such variable. */
const char *environment_find(char *const *entries, const char *name);
bool environment_has_name(const char *entry, const char *name);

#endif
