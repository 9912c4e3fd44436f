#include "job_action.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A wake may wait for days, and the job goes on trying without the command. This is above the
 * longest that a request to the server waits. */
#define TIMEOUT_OPTION "--timeout=90s"

static char verb_names[][8] = {
    [VERB_CANCEL] = "cancel", [VERB_PARK] = "park", [VERB_WAKE] = "wake"};

const char *job_verb_name(job_verb verb)
{
    return verb_names[verb];
}

/* Returns an errno value. A session of its own keeps the terminal's signals from it. */
static int spawn(job_action *self, int output_fd)
{
    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, self->id);
    char *words[] = {(char[]){"vramlet"}, verb_names[self->verb], id,
                     self->verb == VERB_CANCEL ? NULL : (char[]){TIMEOUT_OPTION}, NULL};
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int error = 0;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !error; fd++)
        error = posix_spawn_file_actions_adddup2(&files, output_fd, fd);
    if (!error)
        error = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawn(&self->pid, "/proc/self/exe", &files, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

vrl_status job_action_start(job_action *self, job_verb verb, vrl_lease_id id)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL_ERRNO("cannot start vramlet %s", verb_names[verb]);
    signal(SIGCHLD, SIG_DFL); /* a parent may have left it ignored, which loses the exit code */
    *self = (job_action){.verb = verb, .id = id, .fd = ends[0]};
    int error = spawn(self, ends[1]);
    close(ends[1]);
    if (!error)
        return VRL_OK;
    close(ends[0]);
    return FAIL(VRL_E_SYSTEM, "cannot start vramlet %s: %s", verb_names[verb], strerror(error));
}

bool job_action_read(job_action *self)
{
    char more[4096];
    ssize_t count = TEMP_FAILURE_RETRY(read(self->fd, more, sizeof more));
    for (ssize_t i = 0; i < count; i++) {
        if (more[i] == '\n') {
            self->length = 0;
        } else if (self->length + 1 < sizeof self->line) {
            self->line[self->length++] = more[i];
            self->line[self->length] = '\0';
        }
    }
    return count > 0;
}

const char *job_action_news(const job_action *self)
{
    static const char prefix[] = "vramlet: ";
    return self->line + (strncmp(self->line, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0);
}

vrl_status job_action_finish(job_action *self)
{
    int wait_status = 0;
    TEMP_FAILURE_RETRY(waitpid(self->pid, &wait_status, 0));
    close(self->fd);
    if (wait_status == 0)
        return VRL_OK;
    return WIFEXITED(wait_status)
               ? FAIL(VRL_E_SYSTEM, "%s", job_action_news(self))
               : FAIL(VRL_E_SYSTEM, "vramlet %s was killed", verb_names[self->verb]);
}
