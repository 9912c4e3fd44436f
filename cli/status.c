/* vramlet status. */
#include "cli.h"
#include "json.h"
#include "own_jobs.h"
#include "report.h"

#include "device/device.h"

#include <stdlib.h>

static const char usage[] =
    "Usage: vramlet status [--json] [--gpu ID]\n"
    "Shows each device with its leases, its queue, and the programs that use it with no lease;\n"
    "then your submitted jobs that are not yet in a queue.\n"
    "\n"
    "  --json     for programs\n"
    "  --gpu ID   only this device: an index, a UUID or its start, or host:SIZE\n"
    "             (default: VRAMLET_DEVICE, else all)\n";

int command_status(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"gpu", required_argument, NULL, 'g'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool as_json = false;
    const char *selector = NULL;
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'j')
            as_json = true;
        else if (option == 'g')
            selector = optarg;
        else
            return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
    }
    if (has_stray_argument(argc, argv))
        return EXIT_USAGE;

    json_t *report;
    selector = device_selector(selector);
    if (report_make(selector, &report) != VRL_OK)
        return say_error(EXIT_FAILURE);
    own_jobs_add_to(report, selector);
    if (!as_json) {
        report_sort_by_index(report);
        report_print(report, stdout);
    }
    int code = as_json ? json_print_and_finish(report) : print_and_finish("");
    json_decref(report);
    return code;
}
