/* vramlet replay. */
#include "cli.h"
#include "replay/chart.h"

#include "base/file.h"
#include "base/units.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: vramlet replay heap FILE [--json] [--svg OUT] [--gpu ID]\n"
    "Runs a trace of allocations through the heap, and shows how much memory that takes.\n"
    "A line of FILE is \"a ID BYTES STREAM\" or \"f ID\". The name - is standard input.\n"
    "\n"
    "  --json      for programs\n"
    "  --svg OUT   also draw live against held bytes over time\n"
    "  --gpu ID    an index, a UUID or its start, or host:SIZE, which takes no memory\n"
    "              (default: VRAMLET_DEVICE, else the first card)\n";

typedef struct arguments {
    const char *path;
    const char *svg_path;
    const char *selector;
    bool as_json;
} arguments;

#define GO_ON (-1)

static int read_arguments(int argc, char **argv, arguments *out)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"svg", required_argument, NULL, 's'},
                                            {"gpu", required_argument, NULL, 'g'},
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
        } else {
            return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
        }
    }
    if (count != 2 || strcmp(words[0], "heap") != 0) {
        say("replay takes the word heap and one file; see vramlet replay --help");
        return EXIT_USAGE;
    }
    out->path = words[1];
    return GO_ON;
}

static const char *name_of(const arguments *chosen)
{
    return strcmp(chosen->path, "-") == 0 ? "standard input" : chosen->path;
}

static bool would_overwrite(FILE *input, const char *svg_path)
{
    struct stat source;
    struct stat target;
    return svg_path && fstat(fileno(input), &source) == 0 && S_ISREG(source.st_mode) &&
           stat(svg_path, &target) == 0 && file_is_same(&source, &target);
}

static bool load(const arguments *chosen, trace *out)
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
    else if (!(is_loaded = trace_read(file, out) == VRL_OK))
        say("%.400s: %s", name_of(chosen), vrl_error_message());
    if (is_named)
        fclose(file);
    return is_loaded;
}

static bool draw(const arguments *chosen, const trace *input, const heap_outcome *outcome)
{
    FILE *file = fopen(chosen->svg_path, "we");
    bool is_written = false;
    if (file) {
        chart_write(file, basename(name_of(chosen)), outcome, input->lines.count);
        is_written = !ferror(file);
        is_written &= fclose(file) == 0;
    }
    if (!is_written)
        say("cannot write %.400s: %s", chosen->svg_path, strerror(errno));
    return is_written;
}

static int print_json(const vrl_device *device, const trace *input, const heap_outcome *outcome)
{
    json_t *report = json_pack(
        "{s:s, s:I, s:I, s:I, s:I, s:I, s:f, s:I}", "device", vrl_device_uuid(device),
        "allocations", (json_int_t)(input->events.count / 2), "streams",
        (json_int_t)input->stream_count, "peak_live_bytes",
        (json_int_t)outcome->cold.peak_live_bytes, "peak_held_bytes",
        (json_int_t)outcome->cold.peak_held_bytes, "segment_maps",
        (json_int_t)outcome->cold.segment_maps, "warm_ns_per_pair", outcome->warm_ns_per_pair,
        "warm_segment_maps", (json_int_t)outcome->warm_segment_maps);
    if (!report) {
        say("out of host memory");
        return EXIT_FAILURE;
    }
    json_dumpf(report, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    json_decref(report);
    return print_and_finish("\n");
}

static int print_table(const vrl_device *device, const trace *input, const heap_outcome *outcome)
{
    const vrl_heap_stats *cold = &outcome->cold;
    printf("device        %s\n", vrl_device_uuid(device));
    printf("allocations   %zu\n", input->events.count / 2);
    printf("peak live     %s\n", SIZE_TEXT(cold->peak_live_bytes));
    printf("peak held     %s", SIZE_TEXT(cold->peak_held_bytes));
    if (cold->peak_live_bytes)
        printf(" (%.3f x live)", (double)cold->peak_held_bytes / (double)cold->peak_live_bytes);
    printf("\nsegment maps  %" PRIu64 ", and %" PRIu64 " once warm\n", cold->segment_maps,
           outcome->warm_segment_maps);
    printf("warm pair     %.1f ns\n", outcome->warm_ns_per_pair);
    return print_and_finish("");
}

static int replay_on(vrl_device *device, const arguments *chosen, const trace *input)
{
    static heap_outcome outcome;
    if (heap_run(device, input, &outcome) != VRL_OK) {
        say("%.400s: %s", name_of(chosen), vrl_error_message());
        return EXIT_FAILURE;
    }
    if (chosen->svg_path && !draw(chosen, input, &outcome))
        return EXIT_FAILURE;
    return (chosen->as_json ? print_json : print_table)(device, input, &outcome);
}

int command_replay(int argc, char **argv)
{
    arguments chosen = {.path = "-"};
    int code = read_arguments(argc, argv, &chosen);
    if (code != GO_ON)
        return code;
    vrl_device *device;
    if (vrl_device_open(chosen.selector, &device) != VRL_OK)
        return say_error(EXIT_FAILURE);
    trace input = {0};
    code = load(&chosen, &input) ? replay_on(device, &chosen, &input) : EXIT_FAILURE;
    trace_free(&input);
    vrl_device_close(device);
    return code;
}
