/* Leases 2 GiB of the first card, or of the device that VRAMLET_DEVICE names. */
#include <stdio.h>
#include <vramlet/vramlet.h>

int main(void)
{
    vrl_ledger *ledger = NULL;
    vrl_lease_id lease;
    vrl_request request = {.struct_size = sizeof request, .task = "example"};
    vrl_usage usage = {.struct_size = sizeof usage};
    uint64_t timeout_ns;

    if (vrl_size_parse("2G", 0, &request.budget_bytes) != VRL_OK ||
        vrl_duration_parse("10m", &timeout_ns) != VRL_OK ||
        vrl_ledger_open(NULL, NULL, &ledger) != VRL_OK ||
        vrl_ledger_reserve(ledger, &request, timeout_ns, &lease) != VRL_OK ||
        vrl_ledger_usage(ledger, &usage) != VRL_OK) {
        fprintf(stderr, "%s\n", vrl_error_message());
        vrl_ledger_close(ledger);
        return 1;
    }

    char reserved[VRL_SIZE_TEXT_BYTES];
    char available[VRL_SIZE_TEXT_BYTES];
    printf("%s reserved, %s available\n", vrl_size_format(usage.reserved_bytes, reserved),
           vrl_size_format(usage.available_bytes, available));

    vrl_ledger_close(ledger); /* releases the lease */
    return 0;
}
