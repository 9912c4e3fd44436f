#include "run/relay.h"

#include "process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

relay relay_make(pid_t job)
{
    return (relay){.job = job, .witness_fd = -1};
}

/* It is cat, reading a pipe that closes when we end. A fork of ours would have our name, and
 * `pkill vramlet` would then look like a signal for the group. */
static void start_witness(relay *self)
{
    static char name[] = "cat";
    int ends[2];
    self->witness = 0;
    self->witness_fd = -1;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (posix_spawn(&self->witness, "/bin/cat", &actions, NULL, (char *[]){name, NULL},
                    (char *[]){NULL}) != 0)
        self->witness = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
    self->witness_fd = ends[1];
}

void relay_free(relay *self)
{
    if (self->witness) {
        kill(self->witness, SIGKILL);
        waitpid(self->witness, NULL, 0);
    }
    if (self->witness_fd >= 0)
        close(self->witness_fd);
}

static uint64_t bit(int signal_number)
{
    return UINT64_C(1) << (signal_number - 1);
}

/* Only a new witness has nothing pending. What the old one saw is remembered until our own copy of
 * each signal has been dealt with. */
static void question_witness(relay *self)
{
    process witness;
    if (!self->witness || !process_read(self->witness, &witness) || !witness.pending_signals)
        return;
    relay old = *self;
    start_witness(self);
    process_read(old.witness, &witness);
    self->group_signals |= witness.pending_signals;
    relay_free(&old);
}

/* What we have no copy of was sent to the witness alone. */
static void forget_strays(relay *self)
{
    sigset_t ours;
    sigpending(&ours);
    for (int number = 1; number <= 64; number++)
        if (sigismember(&ours, number) != 1)
            self->group_signals &= ~bit(number);
}

void relay_tick(relay *self)
{
    if (self->witness_fd < 0)
        start_witness(self);
    question_witness(self);
    forget_strays(self);
}

static bool is_stop_signal(int number)
{
    return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

static bool is_from_terminal(const siginfo_t *received)
{
    int number = received->si_signo;
    return received->si_code == SI_KERNEL &&
           (number == SIGINT || number == SIGQUIT || number == SIGWINCH || is_stop_signal(number));
}

void relay_pass_on(relay *self, const siginfo_t *received)
{
    int number = received->si_signo;
    if (is_stop_signal(number) || number == SIGCONT)
        self->is_stop_asked = number != SIGCONT;
    question_witness(self);
    bool was_for_group = self->group_signals & bit(number) || is_from_terminal(received);
    self->group_signals &= ~bit(number);
    forget_strays(self);

    /* Our own SIGPIPE is not the job's, and one from the job was meant for whoever started it. */
    bool is_from_within = received->si_code <= SI_USER &&
                          (received->si_pid == getpid() || received->si_pid == self->job);
    if (is_from_within || (was_for_group && getpgid(self->job) == getpgrp()))
        return;
    if (received->si_code == SI_QUEUE)
        sigqueue(self->job, number, received->si_value);
    else
        kill(self->job, number);
}

void relay_note_child(relay *self, pid_t pid, int wait_status)
{
    if (pid == self->job) {
        self->job_stop_signal = WIFSTOPPED(wait_status) ? WSTOPSIG(wait_status) : 0;
    } else if (pid == self->witness && (WIFEXITED(wait_status) || WIFSIGNALED(wait_status))) {
        self->witness = 0;
    }
}

static bool is_in_foreground(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (terminal < 0)
        return false;
    bool is_ours = tcgetpgrp(terminal) == getpgrp();
    close(terminal);
    return is_ours;
}

void raise_default(int signal_number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal_number);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    sigprocmask(SIG_BLOCK, &only, NULL);
}

/* Whoever stops the job alone will also continue it alone, and would leave us stopped for good. */
int relay_take_stop(relay *self)
{
    int number = self->job_stop_signal;
    if (!number || !(self->is_stop_asked || (number != SIGSTOP && is_in_foreground())))
        return 0;
    self->job_stop_signal = 0;
    return number;
}

void raise_unless_continued(int signal_number)
{
    sigset_t pending;
    sigpending(&pending);
    if (!sigismember(&pending, SIGCONT))
        raise_default(signal_number);
}
