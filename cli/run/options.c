#include "run/options.h"

#include "cli.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SHORTEST_LEASE_NS SECOND

static const char usage[] =
    "Usage: vramlet run [OPTIONS] [--] COMMAND [ARGUMENTS]\n"
    "Runs COMMAND as if it had the GPU to itself. Jobs that do not fit together take turns.\n"
    "With --vram, it waits until it can promise COMMAND that much, and holds it to that.\n"
    "\n"
    "  --vram SIZE          the budget on each card, contexts included: 10G, 512M, 1.5GiB or 50%\n"
    "                       of the capacity. \"all\" takes the whole capacity and lifts the cap\n"
    "  --vram FLOOR..CEILING  it is promised FLOOR, and may take up to CEILING while there is "
    "room\n"
    "  --gpu ID             an index, a UUID or its start, a list of those, any, or host:SIZE\n"
    "                       (default: VRAMLET_DEVICE, else any)\n"
    "  --gpus N             how many cards; it gets all of them or none\n"
    "  --name TEXT          what vramlet status calls the job\n"
    "  --priority N         higher goes first (default: 0)\n"
    "  --service            the job is not expected to end\n"
    "  --parkable           it can be parked: by vramlet park, or for a waiter of higher priority\n"
    "  --park-when-idle TIME  also for any waiter, once it has given the GPU no work for this "
    "long\n"
    "                       (with no size it always can, by default after 1s)\n"
    "  --timeout TIME       give up after waiting this long for room: 90s, 10m, 2h\n"
    "  --no-wait            give up at once if there is no room\n"
    "  --lease-length TIME  how long the lease keeps its promise while the whole job is stopped\n"
    "                       (default: 24h)\n"
    "\n"
    "It exits as COMMAND does, or with 124 if no room came in time, 125 for an error of its own,\n"
    "126 if COMMAND cannot be run, and 127 if it is not found.\n";

static const char submit_usage[] =
    "Usage: vramlet submit [OPTIONS] [--] COMMAND [ARGUMENTS]\n"
    "       vramlet submit [OPTIONS] --file FILE\n"
    "Queues COMMAND, prints its id, and returns. The job outlives this terminal, and runs in this\n"
    "folder and environment. Jobs with no size start in order, as the card has room for them.\n"
    "\n"
    "  --after ID[,ID...]   start only when those have succeeded; if one fails, it is dropped\n"
    "  --file FILE          a job for each line, run by sh; - is standard input\n"
    "\n"
    "It also takes the options of vramlet run. See vramlet logs, wait, history and cancel.\n";

/* Those that only submit has come first. */
#define SUBMIT_ONLY_OPTIONS 2
static const struct option known[] = {{"after", required_argument, NULL, 'a'},
                                      {"file", required_argument, NULL, 'f'},
                                      {"vram", required_argument, NULL, 'v'},
                                      {"gpu", required_argument, NULL, 'g'},
                                      {"gpus", required_argument, NULL, 'G'},
                                      {"name", required_argument, NULL, 'n'},
                                      {"priority", required_argument, NULL, 'p'},
                                      {"service", no_argument, NULL, 's'},
                                      {"parkable", no_argument, NULL, 'P'},
                                      {"park-when-idle", required_argument, NULL, 'i'},
                                      {"timeout", required_argument, NULL, 't'},
                                      {"no-wait", no_argument, NULL, 'w'},
                                      {"lease-length", required_argument, NULL, 'l'},
                                      {"help", no_argument, NULL, 'h'},
                                      {0}};

static vrl_status read_size(const char *text, size_t length, char out[SIZE_OPTION_BYTES])
{
    uint64_t bytes;
    if (length >= SIZE_OPTION_BYTES)
        return FAIL(VRL_E_INVALID, "\"%.32s...\" is too long for a size", text);
    text_copy(out, length + 1, text);
    vrl_status status = vrl_size_parse(out, VRL_MAX_BYTES, &bytes);
    return status == VRL_OK && bytes == 0 ? FAIL(VRL_E_INVALID, "the budget is zero") : status;
}

static vrl_status read_vram(const char *text, run_options *out)
{
    *out->ceiling = '\0';
    out->takes_all = strcasecmp(text, "all") == 0;
    if (out->takes_all)
        text = "100%";
    const char *dots = strstr(text, "..");
    if (dots && (dots == text || !dots[2] || dots[2] == '.'))
        return FAIL(VRL_E_INVALID, "a range has a size on each side of two dots, as in 1G..20G");
    vrl_status status = read_size(text, dots ? (size_t)(dots - text) : strlen(text), out->vram);
    return status == VRL_OK && dots ? read_size(dots + 2, strlen(dots + 2), out->ceiling) : status;
}

static vrl_status read_idle_time(const char *text, run_options *out)
{
    out->is_parkable = true;
    vrl_status status = vrl_duration_parse(text, &out->idle_ns);
    if (status == VRL_OK && out->idle_ns < SHORTEST_IDLE_NS)
        return FAIL(VRL_E_INVALID, "it must be at least 100ms");
    return status;
}

static vrl_status read_lease_length(const char *text, run_options *out)
{
    vrl_status status = vrl_duration_parse(text, &out->lease_ns);
    if (status == VRL_OK && out->lease_ns < SHORTEST_LEASE_NS)
        return FAIL(VRL_E_INVALID, "it must be at least 1s");
    return status;
}

/* The ids of `submit --file` come with newlines between them. */
static vrl_status read_after(const char *text, run_options *out)
{
    size_t before = out->after.length;
    for (size_t length; *text; text += length + (text[length] != '\0')) {
        length = strcspn(text, ",\n");
        char *item = strndup(text, length);
        const char *id = item ? text_trim(item) : NULL;
        bool is_added = id && (!*id || words_add(&out->after, id));
        free(item);
        if (!is_added)
            return FAIL_HOST_OOM();
    }
    /* As when the submit whose id was to go here failed. */
    return out->after.length > before ? VRL_OK : FAIL(VRL_E_INVALID, "it is empty");
}

static vrl_status apply(int option, const char *value, run_options *out)
{
    int64_t number = 0;
    vrl_status status = VRL_OK;
    switch (option) {
    case 'v':
        return read_vram(value, out);
    case 'l':
        return read_lease_length(value, out);
    case 'i':
        return read_idle_time(value, out);
    case 't':
        return vrl_duration_parse(value, &out->timeout_ns);
    case 'G':
        status = integer_parse(value, 1, MAX_CARDS, &number);
        out->cards = (unsigned)number;
        break;
    case 'p':
        status = integer_parse(value, -VRL_MAX_PRIORITY, VRL_MAX_PRIORITY, &number);
        out->priority = (int32_t)number;
        break;
    case 'a':
        return read_after(value, out);
    case 'f':
        status = out->file ? FAIL(VRL_E_INVALID, "it takes one file") : VRL_OK;
        out->file = value;
        break;
    case 'g':
        out->selector = value;
        break;
    case 'n':
        out->task = value;
        break;
    case 'P':
        out->is_parkable = true;
        break;
    case 's':
        out->is_service = true;
        break;
    default:
        out->waits = false;
    }
    return status;
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

/* "python train.py" tells jobs apart, where "python" would not. Other arguments may be secret. */
static void name_after(const char *word, bool is_module, run_options *out)
{
    text_copy(out->default_task, sizeof out->default_task, last_part(out->command[0]));
    if (word && *word != '-' && (is_module || strchr(last_part(word), '.')) &&
        !strpbrk(word, "=: "))
        text_append(out->default_task, sizeof out->default_task, " %s", last_part(word));
    out->task = out->default_task;
}

/* torchrun adds -u, and Jupyter has -X and -m. */
void run_options_name_after_program(run_options *self)
{
    char **word = self->command + 1;
    while (*word && (strcmp(*word, "-u") == 0 || strncmp(*word, "-X", 2) == 0))
        word++;
    bool is_module = *word && strcmp(*word, "-m") == 0 && strstr(self->command[0], "python");
    name_after(word[is_module], is_module, self);
}

static bool is_consistent(const run_options *options, const char *subcommand)
{
    if (!options->command[0] && !options->file)
        say("%s needs a command, as in: vramlet %s -- python train.py", subcommand, subcommand);
    else if (options->command[0] && options->file)
        say("submit takes a command or --file, not both");
    else if (!options->waits && options->timeout_ns != VRL_WAIT_FOREVER)
        say("--timeout and --no-wait contradict each other");
    else
        return true;
    return false;
}

static vrl_status remember(const struct option *named, const char *value, run_options *out)
{
    char *word = NULL;
    bool has_value = named->has_arg == required_argument;
    bool is_added = asprintf(&word, "--%s%s%s", named->name, has_value ? "=" : "",
                             has_value ? value : "") >= 0 &&
                    words_add(&out->given, word);
    free(word);
    return is_added ? VRL_OK : FAIL_HOST_OOM();
}

static vrl_status set_option(const struct option *named, const char *value, run_options *out)
{
    vrl_status status = apply(named->val, value, out);
    return status == VRL_OK && named >= known + SUBMIT_ONLY_OPTIONS ? remember(named, value, out)
                                                                    : status;
}

run_options run_options_make(void)
{
    return (run_options){.waits = true, .timeout_ns = VRL_WAIT_FOREVER};
}

vrl_status run_options_set(run_options *self, const char *name, const char *value)
{
    const struct option *named = known;
    while (strcmp(named->name, name) != 0)
        named++;
    return set_option(named, value, self);
}

static bool take_option(int option, run_options *out)
{
    const struct option *named = known;
    while (named->val != option)
        named++;
    vrl_status status = set_option(named, optarg, out);
    if (status != VRL_OK)
        say("--%s: %s", named->name, vrl_error_message());
    return status == VRL_OK;
}

static bool read_all(int argc, char **argv, bool is_submit, run_options *out, int *exit_code)
{
    *out = run_options_make();
    *exit_code = is_submit ? EXIT_USAGE : EXIT_RUN_FAILED;
    const struct option *options = is_submit ? known : known + SUBMIT_ONLY_OPTIONS;
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'h')
            *exit_code = print_and_finish(is_submit ? submit_usage : usage);
        if (option == 'h' || option == OPTION_BAD || !take_option(option, out))
            return false;
    }
    out->command = argv + optind;
    out->selector = device_selector(out->selector);
    if (!is_consistent(out, argv[0]))
        return false;
    if (!out->task && !out->file)
        name_after(out->command[1], false, out);
    return true;
}

bool run_options_read(int argc, char **argv, run_options *out, int *exit_code)
{
    return read_all(argc, argv, false, out, exit_code);
}

bool submit_options_read(int argc, char **argv, run_options *out, int *exit_code)
{
    return read_all(argc, argv, true, out, exit_code);
}

void run_options_free(run_options *self)
{
    free(self->given.bytes);
    free(self->after.bytes);
}
