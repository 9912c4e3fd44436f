/* Fails, kills or stops a holder at each step of an update in turn. The linker routes the library's
 * calls through the wrappers here. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CAPACITY (10 * GIB)

static unsigned steps_left;
static int fatal_signal; /* 0: the step fails instead */

static bool is_struck(void)
{
    if (steps_left == 0 || --steps_left > 0)
        return false;
    if (fatal_signal)
        raise(fatal_signal);
    errno = ENOMEM;
    return !fatal_signal;
}

WRAP(void *, malloc, !fatal_signal && is_struck(), NULL, (size_t bytes), (bytes))
WRAP(void *, calloc, !fatal_signal && is_struck(), NULL, (size_t count, size_t bytes),
     (count, bytes))
WRAP(void *, reallocarray, !fatal_signal && is_struck(), NULL,
     (void *old, size_t count, size_t bytes), (old, count, bytes))
WRAP(int, openat, is_struck(), -1, (int at, const char *name, int flags, mode_t mode),
     (at, name, flags, mode))
WRAP(ssize_t, pwrite, is_struck(), -1, (int fd, const void *from, size_t bytes, off_t at),
     (fd, from, bytes, at))
WRAP(int, linkat, is_struck(), -1, (int at, const char *from, int to_at, const char *to, int flags),
     (at, from, to_at, to, flags))
WRAP(int, renameat2, is_struck(), -1,
     (int at, const char *from, int to_at, const char *to, unsigned flags),
     (at, from, to_at, to, flags))
WRAP(ssize_t, getdents64, is_struck(), -1, (int fd, void *out, size_t bytes), (fd, out, bytes))
WRAP(int, fchmod, is_struck(), -1, (int fd, mode_t mode), (fd, mode))
WRAP(int, flock, is_struck(), -1, (int fd, int operation), (fd, operation))
WRAP(int, unlink, fatal_signal &&is_struck(), -1, (const char *path), (path))

static int count_open_files(void)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

typedef vrl_status (*update)(vrl_ledger *ledger, vrl_lease_id id);

static vrl_status reserve_more(vrl_ledger *ledger, vrl_lease_id id)
{
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = GIB};
    return vrl_ledger_reserve(ledger, &request, SECOND, &id);
}

static vrl_status wait_in_vain(vrl_ledger *ledger, vrl_lease_id id)
{
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = CAPACITY};
    vrl_status status = vrl_ledger_reserve(ledger, &request, 5 * MILLISECOND, &id);
    return status == VRL_E_TIMEOUT ? VRL_OK : status;
}

static vrl_status grow(vrl_ledger *ledger, vrl_lease_id id)
{
    return vrl_ledger_resize(ledger, id, 3 * GIB);
}

static vrl_status shrink(vrl_ledger *ledger, vrl_lease_id id)
{
    return vrl_ledger_resize(ledger, id, GIB);
}

static vrl_status overuse(vrl_ledger *ledger, vrl_lease_id id)
{
    return vrl_ledger_report_use(ledger, id, 3 * GIB);
}

static vrl_status list(vrl_ledger *ledger, vrl_lease_id id)
{
    vrl_listing *listing;
    vrl_status status = vrl_ledger_list(ledger, &listing);
    assert_true(status == VRL_OK ? vrl_listing_at(listing, 0)->id == id : !listing);
    vrl_listing_free(listing);
    return status;
}

static vrl_status open_another(vrl_ledger *ledger, vrl_lease_id id)
{
    (void)id;
    vrl_status status = vrl_ledger_open(NULL, NULL, &ledger);
    vrl_ledger_close(ledger);
    return status;
}

static void a_call_that_fails_at_any_step_changes_nothing(void **state)
{
    (void)state;
    static const struct {
        update call;
        uint64_t reserved_after;
    } updates[] = {{reserve_more, 3 * GIB}, {wait_in_vain, 2 * GIB}, {grow, 3 * GIB},
                   {shrink, GIB},           {overuse, 3 * GIB},      {vrl_ledger_renew, 2 * GIB},
                   {list, 2 * GIB},         {open_another, 2 * GIB}};
    setenv("VRAMLET_DEVICE", "host:1G", 1);
    int files_before = count_open_files();
    for (size_t i = 0; i < COUNT_OF(updates); i++) {
        unsigned failures = 0;
        for (unsigned n = 1, is_fired = true; is_fired; n++) {
            vrl_ledger *ledger = open_ledger(CAPACITY, 0);
            vrl_lease_id id = hold(ledger, 2 * GIB);
            steps_left = n;
            vrl_status status = updates[i].call(ledger, id);
            is_fired = steps_left == 0;
            steps_left = 0;
            failures += status != VRL_OK;
            assert_true(status == VRL_OK ||
                        (is_fired && (status == VRL_E_HOST_OOM || status == VRL_E_SYSTEM)));
            assert_int_equal(usage_of(ledger).reserved_bytes,
                             status == VRL_OK ? updates[i].reserved_after : 2 * GIB);
            assert_ok(vrl_ledger_renew(ledger, id));
            assert_int_equal(usage_of(ledger).reserved_bytes,
                             status == VRL_OK ? updates[i].reserved_after : 2 * GIB);
            vrl_ledger_close(ledger);
            assert_int_equal(find_files("*", NULL), 0);
            assert_int_equal(count_open_files(), files_before);
        }
        assert_true(failures >= 2);
    }
}

/* Reserves, grows and releases, and keeps `held` to what it has been granted. */
static void live_a_lease(vrl_ledger *ledger, volatile uint64_t *held)
{
    vrl_lease_id id;
    if (try_bytes(ledger, 6 * GIB, &id) != VRL_OK)
        return;
    held[0] = held[1] = 6 * GIB;
    if (vrl_ledger_resize(ledger, id, 8 * GIB) == VRL_OK)
        held[0] = held[1] = 8 * GIB;
    held[0] = 0;
    vrl_ledger_release(ledger, id);
}

/* False if the child got through with no step struck. */
static bool strike_at_step(unsigned n, int signal_number)
{
    vrl_ledger *ledger = open_ledger(CAPACITY, 0);
    /* What the child holds now, and the most that it has held. */
    volatile uint64_t *held =
        mmap(NULL, 16, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* a failed assertion must not leave it stopped */
        steps_left = n;
        fatal_signal = signal_number;
        live_a_lease(ledger, held);
        _exit(0);
    }
    int status;
    waitpid(child, &status, WUNTRACED);
    if (WIFSTOPPED(status)) {
        /* All that is not really the child's must be had, though a bid of its may be in the way. */
        uint64_t theirs = usage_of(ledger).reserved_bytes;
        assert_true(theirs >= held[0]);
        hold(ledger, CAPACITY - theirs);
        assert_status(try_bytes(ledger, 1, NULL), VRL_E_NO_ROOM);
        held[1] = 0;
        kill(child, SIGCONT);
        waitpid(child, NULL, 0);
        assert_true(held[1] <= theirs);
        assert_int_equal(usage_of(ledger).reserved_bytes, CAPACITY - theirs);
    } else {
        hold(ledger, CAPACITY);
    }
    munmap((void *)held, 16);
    vrl_ledger_close(ledger);
    return !WIFEXITED(status);
}

static void strike_at_every_step(int signal_number)
{
    unsigned n = 1;
    while (strike_at_step(n, signal_number))
        n++;
    assert_true(n > 20);
}

static void a_holder_killed_at_any_step_holds_nothing(void **state)
{
    (void)state;
    strike_at_every_step(SIGKILL);
}

static void a_holder_stopped_at_any_step_blocks_nobody_and_is_granted_nothing_twice(void **state)
{
    (void)state;
    strike_at_every_step(SIGSTOP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LEDGER_TEST(a_call_that_fails_at_any_step_changes_nothing),
        LEDGER_TEST(a_holder_killed_at_any_step_holds_nothing),
        LEDGER_TEST(a_holder_stopped_at_any_step_blocks_nobody_and_is_granted_nothing_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
