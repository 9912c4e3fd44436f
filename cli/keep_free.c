/* vramlet keep-free. */
#include "cli.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/listing.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define DEFAULT_TIMEOUT_NS (5 * SECOND)

static const char usage[] =
    "Usage: vramlet keep-free SIZE|default [--for TIME] [--gpu ID] [--timeout TIME]\n"
    "Shrinks elastic holders until SIZE is free, and keeps it for programs outside the ledger.\n"
    "The setting lasts until it is changed; \"default\" clears it.\n"
    "\n"
    "  --for TIME      clear it after that long, such as 2h\n"
    "  --gpu ID        an index, a UUID or its start, or host:SIZE\n"
    "                  (default: VRAMLET_DEVICE, else the first card)\n"
    "  --timeout TIME  how long to wait for the holders (default: 5s)\n";

typedef struct request {
    const char *size;
    const char *selector;
    uint64_t duration_ns;
    uint64_t timeout_ns;
} request;

/* One look at the device. */
typedef struct reading {
    vrl_usage usage;
    vrl_listing *leases;
    uint64_t elastic_bytes;
    size_t above_target;
} reading;

static bool is_above_target(const vrl_reservation *lease)
{
    return lease->flags & VRL_RESERVATION_ELASTIC &&
           max_u64(lease->budget_bytes, lease->actual_bytes) > lease->target_bytes;
}

static vrl_status read_device(vrl_ledger *ledger, reading *out)
{
    vrl_listing_free(out->leases);
    *out = (reading){0};
    survey view = survey_make(ledger);
    vrl_status status = listing_survey(&view);
    if (status == VRL_OK) {
        out->usage = survey_usage(&view, 0);
        status = listing_make(&view, ledger->cards[0].key, false, &out->leases);
    }
    survey_free(&view);
    for (size_t i = 0; i < vrl_listing_count(out->leases); i++) {
        const vrl_reservation *each = vrl_listing_at(out->leases, i);
        out->elastic_bytes += each->flags & VRL_RESERVATION_ELASTIC ? each->actual_bytes : 0;
        out->above_target += is_above_target(each);
    }
    return status;
}

static vrl_status wait_for_holders(vrl_ledger *ledger, uint64_t began_ns, uint64_t timeout_ns,
                                   reading *now)
{
    for (;;) {
        vrl_status status = read_device(ledger, now);
        uint64_t waited_ns = clock_now_ns() - began_ns;
        if (status != VRL_OK || !now->above_target || waited_ns >= timeout_ns)
            return status;
        clock_sleep(min_u64(200 * MICROSECOND + waited_ns / 16, 20 * MILLISECOND));
    }
}

static int report(uint64_t bytes, const reading *before, const reading *now, uint64_t took_ns)
{
    printf("Freed %s in %.1f ms; %s is free, and %s is kept free.\n",
           SIZE_TEXT(sub_or_zero(before->elastic_bytes, now->elastic_bytes)),
           (double)took_ns / (double)MILLISECOND, SIZE_TEXT(now->usage.free_bytes),
           SIZE_TEXT(now->usage.keep_free_bytes));
    int code = print_and_finish("");
    for (size_t i = 0; i < vrl_listing_count(now->leases); i++) {
        const vrl_reservation *each = vrl_listing_at(now->leases, i);
        if (is_above_target(each))
            say("%s (%s, id %" PRIu64 ") has not answered: it holds %s, and its target is %s",
                each->task, each->user, each->id,
                SIZE_TEXT(max_u64(each->budget_bytes, each->actual_bytes)),
                SIZE_TEXT(each->target_bytes));
    }
    if (now->usage.free_bytes >= bytes)
        return code;
    say("%s is still missing%s; the setting stays", SIZE_TEXT(bytes - now->usage.free_bytes),
        now->above_target ? "" : ", since no elastic holder has more to give");
    return EXIT_FAILURE;
}

static int clear(vrl_ledger *ledger)
{
    vrl_usage now = {.struct_size = sizeof now};
    if (vrl_ledger_keep_free(ledger, 0, 0) != VRL_OK || vrl_ledger_usage(ledger, &now) != VRL_OK)
        return say_error(EXIT_FAILURE);
    if (now.keep_free_bytes)
        printf("Your setting is cleared, but another user keeps %s free.\n",
               SIZE_TEXT(now.keep_free_bytes));
    else
        printf("Cleared. The reserve factor leaves %s outside all leases.\n",
               SIZE_TEXT(now.total_bytes - now.capacity_bytes));
    return print_and_finish("");
}

static int apply(vrl_ledger *ledger, const request *asked)
{
    uint64_t bytes = 0;
    if (strcasecmp(asked->size, "default") != 0 &&
        vrl_size_parse(asked->size, ledger->cards[0].total_bytes, &bytes) != VRL_OK)
        return say_error(EXIT_USAGE);
    if (!bytes)
        return clear(ledger);
    reading before = {0};
    reading now = {0};
    vrl_status status = read_device(ledger, &before);
    uint64_t began_ns = clock_now_ns();
    if (status == VRL_OK)
        status = vrl_ledger_keep_free(ledger, bytes, asked->duration_ns);
    if (status == VRL_OK)
        status = wait_for_holders(ledger, began_ns, asked->timeout_ns, &now);
    int code = status == VRL_OK ? report(bytes, &before, &now, clock_now_ns() - began_ns)
                                : say_error(status == VRL_E_INVALID ? EXIT_USAGE : EXIT_FAILURE);
    vrl_listing_free(before.leases);
    vrl_listing_free(now.leases);
    return code;
}

/* Options may come on either side of the size. False with *out_code set if that is the end. */
static bool read_request(int argc, char **argv, request *out, int *out_code)
{
    static const struct option options[] = {{"for", required_argument, NULL, 'f'},
                                            {"gpu", required_argument, NULL, 'g'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    *out = (request){.timeout_ns = DEFAULT_TIMEOUT_NS};
    *out_code = EXIT_USAGE;
    while (optind < argc) {
        bool is_negative =
            argv[optind][0] == '-' && argv[optind][1] >= '0' && argv[optind][1] <= '9';
        int option = is_negative ? -1 : next_option(argc, argv, options);
        if (option == -1 && optind < argc && out->size) {
            say("keep-free takes one size, not also \"%.64s\"", argv[optind]);
            return false;
        }
        if (option == -1 && optind < argc) {
            out->size = argv[optind++];
        } else if (option == 'g') {
            out->selector = optarg;
        } else if (option == 'f' || option == 't') {
            uint64_t *ns = option == 'f' ? &out->duration_ns : &out->timeout_ns;
            vrl_status status = vrl_duration_parse(optarg, ns);
            if (status != VRL_OK || (option == 'f' && !*ns)) {
                say("%s: %s", option == 'f' ? "--for" : "--timeout",
                    status == VRL_OK ? "the time is zero" : vrl_error_message());
                return false;
            }
        } else if (option != -1) {
            *out_code = option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
            return false;
        }
    }
    if (!out->size)
        say("keep-free needs a size such as 8G, or \"default\"; see vramlet keep-free --help");
    return out->size;
}

int command_keep_free(int argc, char **argv)
{
    static const vrl_ledger_options whole_card = {.struct_size = sizeof whole_card,
                                                  .flags = VRL_LEDGER_WHOLE_CARD};
    request asked;
    int code;
    if (!read_request(argc, argv, &asked, &code))
        return code;
    vrl_device *device = NULL;
    vrl_ledger *ledger = NULL;
    bool is_open = vrl_device_open(asked.selector, &device) == VRL_OK &&
                   vrl_ledger_open(device, &whole_card, &ledger) == VRL_OK;
    code = is_open ? apply(ledger, &asked) : say_error(EXIT_FAILURE);
    vrl_ledger_close(ledger);
    vrl_device_close(device);
    return code;
}
