/* The supervisor of a job with VRAMLET_VRAM=auto, which the preload starts. Once it has let go of
 * the program, it is `vramlet run` for processes that are there already. */
#include "attach/members.h"
#include "cli.h"
#include "process.h"
#include "run/run.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "control/attach.h"
#include "ledger/internal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The standard input stays, since it is the job's socket. */
static void close_programs_files(void)
{
    process_null_streams(STDOUT_FILENO, STDERR_FILENO);
    (void)process_close_inherited();
}

/* Only a member of a process group learns of Ctrl-C. A SIGINT that a program has sent, as Jupyter
 * does to interrupt a cell, must not end a paused job, so it goes on as a SIGTERM, which for the
 * supervisor only means to hurry. */
_Noreturn static void forward_signals(pid_t supervisor)
{
    close(STDIN_FILENO);
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK);
    ioctl(terminal, TIOCNOTTY);
    close(terminal);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGTERM);
    sigaddset(&wanted, SIGHUP);
    for (siginfo_t received; getppid() == supervisor;) {
        int number = sigwaitinfo(&wanted, &received);
        if (number > 0)
            kill(supervisor, number == SIGINT && received.si_code != SI_KERNEL ? SIGTERM : number);
    }
    _exit(EXIT_SUCCESS);
}

/* Returns the PID of the child that stays in the group, or -1. */
static pid_t leave_process_group(void)
{
    pid_t own_pid = getpid();
    pid_t child = fork();
    if (child == 0)
        forward_signals(own_pid);
    setsid();
    return child;
}

/* The caller frees *out and the bytes of `all`. */
static vrl_status read_command(pid_t pid, words *all, char ***out)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    FILE *file = fopen(path, "re");
    char *word = NULL;
    size_t word_bytes = 0;
    bool is_read = true;
    /* A program that has changed its title leaves empty words. */
    while (file && getdelim(&word, &word_bytes, '\0', file) > 0)
        is_read &= !*word || words_add(all, word);
    free(word);
    if (file)
        fclose(file);
    if (!is_read || (!all->length && !words_add(all, "?")) ||
        !(*out = calloc(argz_count(all->bytes, all->length) + 1, sizeof **out)))
        return FAIL_HOST_OOM();
    argz_extract(all->bytes, all->length, *out);
    return VRL_OK;
}

/* Each stands for an option of `run`. */
static vrl_status read_variables(run_options *options)
{
    static const char *const names[][2] = {{"VRAMLET_NAME", "name"},
                                           {"VRAMLET_PRIORITY", "priority"},
                                           {"VRAMLET_TIMEOUT", "timeout"},
                                           {"VRAMLET_SERVICE", "service"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = env_lease_text(names[i][0]);
        bool is_switch = strcmp(names[i][1], "service") == 0;
        if (!value || (is_switch && strcmp(value, "0") == 0))
            continue;
        vrl_status status = is_switch && strcmp(value, "1") != 0
                                ? FAIL(VRL_E_INVALID, "it is 0 or 1, not \"%.32s\"", value)
                                : run_options_set(options, names[i][1], value);
        if (status != VRL_OK)
            return FAIL(status, "%s: %s", names[i][0], vrl_error_message());
    }
    return VRL_OK;
}

int command_supervise(const char *uuid)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    close_programs_files();
    pid_t forwarder = leave_process_group();
    /* The socket moves, since supervise() closes the standard input. */
    pid_t first = members_open(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    dup2(STDOUT_FILENO, STDIN_FILENO);

    run_options options = run_options_make();
    words command = {0};
    vrl_status status = first ? read_command(first, &command, &options.command) : VRL_E_TIMEOUT;
    if (status == VRL_OK)
        status = read_variables(&options);
    if (status == VRL_OK && !options.task)
        run_options_name_after_program(&options);
    if (status == VRL_OK)
        status = run_attached(&options, first, uuid);
    if (status != VRL_OK)
        members_refuse();
    if (forwarder > 0 && kill(forwarder, SIGKILL) == 0)
        waitpid(forwarder, NULL, 0);
    run_options_free(&options);
    free(options.command);
    free(command.bytes);
    return status == VRL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
