/* spawner WAY PROGRAM [NAME=VALUE...]: starts the program by one of libc's ways, with that
 * environment and no other, and ends as it does. */
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#if !__GLIBC_PREREQ(2, 34)
/* Under test, the preload has it. */
__attribute__((weak)) int execveat(int folder_fd, const char *path, char *const argv[],
                                   char *const envp[], int flags);
#endif

#define IS(name) (strcmp(way, name) == 0)

static int wait_for(pid_t child)
{
    int status;
    return waitpid(child, &status, 0) == child && status == 0 ? 0 : 1;
}

// NOLINTBEGIN(clang-analyzer-optin.taint.GenericTaint): it runs what it is told to
static int start_with(const char *way, char *program, char **variables)
{
    char *argv[] = {program, NULL};
    pid_t child = -1;
    if (IS("execve"))
        execve(program, argv, variables);
    if (IS("execvpe"))
        execvpe(program, argv, variables);
    if (IS("execle"))
        execle(program, program, NULL, variables);
    if (IS("fexecve"))
        fexecve(open(program, O_RDONLY), argv, variables);
    if (IS("execveat"))
        execveat(AT_FDCWD, program, argv, variables, 0);
    if (IS("posix_spawn"))
        posix_spawn(&child, program, NULL, NULL, argv, variables);
    if (IS("posix_spawnp"))
        posix_spawnp(&child, program, NULL, NULL, argv, variables);
    if (IS("vfork") && (child = vfork()) == 0) { // NOLINT(bugprone-unsafe-functions)
        execve(program, argv, variables);
        _exit(127);
    }
    return child > 0 ? wait_for(child) : -1;
}

/* Its quotes and its $0 must come through as they are. */
#define COMMAND "[ \"$0 'a  b'\" = 'sh '\\''a  b'\\' ] && \"$PROGRAM\" >&9"

static int start_in_own_environment(const char *way, char *program, char **variables)
{
    char *argv[] = {program, NULL};
    clearenv();
    for (; *variables; variables++)
        putenv(*variables);
    setenv("PROGRAM", program, 1);
    dup2(STDOUT_FILENO, 9);
    if (IS("execv"))
        execv(program, argv);
    if (IS("execvp"))
        execvp(program, argv);
    if (IS("execl"))
        execl(program, program, NULL);
    if (IS("execlp"))
        execlp(program, program, NULL);
    // NOLINTBEGIN(bugprone-command-processor)
    if (IS("system"))
        return system(COMMAND) != 0;
    FILE *output = IS("popen") ? popen(COMMAND, "r") : NULL;
    // NOLINTEND(bugprone-command-processor)
    if (output)
        return pclose(output) != 0;
    wordexp_t words;
    if (!IS("wordexp") || wordexp("$(\"$PROGRAM\" >&9)", &words, 0) != 0)
        return 127;
    wordfree(&words);
    return 0;
}

// NOLINTEND(clang-analyzer-optin.taint.GenericTaint)

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    int code = start_with(argv[1], argv[2], argv + 3);
    return code >= 0 ? code : start_in_own_environment(argv[1], argv[2], argv + 3);
}
