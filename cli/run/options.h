/* The command line of vramlet run, and of submit. */
#ifndef VRL_CLI_RUN_OPTIONS_H
#define VRL_CLI_RUN_OPTIONS_H

#include "history/words.h"

#include <vramlet/ledger.h>

#define SIZE_OPTION_BYTES 80

typedef struct run_options {
    /* Checked, but a share needs the card before it is a size. */
    char vram[SIZE_OPTION_BYTES];    /* empty with no size */
    char ceiling[SIZE_OPTION_BYTES]; /* empty unless it is a range */
    bool takes_all;
    const char *selector;
    unsigned cards; /* 0: one of "any", or all that the selector lists */
    const char *task;
    int32_t priority;
    bool is_service;
    bool is_parkable;
    uint64_t idle_ns; /* 0: the setting with no size, and else idleness never parks it */
    bool waits;
    uint64_t timeout_ns;
    uint64_t lease_ns;
    char **command;
    char default_task[VRL_MAX_TASK_BYTES + 1];
    words given; /* the options above, as "--name=value", to ask for the same again */

    /* Only for submit. With a file there is no command, and no task unless it was given. */
    const char *file;
    words after;
} run_options;

/* False if there is nothing to run; then *exit_code says how to end, and why has been said. Call
 * run_options_free() in any case. */
bool run_options_read(int argc, char **argv, run_options *out, int *exit_code);
bool submit_options_read(int argc, char **argv, run_options *out, int *exit_code);

/* For options that come from no command line. `name` has no dashes, and `value` must last. */
run_options run_options_make(void);
vrl_status run_options_set(run_options *self, const char *name, const char *value);
/* After the command, which was written by a launcher as often as by a person. */
void run_options_name_after_program(run_options *self);

void run_options_free(run_options *self);

#endif
