/* What the subcommands share. Each takes its own name as argv[0], and returns the exit code. */
#ifndef VRL_CLI_CLI_H
#define VRL_CLI_CLI_H

#include <vramlet/ledger.h>

#include <getopt.h>

enum {
    EXIT_USAGE = 2,
    /* `run` leaves the lower codes to the job, as timeout(1) does. */
    EXIT_NO_ROOM = 124,
    EXIT_RUN_FAILED = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127
};

int command_run(int argc, char **argv);
int command_submit(int argc, char **argv);
int command_rerun(int argc, char **argv);
int command_logs(int argc, char **argv);
int command_wait(int argc, char **argv);
int command_history(int argc, char **argv);
int command_priority(int argc, char **argv);
int command_status(int argc, char **argv);
int command_top(int argc, char **argv);
int command_serve(int argc, char **argv);
int command_cancel(int argc, char **argv);
int command_park(int argc, char **argv);
int command_wake(int argc, char **argv);
int command_keep_free(int argc, char **argv);
int command_replay(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_env(int argc, char **argv);
/* Not for users: the preload starts it. */
int command_supervise(const char *uuid);

/* One line on standard error. The arguments may hold other users' text. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

/* Says the library's latest error, and returns `code`. */
int say_error(int code);

#define OPTION_BAD '?'

/* getopt_long for long options and -h, up to the first other argument. On OPTION_BAD the cause has
 * been said. */
int next_option(int argc, char **argv, const struct option *options);

#define OPTION_WORD 1

/* The same, but options may also follow the other arguments. For each of those it gives
 * OPTION_WORD, with the argument in optarg. */
int next_option_or_word(int argc, char **argv, const struct option *options);

/* For a command that takes only options, after those. If true, it has said so. */
bool has_stray_argument(int argc, char **argv);

/* The value of the option `name`, as a time in that range. If false, it has said why. */
bool read_time_option(const char *name, uint64_t lowest_ns, uint64_t highest_ns, uint64_t *out_ns);

/* The card's own ledger, also inside a job. */
vrl_status open_whole_card(vrl_device *device, vrl_ledger **out);

/* Prints `text`, and returns the exit code: a failed write is a failure. */
int print_and_finish(const char *text);

#endif
