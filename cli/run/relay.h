/* Passing signals on, so that the job gets each exactly once.
 *
 * The job stays in our process group, where the terminal and job control treat it as they would
 * without us. A signal for the whole group has thus reached it already, and one for us alone has
 * not, but the kernel does not say which kind we got. So a witness sits in the group with every
 * signal blocked: what is pending there too was sent to the group. */
#ifndef VRL_CLI_RUN_RELAY_H
#define VRL_CLI_RUN_RELAY_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct relay {
    pid_t job;
    pid_t witness; /* 0 if there is none */
    int witness_fd;
    uint64_t group_signals; /* seen by the witness, and still pending for us; bit 0 is signal 1 */
    bool is_stop_asked;
    int job_stop_signal; /* 0 while the job runs */
} relay;

relay relay_make(pid_t job);
void relay_free(relay *self);

/* Starts the witness on first use, and clears what was sent to it alone. */
void relay_tick(relay *self);

/* For each signal but SIGCHLD. */
void relay_pass_on(relay *self, const siginfo_t *received);

/* For each change that waitpid reports, of any child. */
void relay_note_child(relay *self, pid_t pid, int wait_status);

/* The signal with which job control has stopped the job, or 0. We must then stop too, since the
 * shell watches us. */
int relay_take_stop(relay *self);

/* Takes a signal's default action, whatever we inherited. */
void raise_default(int signal_number);
/* The same for a stop signal, unless a SIGCONT is pending. */
void raise_unless_continued(int signal_number);

#endif
