/* vramlet doctor. */
#include "doctor/doctor.h"

#include "cli.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "device/cuda/load.h"
#include "device/device.h"
#include "ledger/internal.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define SCHEMA_VERSION 1
#define OLDEST_WITH_STAGING 11070
#define OLDEST_WITH_BATCHES 12080

static const char usage[] =
    "Usage: vramlet doctor [--json] [--measure] [--gpu ID]\n"
    "Checks this machine, and says what to change. It exits with 1 if a check fails.\n"
    "\n"
    "  --json     for programs\n"
    "  --measure  also time copies, an allocation and the swap disk, under a lease of 1.5 GiB\n"
    "  --gpu ID   an index, a UUID or its start, or host:SIZE\n"
    "             (default: VRAMLET_DEVICE, else all cards, of which the first is measured)\n";

static const char *const verdict_names[] = {"ok", "warn", "fail"};

void record(json_t *checks, const char *name, verdict state, const char *advice,
            const char *finding, ...)
{
    char text[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, finding);
    vsnprintf(text, sizeof text, finding, arguments);
    va_end(arguments);
    json_array_append_new(checks, json_pack("{ss ss so so}", "name", name, "state",
                                            verdict_names[state], "finding", json_text(text),
                                            "advice", json_text(state ? advice : NULL)));
}

static void check_driver(json_t *checks)
{
    const cuda_api *cuda;
    int version = 0;
    if (cuda_load(&cuda) != VRL_OK || CUDA_CALL(cuda, cuDriverGetVersion, &version) != VRL_OK) {
        record(checks, "driver", VERDICT_FAIL,
               "Install the driver's CUDA library. In a container, ask for the compute capability.",
               "%s", vrl_error_message());
        return;
    }
    record(checks, "driver", version < OLDEST_WITH_BATCHES ? VERDICT_WARN : VERDICT_OK,
           "Upgrade to driver 570 or later.", "it supports CUDA %d.%d%s", version / 1000,
           version % 1000 / 10,
           version < OLDEST_WITH_STAGING   ? ", so ordinary memory and scattered blocks copy slowly"
           : version < OLDEST_WITH_BATCHES ? ", so scattered blocks copy slowly"
                                           : "");
}

static void check_device(json_t *checks, vrl_device *device)
{
    uint64_t page_bytes;
    if (device->ops->granularity(device, &page_bytes) == VRL_OK)
        record(checks, "virtual_memory", VERDICT_OK, NULL, "%s (%s, %s) maps in steps of %s",
               device->uuid, device->name, SIZE_TEXT(device->total_bytes), SIZE_TEXT(page_bytes));
    else
        record(
            checks, "virtual_memory", VERDICT_WARN,
            "Leases and the cap work. For the heap and elastic memory, use another card or driver.",
            "%s: %s", device->uuid, vrl_error_message());
}

static void check_devices(json_t *checks, vrl_status selected, const device_list *devices,
                          const device_faults *faults)
{
    for (size_t i = 0; i < faults->count; i++)
        record(checks, "driver", VERDICT_FAIL,
               "See what nvidia-smi and the kernel's log say of it.", "%s",
               faults->items[i].message);
    if (selected != VRL_OK)
        record(checks, "driver", VERDICT_FAIL,
               "See that nvidia-smi works here, and that CUDA_VISIBLE_DEVICES leaves the card.",
               "%s", vrl_error_message());
    else if (devices->count > 0 && devices->items[0]->is_host)
        record(checks, "driver", VERDICT_OK, NULL, "the host device needs none");
    else if (devices->count > 0)
        check_driver(checks);
    for (size_t i = 0; i < devices->count; i++)
        check_device(checks, devices->items[i]);
}

static void check_settings(json_t *checks)
{
    settings read;
    if (settings_load(&read) == VRL_OK)
        record(checks, "settings", VERDICT_OK, NULL, "no fault");
    else
        record(checks, "settings", VERDICT_FAIL,
               "Mend that, since no lease can be taken until then.", "%s", vrl_error_message());
}

static const char *field(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static void print_checks(const json_t *checks)
{
    char safe[TEXT_ESCAPED_BYTES(ERROR_MESSAGE_BYTES)];
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *each = json_array_get(checks, i);
        printf("%-5s %-15s %s\n", field(each, "state"), field(each, "name"),
               text_for_terminal(field(each, "finding"), safe, sizeof safe));
        if (field(each, "advice"))
            printf("%21s %s\n", "->", text_for_terminal(field(each, "advice"), safe, sizeof safe));
    }
}

static void print_figures(const json_t *figures)
{
    const char *name;
    json_t *rates;
    printf("\n%-12s %10s %10s   on %s\n", "GB/s", "to device", "to host", field(figures, "uuid"));
    json_object_foreach(json_object_get(figures, "bytes_per_second"), name, rates)
    {
        printf("%-12s", name);
        for (int i = 0; i < 2; i++) {
            const json_t *rate = json_object_get(rates, i ? "to_host" : "to_device");
            if (json_is_number(rate))
                printf(" %10.1f", json_number_value(rate) / 1e9);
            else
                printf(" %10s", "-");
        }
        putchar('\n');
    }
    printf("\nAllocating and freeing 2 MiB takes %.1f us with the driver",
           json_number_value(json_object_get(figures, "driver_allocation_ns")) / 1e3);
    if (json_is_number(json_object_get(figures, "heap_allocation_ns")))
        printf(", and %.3f us with the heap",
               json_number_value(json_object_get(figures, "heap_allocation_ns")) / 1e3);
    puts(".");
    const json_t *disk = json_object_get(figures, "disk_bytes_per_second");
    if (json_is_object(disk))
        printf("The swap disk writes %.2f GB/s, and reads %.2f.\n",
               json_number_value(json_object_get(disk, "write")) / 1e9,
               json_number_value(json_object_get(disk, "read")) / 1e9);
}

static int examine(const char *selector, bool measures, bool as_json)
{
    device_list devices;
    device_faults faults = {0};
    vrl_status selected = device_select_with_faults(device_selector(selector), &devices, &faults);
    if (selected == VRL_E_INVALID) {
        free(faults.items);
        return say_error(EXIT_USAGE);
    }
    json_t *checks = json_array();
    json_t *figures = NULL;
    vrl_device *first = devices.count ? devices.items[0] : NULL;
    check_devices(checks, selected, &devices, &faults);
    free(faults.items);
    check_ledger_folder(checks);
    for (size_t i = 0; i < devices.count; i++)
        check_keep_free(checks, devices.items[i]);
    check_settings(checks);
    check_host(checks, first);
    check_swap_disk(checks);
    if (measures && first && measure(first, &figures) != VRL_OK)
        record(checks, "measure", VERDICT_FAIL, "Try again when the device and the host have room.",
               "%s", vrl_error_message());
    device_list_close(&devices);

    bool is_sound = checks;
    for (size_t i = 0; i < json_array_size(checks); i++)
        is_sound &= strcmp(field(json_array_get(checks, i), "state"), "fail") != 0;
    json_t *report = json_pack("{si so so?}", "schema", SCHEMA_VERSION, "checks", checks,
                               "measurements", figures);
    if (!report) {
        say("out of host memory");
        return EXIT_FAILURE;
    }
    if (!as_json)
        print_checks(checks);
    if (!as_json && figures)
        print_figures(figures);
    int code = as_json ? json_print_and_finish(report) : print_and_finish("");
    json_decref(report);
    return is_sound ? code : EXIT_FAILURE;
}

int command_doctor(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"measure", no_argument, NULL, 'm'},
                                            {"gpu", required_argument, NULL, 'g'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool as_json = false;
    bool measures = false;
    const char *selector = NULL;
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'h' || option == OPTION_BAD)
            return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
        as_json |= option == 'j';
        measures |= option == 'm';
        selector = option == 'g' ? optarg : selector;
    }
    return has_stray_argument(argc, argv) ? EXIT_USAGE : examine(selector, measures, as_json);
}
