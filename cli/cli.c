#include "cli.h"

#include "suggestion.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void say(const char *format, ...)
{
    char raw[2048];
    char safe[sizeof raw];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    /* In one write. From glibc 2.37 on, fprintf would make one for each 128 bytes. */
    char line[sizeof safe + sizeof "vramlet: \n"];
    snprintf(line, sizeof line, "vramlet: %s\n", text_for_terminal(raw, safe, sizeof safe));
    fputs(line, stderr);
}

int say_error(int code)
{
    say("%s", vrl_error_message());
    return code;
}

static void say_unknown_option(const char *word, const char *subcommand,
                               const struct option *options)
{
    char name[SUGGESTION_BYTES];
    const char *typed = word + strspn(word, "-");
    text_copy(name, min_u64(strcspn(typed, "=") + 1, sizeof name), typed);
    suggestion best = suggestion_make(name);
    for (; options->name; options++)
        suggestion_consider(&best, options->name);
    if (best.word)
        say("%.64s is not an option of %s; did you mean --%s?", word, subcommand, best.word);
    else
        say("%.64s is not an option of %s; see vramlet %s --help", word, subcommand, subcommand);
}

static int next_by(const char *rules, int argc, char **argv, const struct option *options)
{
    opterr = 0;
    const char *word = optind < argc ? argv[optind] : "";
    int option = getopt_long(argc, argv, rules, options, NULL);
    if (option == ':')
        say("%.64s needs a value", word);
    else if (option == '?')
        say_unknown_option(word, argv[0], options);
    return option == ':' ? OPTION_BAD : option;
}

int next_option(int argc, char **argv, const struct option *options)
{
    return next_by("+:h", argc, argv, options);
}

int next_option_or_word(int argc, char **argv, const struct option *options)
{
    static bool has_ended; /* at "--" */
    int option = has_ended ? -1 : next_by("-:h", argc, argv, options);
    has_ended = option == -1;
    if (!has_ended || optind >= argc)
        return option;
    optarg = argv[optind++];
    return OPTION_WORD;
}

bool has_stray_argument(int argc, char **argv)
{
    if (optind < argc)
        say("%s takes no argument such as \"%.64s\"; see vramlet %s --help", argv[0], argv[optind],
            argv[0]);
    return optind < argc;
}

bool read_time_option(const char *name, uint64_t lowest_ns, uint64_t highest_ns, uint64_t *out_ns)
{
    if (vrl_duration_parse(optarg, out_ns) != VRL_OK)
        say("%s: %s", name, vrl_error_message());
    else if (*out_ns < lowest_ns || *out_ns > highest_ns)
        say("%s must be from %s to %s", name, DURATION_TEXT(lowest_ns), DURATION_TEXT(highest_ns));
    else
        return true;
    return false;
}

vrl_status open_whole_card(vrl_device *device, vrl_ledger **out)
{
    static const vrl_ledger_options whole_card = {.struct_size = sizeof whole_card,
                                                  .flags = VRL_LEDGER_WHOLE_CARD};
    return vrl_ledger_open(device, &whole_card, out);
}

int print_and_finish(const char *text)
{
    if (fputs(text, stdout) >= 0 && fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    say("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}
