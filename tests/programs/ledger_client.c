/* Drives libvramlet's public API from standard input, one line and one answer at a time. */
#include <vramlet/vramlet.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static vrl_ledger *ledger;
static vrl_lease_id lease;

static vrl_status print_usage(void)
{
    vrl_usage usage = {.struct_size = sizeof usage};
    vrl_status status = vrl_ledger_usage(ledger, &usage);
    printf(" %" PRIu64 " %" PRIu64 " %" PRIu64, usage.capacity_bytes, usage.reserved_bytes,
           usage.free_bytes);
    return status;
}

static vrl_status print_card(void)
{
    vrl_device *device;
    uint64_t free_bytes = 0;
    vrl_status status = vrl_device_open(NULL, &device);
    if (status == VRL_OK)
        status = vrl_device_free_bytes(device, &free_bytes);
    printf(" %" PRIu64 " %" PRIu64, vrl_device_total_bytes(device), free_bytes);
    vrl_device_close(device);
    return status;
}

static vrl_status act(const char *verb, uint64_t bytes)
{
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = bytes};
    if (strcmp(verb, "try") == 0)
        return vrl_ledger_try_reserve(ledger, &request, &lease);
    if (strcmp(verb, "wait") == 0)
        return vrl_ledger_reserve(ledger, &request, VRL_WAIT_FOREVER, &lease);
    if (strcmp(verb, "resize") == 0)
        return vrl_ledger_resize(ledger, lease, bytes);
    if (strcmp(verb, "use") == 0)
        return vrl_ledger_report_use(ledger, lease, bytes);
    if (strcmp(verb, "renew") == 0)
        return vrl_ledger_renew(ledger, lease);
    if (strcmp(verb, "release") == 0)
        return vrl_ledger_release(ledger, lease);
    return strcmp(verb, "card") == 0 ? print_card() : print_usage();
}

int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", vrl_ledger_open(NULL, NULL, &ledger));
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line;
        const char *verb = strsep(&rest, " \n");
        printf(" %d\n", act(verb, rest ? strtoull(rest, NULL, 10) : 0));
    }
    vrl_ledger_close(ledger);
    return 0;
}
