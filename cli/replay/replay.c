/* vramlet replay. */
#include "replay/replay.h"
#include "cli.h"

#include "base/file.h"

#include <errno.h>
#include <string.h>

static const char usage[] =
    "Usage: vramlet replay heap FILE [--json] [--svg OUT] [--gpu ID]\n"
    "       vramlet replay kv FILE --blocks N[,N...] [--block-tokens N] [--policy lru] [--json] "
    "[--svg OUT]\n"
    "The name - is standard input.\n"
    "\n"
    "heap runs a trace of allocations through the heap, and shows how much memory that takes.\n"
    "A line of FILE is \"a ID BYTES STREAM\" or \"f ID\".\n"
    "kv runs requests through the KV cache, and shows its hit rate at each size. A line of FILE "
    "is\n"
    "a JSON object with input_length and hash_ids, one for each 512 tokens. It needs no GPU.\n"
    "\n"
    "  --json            for programs\n"
    "  --svg OUT         also draw live against held bytes, or the hit rate against the size\n"
    "  --gpu ID          an index, a UUID or its start, or host:SIZE, which takes no memory\n"
    "                    (default: VRAMLET_DEVICE, else the first card)\n"
    "  --blocks N,N...   the sizes of the cache\n"
    "  --block-tokens N  the tokens of a block (default: 16)\n"
    "  --policy lru      in place of the default, which remembers evicted blocks\n";

#define GO_ON (-1)

static int read_arguments(int argc, char **argv, replay_arguments *out, bool *out_is_kv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"svg", required_argument, NULL, 's'},
                                            {"gpu", required_argument, NULL, 'g'},
                                            {"blocks", required_argument, NULL, 'b'},
                                            {"block-tokens", required_argument, NULL, 't'},
                                            {"policy", required_argument, NULL, 'p'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *words[3] = {0};
    size_t count = 0;
    for (bool has_options = true; optind < argc && count < 3;) {
        bool is_divider = has_options && strcmp(argv[optind], "--") == 0;
        int option = has_options && !is_divider ? next_option(argc, argv, options) : -1;
        if (is_divider) {
            has_options = false;
            optind++;
        } else if (option == -1) {
            words[count++] = argv[optind++];
        } else if (option == 'j') {
            out->as_json = true;
        } else if (option == 's' || option == 'g') {
            *(option == 's' ? &out->svg_path : &out->selector) = optarg;
        } else if (option == 'b' || option == 't' || option == 'p') {
            *(option == 'b'   ? &out->blocks
              : option == 't' ? &out->block_tokens
                              : &out->policy) = optarg;
        } else {
            return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
        }
    }
    *out_is_kv = count && strcmp(words[0], "kv") == 0;
    if (count != 2 || (!*out_is_kv && strcmp(words[0], "heap") != 0)) {
        say("replay takes the word heap or kv, and one file; see vramlet replay --help");
        return EXIT_USAGE;
    }
    if (!*out_is_kv && (out->blocks || out->block_tokens || out->policy)) {
        say("--blocks, --block-tokens and --policy are for replay kv");
        return EXIT_USAGE;
    }
    out->path = words[1];
    return GO_ON;
}

static bool would_overwrite(FILE *input, const char *svg_path)
{
    struct stat source;
    struct stat target;
    return svg_path && fstat(fileno(input), &source) == 0 && S_ISREG(source.st_mode) &&
           stat(svg_path, &target) == 0 && file_is_same(&source, &target);
}

bool replay_load(const replay_arguments *chosen, vrl_status (*read)(FILE *file, void *out),
                 void *out)
{
    bool is_named = strcmp(chosen->path, "-") != 0;
    FILE *file = is_named ? fopen(chosen->path, "re") : stdin;
    if (!file) {
        say("cannot read %.400s: %s", chosen->path, strerror(errno));
        return false;
    }
    bool is_loaded = false;
    if (would_overwrite(file, chosen->svg_path))
        say("--svg names the trace itself");
    else if (!(is_loaded = read(file, out) == VRL_OK))
        say("%.400s: %s", chosen->name, vrl_error_message());
    if (is_named)
        fclose(file);
    return is_loaded;
}

bool replay_draw(const replay_arguments *chosen,
                 void (*draw)(FILE *file, const char *title, const void *what), const void *what)
{
    if (!chosen->svg_path)
        return true;
    FILE *file = fopen(chosen->svg_path, "we");
    bool is_written = false;
    if (file) {
        draw(file, basename(chosen->name), what);
        is_written = !ferror(file);
        is_written &= fclose(file) == 0;
    }
    if (!is_written)
        say("cannot write %.400s: %s", chosen->svg_path, strerror(errno));
    return is_written;
}

int command_replay(int argc, char **argv)
{
    replay_arguments chosen = {.path = "-"};
    bool is_kv = false;
    int code = read_arguments(argc, argv, &chosen, &is_kv);
    chosen.name = strcmp(chosen.path, "-") == 0 ? "standard input" : chosen.path;
    return code != GO_ON ? code : (is_kv ? replay_kv : replay_heap)(&chosen);
}
