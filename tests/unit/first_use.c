/* What a process sets up only once: the driver's tables, the table of descriptors and the shared
 * heap. So each fault has a process of its own, and this one never calls the library. */
#include "faults/calls.h"
#include "support.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct outcome {
    char struck[32];
    resources left;
} outcome;

static vrl_status use_the_library(void)
{
    vrl_heap *shared;
    vrl_ledger *ledger = NULL;
    vrl_status status = vrl_heap_shared(0, &shared);
    assert_true(!shared == (status != VRL_OK));
    if (status == VRL_OK)
        status = vrl_ledger_open(vrl_heap_device(shared), NULL, &ledger);
    if (status == VRL_OK)
        status = try_bytes(ledger, MIB, NULL);
    vrl_ledger_close(ledger);
    return status;
}

static outcome strike_in_a_new_process(unsigned nth)
{
    outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        fault_arm((fault){.kinds = FAULT_ANY, .nth = nth});
        vrl_status status = use_the_library();
        const char *struck = fault_disarm();
        assert_true(status == VRL_OK || (struck && *vrl_error_message()));
        assert_ok(use_the_library());
        text_copy(shared->struck, sizeof shared->struck, struck ? struck : "");
        shared->left = resources_held();
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    outcome result = *shared;
    munmap(shared, sizeof *shared);
    return result;
}

static void a_failed_first_use_does_not_spoil_the_second(void **state)
{
    (void)state;
    char reached[4096] = "";
    resources proper = strike_in_a_new_process(0).left;
    for (unsigned nth = 1;; nth++) {
        outcome each = strike_in_a_new_process(nth);
        if (!*each.struck)
            break;
        /* There is less if it has had to do without NVML. */
        assert_in_range(each.left.allocations, 1, proper.allocations);
        assert_in_range(each.left.descriptors, 1, proper.descriptors);
        assert_int_equal(each.left.mapped_bytes, proper.mapped_bytes);
        text_append(reached, sizeof reached, " %s ", each.struck);
    }
    assert_true(strstr(reached, " dlopen ") && strstr(reached, " realloc "));
}

int main(void)
{
    const struct CMUnitTest tests[] = {LEDGER_TEST(a_failed_first_use_does_not_spoil_the_second)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
