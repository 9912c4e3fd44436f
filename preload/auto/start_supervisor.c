#include "start_supervisor.h"

#include "dispatch/children.h"
#include "dispatch/libc.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "control/attach.h"
#include "ledger/internal.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define STACK_BYTES (256 * KIB)

static bool is_found_in(const char *place, char out[PATH_MAX])
{
    const char *preload = children_preload_path();
    int length = *place == '/' ? 0 : (int)(strrchr(preload, '/') - preload);
    *out = '\0';
    text_append(out, PATH_MAX, "%.*s/%s/vramlet", length, preload, place);
    struct stat about;
    return stat(out, &about) == 0 && S_ISREG(about.st_mode);
}

/* The first place is a build folder's, and the second comes from install.cmake. */
static vrl_status find_command(char out[PATH_MAX])
{
    const char *given = env_lease_text(COMMAND_VARIABLE);
    if (given)
        text_copy(out, PATH_MAX, given);
    else if (!is_found_in(".", out) && !is_found_in(COMMAND_FOLDER, out))
        return FAIL(VRL_E_NOT_FOUND, "the vramlet command is not at %.600s", out);
    return VRL_OK;
}

typedef struct spawning {
    char **words;
    posix_spawn_file_actions_t actions;
    int error;
} spawning;

static int spawn_and_end(void *context)
{
    spawning *self = context;
    pid_t pid;
    self->error =
        NEXT(posix_spawn)(&pid, self->words[0], &self->actions, NULL, self->words, environ);
    return 0;
}

/* The supervisor's parent is a child that ends at once. That one has no exit signal, so the program
 * gets no SIGCHLD, and no wait of its own can return it. Returns an errno. */
static int spawn_as_orphan(spawning *self)
{
    char *stack = malloc(STACK_BYTES);
    if (!stack)
        return ENOMEM;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = clone(spawn_and_end, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, self);
    if (child < 0)
        self->error = errno;
    else
        waitpid(child, NULL, __WALL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(stack);
    return self->error;
}

vrl_status start_supervisor(int listening_fd, const char *uuid)
{
    char command[PATH_MAX];
    vrl_status status = find_command(command);
    if (status != VRL_OK)
        return status;
    static char argument[] = ATTACH_ARGUMENT;
    char card[DEVICE_UUID_BYTES];
    text_copy(card, sizeof card, uuid);
    spawning plan = {.words = (char *[]){command, argument, card, NULL}};
    posix_spawn_file_actions_init(&plan.actions);
    int error = posix_spawn_file_actions_adddup2(&plan.actions, listening_fd, STDIN_FILENO);
    errno = error ? error : spawn_as_orphan(&plan);
    status = errno ? FAIL_ERRNO("cannot start %.600s", command) : VRL_OK;
    posix_spawn_file_actions_destroy(&plan.actions);
    return status;
}
