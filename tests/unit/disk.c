/* A ledger on a file system that is really full, or really read-only. It needs the right to mount,
 * and mounts only in a namespace of its own. */
#include "support.h"

#include "heap/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALL_THE_ROOM (10 * GIB)

static vrl_device *device;
static vrl_ledger *ledger;
static vrl_lease_id id;

static int hold_on_a_small_disk(void **state)
{
    make_folder(state);
    write_settings("reserve_factor = 1\n");
    assert_int_equal(mkdir(ledger_folder, 0700), 0);
    assert_int_equal(mount("small", ledger_folder, "tmpfs", 0, "size=256k,nr_inodes=16"), 0);
    assert_ok(vrl_device_open("host:10G", &device));
    assert_ok(vrl_ledger_open(device, NULL, &ledger));
    id = hold(ledger, 2 * GIB);
    return 0;
}

static int unmount(void **state)
{
    vrl_ledger_close(ledger);
    vrl_device_close(device);
    assert_int_equal(umount(ledger_folder), 0); /* it is busy if a descriptor has leaked */
    return remove_folder(state);
}

static const char *path_of(const char *name, int number)
{
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s%d", ledger_folder, name, number);
    return path;
}

static void use_up_blocks(void)
{
    static const char zeros[4096];
    int fd = open(path_of("filler", 0), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(fd, zeros, sizeof zeros) > 0)
        continue;
    assert_int_equal(errno, ENOSPC);
    close(fd);
}

static void use_up_inodes(void)
{
    for (int i = 0; mknod(path_of("filler", i), S_IFREG | 0600, 0) == 0;)
        i++;
    assert_int_equal(errno, ENOSPC);
}

static void check_nobody_else_gets_in(const char *cause)
{
    size_t files = find_files("*", NULL);
    vrl_lease_id other;
    vrl_request request = {.struct_size = sizeof request, .budget_bytes = ALL_THE_ROOM};
    assert_status(try_bytes(ledger, GIB, NULL), VRL_E_SYSTEM);
    assert_error_has(cause);
    assert_status(vrl_ledger_reserve(ledger, &request, VRL_WAIT_FOREVER, &other), VRL_E_SYSTEM);
    assert_error_has(cause);
    assert_int_equal(find_files("*", NULL), files);
    assert_int_equal(queue_length(ledger), 0);
}

static void check_nothing_new_is_named(const char *cause)
{
    assert_status(vrl_ledger_resize(ledger, id, 3 * GIB), VRL_E_SYSTEM);
    assert_error_has(cause);
    assert_status(vrl_ledger_keep_free(ledger, GIB, 0), VRL_E_SYSTEM);
    assert_error_has(cause);
    assert_int_equal(usage_of(ledger).available_bytes, ALL_THE_ROOM - 2 * GIB);
}

static void check_the_holder_goes_on(void)
{
    vrl_heap *heap;
    void *taken;
    vrl_heap_options options = {.struct_size = sizeof options, .ledger = ledger, .lease = id};
    assert_int_equal(usage_of(ledger).reserved_bytes, 2 * GIB);
    assert_ok(vrl_ledger_renew(ledger, id));
    assert_ok(vrl_heap_create(device, &options, &heap));
    assert_ok(vrl_heap_alloc(heap, 4 * MIB, NULL, &taken));
    assert_true(usage_of(ledger).free_bytes <= ALL_THE_ROOM - 4 * MIB);
    vrl_heap_destroy(heap);
    assert_ok(vrl_ledger_resize(ledger, id, GIB));
    assert_int_equal(usage_of(ledger).reserved_bytes, GIB);
    assert_ok(vrl_ledger_release(ledger, id));
    assert_int_equal(usage_of(ledger).reserved_bytes, 0);
}

static void with_no_blocks_left_holders_go_on_and_newcomers_are_told(void **state)
{
    (void)state;
    use_up_blocks();
    check_nobody_else_gets_in("No space left");
    check_the_holder_goes_on();
    hold(ledger, ALL_THE_ROOM);
}

static void with_no_inodes_left_too(void **state)
{
    (void)state;
    use_up_inodes();
    check_nobody_else_gets_in("No space left");
    check_nothing_new_is_named("No space left");
    check_the_holder_goes_on();
    hold(ledger, ALL_THE_ROOM);
}

static void a_record_that_is_lost_on_a_full_disk_stays_charged_and_comes_back(void **state)
{
    (void)state;
    char record[4096];
    use_up_blocks();
    assert_int_equal(find_files("lease.*", record), 1);
    assert_int_equal(unlink(record), 0);
    assert_status(vrl_ledger_renew(ledger, id), VRL_E_SYSTEM);
    assert_int_equal(usage_of(ledger).reserved_bytes, 2 * GIB);
    assert_int_equal(unlink(path_of("filler", 0)), 0);
    assert_ok(vrl_ledger_renew(ledger, id));
    assert_int_equal(find_files("*", NULL), 1);
    assert_int_equal(usage_of(ledger).reserved_bytes, 2 * GIB);
}

static void a_read_only_folder_can_be_read_and_left(void **state)
{
    (void)state;
    vrl_ledger *other;
    assert_int_equal(mount(ledger_folder, ledger_folder, NULL, MS_BIND, NULL), 0);
    assert_int_equal(mount(NULL, ledger_folder, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL), 0);
    assert_ok(vrl_ledger_open(device, NULL, &other));
    assert_int_equal(usage_of(other).reserved_bytes, 2 * GIB);
    vrl_ledger_close(other);
    vrl_ledger_options inside = {.struct_size = sizeof inside, .folder = path_of("missing", 0)};
    assert_status(vrl_ledger_open(device, &inside, &other), VRL_E_SYSTEM);
    assert_error_has("Read-only");

    check_nobody_else_gets_in("Read-only");
    check_nothing_new_is_named("Read-only");
    check_the_holder_goes_on();
    assert_int_equal(umount(ledger_folder), 0);
    hold(ledger, ALL_THE_ROOM);
}

static void a_trace_that_fills_the_disk_stops_no_allocation_and_can_be_replayed(void **state)
{
    (void)state;
    vrl_heap *heap;
    void *taken;
    assert_ok(vrl_heap_create(device, NULL, &heap));
    assert_ok(vrl_heap_start_trace(heap, path_of("trace", 0)));
    for (int i = 0; i < 30000; i++) {
        assert_ok(vrl_heap_alloc(heap, 1000, NULL, &taken));
        assert_ok(vrl_heap_free(heap, taken, NULL));
    }
    assert_status(vrl_heap_stop_trace(heap), VRL_E_SYSTEM);
    assert_error_has("No space left");
    vrl_heap_destroy(heap);

    trace kept;
    FILE *file = fopen(path_of("trace", 0), "re");
    assert_non_null(file);
    assert_ok(trace_read(file, &kept));
    assert_in_range(kept.lines.count, 1000, 59999);
    assert_true(fseek(file, -1, SEEK_END) == 0 && getc(file) == '\n');
    trace_free(&kept);
    fclose(file);
}

static int enter_own_namespace(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
}

#define DISK_TEST(test) cmocka_unit_test_setup_teardown(test, hold_on_a_small_disk, unmount)

int main(void)
{
    const struct CMUnitTest tests[] = {
        DISK_TEST(with_no_blocks_left_holders_go_on_and_newcomers_are_told),
        DISK_TEST(with_no_inodes_left_too),
        DISK_TEST(a_record_that_is_lost_on_a_full_disk_stays_charged_and_comes_back),
        DISK_TEST(a_read_only_folder_can_be_read_and_left),
        DISK_TEST(a_trace_that_fills_the_disk_stops_no_allocation_and_can_be_replayed),
    };
    return cmocka_run_group_tests(tests, enter_own_namespace, NULL);
}
