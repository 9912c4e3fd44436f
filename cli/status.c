/* vramlet status. */
#include "cli.h"
#include "report.h"

#include "device/device.h"

#include <stdlib.h>

static const char usage[] =
    "Usage: vramlet status [--json] [--gpu ID]\n"
    "Shows each device with its leases, its queue, and the programs that use it with no lease.\n"
    "\n"
    "  --json     for programs\n"
    "  --gpu ID   only this device: an index, a UUID or its start, or host:SIZE\n"
    "             (default: VRAMLET_DEVICE, else all)\n";

/* Printable ASCII only, since terminals obey control characters that JSON lets through. Jansson can
 * escape all of them but this one. */
static int print_json(const char *text, size_t length, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\x7f')
            fputs("\\u007F", stdout);
        else
            putchar(text[i]);
    }
    return 0;
}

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
    if (optind < argc) {
        say("status takes no argument such as \"%.64s\"; see vramlet status --help", argv[optind]);
        return EXIT_USAGE;
    }

    json_t *report;
    if (report_make(device_selector(selector), &report) != VRL_OK)
        return say_error(EXIT_FAILURE);
    if (as_json)
        json_dump_callback(report, print_json, NULL, JSON_COMPACT | JSON_ENSURE_ASCII);
    else
        report_print(report, stdout);
    json_decref(report);
    return print_and_finish(as_json ? "\n" : "");
}
