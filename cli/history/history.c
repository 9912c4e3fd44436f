/* vramlet history. */
#include "cli.h"
#include "history/listing.h"
#include "json.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCHEMA_VERSION 1
#define ROW_FORMAT "%-10s  %-9s  %-12s %6s %6s %10s  %s\n"
#define CELL_BYTES 24

static const char usage[] =
    "Usage: vramlet history [--json] [--last N]\n"
    "Lists your jobs that have ended on this machine, the latest at the bottom.\n"
    "\n"
    "  --json    for programs, with each job's command, cards and times\n"
    "  --last N  only that many\n";

static const char *result_of(const json_t *job, char out[CELL_BYTES])
{
    const char *state = text_of(job, "state");
    const char *field = has_number(job, "signal") ? "signal" : "exit_code";
    if (strcmp(state, "failed") != 0 || !has_number(job, field))
        return strcmp(state, "cut_off") == 0 ? "cut off" : state;
    snprintf(out, CELL_BYTES, "%s %" PRIu64, has_number(job, "signal") ? "signal" : "exit",
             number_of(job, field));
    return out;
}

static const char *end_of(const json_t *job, char out[CELL_BYTES])
{
    time_t end = (time_t)number_of(job, "end_time");
    struct tm local;
    return end && localtime_r(&end, &local) && strftime(out, CELL_BYTES, "%b %e %H:%M", &local)
               ? out
               : "-";
}

#define SPAN_OR_DASH(job, key)                                                                     \
    (has_number(job, key) ? DURATION_TEXT(number_of(job, key) * MILLISECOND) : "-")

static void print_job(const json_t *job)
{
    char id[CELL_BYTES];
    char safe[TEXT_ESCAPED_BYTES(ERROR_MESSAGE_BYTES)];
    snprintf(id, sizeof id, "%" PRIu64, number_of(job, "id"));
    printf(ROW_FORMAT, id, result_of(job, (char[CELL_BYTES]){0}),
           end_of(job, (char[CELL_BYTES]){0}), SPAN_OR_DASH(job, "waiting_ms"),
           SPAN_OR_DASH(job, "running_ms"),
           number_of(job, "peak_bytes") ? SIZE_TEXT(number_of(job, "peak_bytes")) : "-",
           text_for_terminal(text_of(job, "task"), safe, sizeof safe));
    if (*text_of(job, "reason"))
        printf("%12s%s\n", "", text_for_terminal(text_of(job, "reason"), safe, sizeof safe));
}

static int print_table(const json_t *jobs)
{
    if (json_array_size(jobs) == 0)
        return print_and_finish("No job of yours has ended on this machine yet.\n");
    printf(ROW_FORMAT, "ID", "RESULT", "ENDED", "WAITED", "RAN", "PEAK", "TASK");
    for (size_t i = 0; i < json_array_size(jobs); i++)
        print_job(json_array_get(jobs, i));
    return print_and_finish("");
}

int command_history(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"last", required_argument, NULL, 'l'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool as_json = false;
    int64_t last = 0;
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        as_json |= option == 'j';
        if (option == 'l' && integer_parse(optarg, 1, INT32_MAX, &last) != VRL_OK) {
            say("--last: %s", vrl_error_message());
            return EXIT_USAGE;
        }
        if (option != 'j' && option != 'l')
            return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
    }
    if (has_stray_argument(argc, argv))
        return EXIT_USAGE;

    json_t *jobs;
    if (history_list(HISTORY_ENDED, (size_t)last, DATABASE_WAIT_NS, &jobs) != VRL_OK)
        return say_error(EXIT_FAILURE);
    json_t *whole = json_pack("{si so}", "schema", SCHEMA_VERSION, "jobs", jobs);
    if (!whole) {
        say("out of host memory");
        return EXIT_FAILURE;
    }
    int code = as_json ? json_print_and_finish(whole) : print_table(jobs);
    json_decref(whole);
    return code;
}
