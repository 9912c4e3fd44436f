/* The folder with one user's history and logs for this host. docs/format.md describes it. */
#ifndef VRL_CLI_HISTORY_STATE_FOLDER_H
#define VRL_CLI_HISTORY_STATE_FOLDER_H

#include <vramlet/base.h>

#include <limits.h>

typedef struct state_folder {
    char path[PATH_MAX - 64]; /* which leaves room for the names inside */
} state_folder;

/* It only reads the environment. */
vrl_status state_folder_find(state_folder *out);

vrl_status state_folder_make(const state_folder *self);

/* VRL_E_NOT_FOUND if it is not there. VRL_E_PERMISSION if it is another user's. */
vrl_status state_folder_check(const state_folder *self);

/* Text that lasts to the end of the enclosing block. */
#define STATE_PATH(folder, ...) state_folder_join((folder), (char[PATH_MAX]){0}, __VA_ARGS__)
__attribute__((format(printf, 3, 4)))
const char *state_folder_join(const state_folder *self, char out[PATH_MAX], const char *format,
                              ...);

#endif
