/* vramlet env: the commands that turn sharing on or off in a shell. */
#include "cli.h"
#include "preload_path.h"
#include "run/launch.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "ledger/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* Names JAX's variable while that has our value, so that --off leaves the user's own. */
#define OURS_VARIABLE "VRAMLET_SET"

static const char usage[] =
    "Usage: eval \"$(vramlet env)\"             in bash or zsh\n"
    "       vramlet env --shell fish | source\n"
    "Makes every CUDA program that this shell starts a job with no size, as under vramlet run.\n"
    "\n"
    "  --off          undo that\n"
    "  --shell SHELL  sh (the default), bash, zsh or fish; or none, for a file of NAME=VALUE\n"
    "                 lines, as systemd and docker read them\n";

typedef enum syntax {
    SYNTAX_POSIX,
    SYNTAX_FISH,
    SYNTAX_NONE
} syntax;

static void print_set(syntax form, const char *name, const char *value)
{
    if (form == SYNTAX_NONE) {
        printf("%s=%s\n", name, value);
        return;
    }
    printf(form == SYNTAX_FISH ? "set -gx %s '" : "export %s='", name);
    for (; *value; value++) {
        if (*value == '\'' || (form == SYNTAX_FISH && *value == '\\'))
            printf(form == SYNTAX_FISH ? "\\%c" : "'\\%c'", *value);
        else
            putchar(*value);
    }
    puts("';");
}

static void print_unset(syntax form, const char *name)
{
    if (getenv(name))
        printf(form == SYNTAX_FISH ? "set -e %s;\n" : "unset %s;\n", name);
}

/* `ours` may be empty. It goes last, so that the user's own interposers still see the calls. */
static vrl_status print_preloads(syntax form, const char *ours)
{
    const char *item = form == SYNTAX_NONE ? NULL : getenv("LD_PRELOAD");
    size_t bytes = (item ? strlen(item) : 0) + strlen(ours) + 2;
    char *list = calloc(1, bytes);
    if (!list)
        return FAIL_HOST_OOM();
    for (size_t length; item && *item; item += length + (item[length] != '\0')) {
        length = strcspn(item, ": ");
        if (length && !environment_is_our_preload(item, length))
            text_append(list, bytes, "%s%.*s", *list ? ":" : "", (int)length, item);
    }
    text_append(list, bytes, "%s%s", *list && *ours ? ":" : "", ours);
    if (*list)
        print_set(form, "LD_PRELOAD", list);
    else
        print_unset(form, "LD_PRELOAD");
    free(list);
    return VRL_OK;
}

/* As in a cluster's job. Its size stays, and with it the preload. */
static bool has_size(void)
{
    const char *size = env_lease_text(VRAM_VARIABLE);
    return size && strcasecmp(size, VRAM_AUTO) != 0;
}

static vrl_status turn_on(syntax form)
{
    char preload[PATH_MAX];
    char command[PATH_MAX];
    vrl_status status = preload_find(GATED_PRELOAD_NAME, preload);
    if (status != VRL_OK)
        return status;
    if (!realpath("/proc/self/exe", command))
        return FAIL_ERRNO("cannot find this command");
    if (strpbrk(preload, " \n") || strchr(command, '\n'))
        return FAIL(VRL_E_INVALID,
                    "the loader cannot preload %.400s, for the blank in its path; install vramlet "
                    "in another place",
                    preload);
    status = print_preloads(form, preload);
    if (status != VRL_OK)
        return status;
    print_set(form, COMMAND_VARIABLE, command);
    if (form == SYNTAX_NONE || !has_size())
        print_set(form, VRAM_VARIABLE, VRAM_AUTO);
    if (form == SYNTAX_NONE || !getenv(JAX_VARIABLE))
        print_set(form, JAX_VARIABLE, "false");
    if (form != SYNTAX_NONE && !getenv(JAX_VARIABLE))
        print_set(form, OURS_VARIABLE, JAX_VARIABLE);
    return VRL_OK;
}

static vrl_status turn_off(syntax form)
{
    const char *jax = getenv(JAX_VARIABLE);
    if (getenv(OURS_VARIABLE) && jax && strcmp(jax, "false") == 0)
        print_unset(form, JAX_VARIABLE);
    print_unset(form, OURS_VARIABLE);
    print_unset(form, COMMAND_VARIABLE);
    if (has_size())
        return VRL_OK;
    print_unset(form, VRAM_VARIABLE);
    env_lease limits;
    bool is_in_job =
        env_lease_text(JOB_VARIABLE) || (env_lease_read(&limits) == VRL_OK && limits.is_set);
    return is_in_job ? VRL_OK : print_preloads(form, "");
}

static bool read_syntax(const char *name, syntax *out)
{
    static const struct {
        const char *name;
        syntax form;
    } shells[] = {{"sh", SYNTAX_POSIX},
                  {"bash", SYNTAX_POSIX},
                  {"zsh", SYNTAX_POSIX},
                  {"fish", SYNTAX_FISH},
                  {"none", SYNTAX_NONE}};
    for (size_t i = 0; i < COUNT_OF(shells); i++) {
        if (strcmp(name, shells[i].name) == 0) {
            *out = shells[i].form;
            return true;
        }
    }
    say("--shell: \"%.32s\" is not sh, bash, zsh, fish or none", name);
    return false;
}

int command_env(int argc, char **argv)
{
    static const struct option options[] = {{"off", no_argument, NULL, 'o'},
                                            {"shell", required_argument, NULL, 's'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    syntax form = SYNTAX_POSIX;
    bool is_off = false;
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        is_off |= option == 'o';
        if (option == 'h')
            return print_and_finish(usage);
        if (option == OPTION_BAD || (option == 's' && !read_syntax(optarg, &form)))
            return EXIT_USAGE;
    }
    if (has_stray_argument(argc, argv))
        return EXIT_USAGE;
    if (is_off && form == SYNTAX_NONE) {
        say("--off needs a shell; for a file, remove the lines");
        return EXIT_USAGE;
    }
    if ((is_off ? turn_off : turn_on)(form) != VRL_OK)
        return say_error(EXIT_FAILURE);
    if (isatty(STDOUT_FILENO) && form != SYNTAX_NONE)
        say(form == SYNTAX_FISH
                ? "nothing has changed yet; run: vramlet env%s --shell fish | source"
                : "nothing has changed yet; run: eval \"$(vramlet env%s)\"",
            is_off ? " --off" : "");
    return print_and_finish("");
}
