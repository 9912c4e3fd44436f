#include "cli.h"

#include <stdio.h>
#include <string.h>

static const char usage[] =
    "Usage: vramlet COMMAND [OPTIONS]\n"
    "Shares a GPU's memory between programs, each as if it had the card to itself.\n"
    "\n"
    "  run        run a program: in turns with others, or within a promised size\n"
    "  status     show who holds what, and who waits\n"
    "  top        the same, live in a terminal\n"
    "  serve      the same, as a dashboard, an HTTP API and metrics\n"
    "  cancel     drop a waiter, or end a running job\n"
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
} commands[] = {{"run", command_run},       {"status", command_status},
                {"cancel", command_cancel}, {"park", command_park},
                {"wake", command_wake},     {"keep-free", command_keep_free},
                {"replay", command_replay}, {"doctor", command_doctor},
                {"top", command_top},       {"serve", command_serve}};

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    const char *word = argv[1];
    for (size_t i = 0; i < sizeof commands / sizeof commands[0]; i++)
        if (strcmp(word, commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        return print_and_finish(usage);
    if (strcmp(word, "--version") == 0)
        return print_and_finish("vramlet " VRL_VERSION "\n");
    say("\"%.64s\" is not a command; see vramlet --help", word);
    return EXIT_USAGE;
}
