#include "cli.h"
#include "suggestion.h"

#include "base/arith.h"
#include "control/attach.h"
#include "ledger/internal.h"

#include <stdio.h>
#include <string.h>

static const char usage[] =
    "Usage: vramlet COMMAND [OPTIONS]\n"
    "Shares a GPU's memory between programs, each as if it had the card to itself.\n"
    "\n"
    "  run        run a program: in turns with others, or within a promised size\n"
    "  env        print what makes a shell run every CUDA program so, with no prefix\n"
    "  submit     queue a program or a file of them, to run after this terminal has gone\n"
    "  logs       print a submitted job's output\n"
    "  wait       wait for jobs to end, and exit as they did\n"
    "  history    list your past jobs, how they ended and what they needed\n"
    "  rerun      submit one of them again\n"
    "  status     show who holds what, and who waits\n"
    "  top        the same, live in a terminal\n"
    "  serve      the same, as a dashboard, an HTTP API and metrics\n"
    "  cancel     drop a waiter, or end a running job\n"
    "  priority   change a job's priority\n"
    "  park       move a job's memory to the host, and lend its VRAM\n"
    "  wake       bring it back\n"
    "  keep-free  shrink elastic holders, and keep room for other programs\n"
    "  replay     run a trace through the heap or the KV cache\n"
    "  doctor     check this machine, and say what to change\n"
    "\n"
    "For example:  vramlet run -- python train.py\n"
    "Each command takes --help. --version shows the version.\n";

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"run", command_run},           {"status", command_status},   {"cancel", command_cancel},
    {"park", command_park},         {"wake", command_wake},       {"keep-free", command_keep_free},
    {"replay", command_replay},     {"doctor", command_doctor},   {"top", command_top},
    {"serve", command_serve},       {"submit", command_submit},   {"logs", command_logs},
    {"wait", command_wait},         {"history", command_history}, {"rerun", command_rerun},
    {"priority", command_priority}, {"env", command_env}};

/* NULL if none is near. */
static const char *guess_command(const char *word)
{
    static const char *const words_of_others[][2] = {
        {"list", "status"}, {"ls", "status"},   {"ps", "status"},   {"queue", "status"},
        {"kill", "cancel"}, {"stop", "cancel"}, {"add", "submit"},  {"tail", "logs"},
        {"pause", "park"},  {"resume", "wake"}, {"retry", "rerun"}, {"version", "--version"}};
    for (size_t i = 0; i < COUNT_OF(words_of_others); i++)
        if (strcmp(word, words_of_others[i][0]) == 0)
            return words_of_others[i][1];
    suggestion best = suggestion_make(word);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        suggestion_consider(&best, commands[i].name);
    suggestion_consider(&best, "--help");
    suggestion_consider(&best, "--version");
    return best.word;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (vramlet_auto_job_decline)
        vramlet_auto_job_decline();
    const char *word = argv[1];
    if (argc == 3 && strcmp(word, ATTACH_ARGUMENT) == 0)
        return command_supervise(argv[2]);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(word, commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        return print_and_finish(usage);
    if (strcmp(word, "--version") == 0)
        return print_and_finish("vramlet " VRL_VERSION "\n");
    const char *meant = guess_command(word);
    if (meant)
        say("\"%.64s\" is not a command; did you mean %s?", word, meant);
    else
        say("\"%.64s\" is not a command; see vramlet --help", word);
    return EXIT_USAGE;
}
