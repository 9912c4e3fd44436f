/* The disk tier's file. Given the folder of a disk of 96 MiB, it runs the tests that fill that. */
#include "faults/calls.h"
#include "support.h"

#include "base/clock.h"
#include "base/file.h"
#include "swap/disk.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((uint64_t)DISK_ALIGNMENT_BYTES)

static const char *small_disk;
static swap_file *file;
static int fd; /* the file's own */
static uint64_t *buffer;

static struct stat about(int descriptor)
{
    struct stat found;
    assert_int_equal(fstat(descriptor, &found), 0);
    return found;
}

static void open_with(const char *settings)
{
    char text[4096];
    snprintf(text, sizeof text, "%sswap_dir = %s\n%s", small_disk ? "" : "#",
             small_disk ? small_disk : "", settings);
    write_settings(text);
    swap_file_close(file);
    assert_ok(swap_file_open(&file));
    for (fd = STDERR_FILENO + 1; !private_is_open(fd); fd++)
        assert_true(fd < 1024);
}

static int set_up(void **state)
{
    make_folder(state);
    buffer = aligned_alloc(PAGE, DISK_MAX_EXTENT_BYTES);
    assert_non_null(buffer);
    open_with("");
    return 0;
}

static int tear_down(void **state)
{
    swap_file_close(file);
    file = NULL;
    free(buffer);
    return remove_folder(state);
}

static uint64_t word_at(uint64_t index, uint64_t seed)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15) ^ seed;
}

static vrl_status try_write(uint64_t bytes, uint64_t seed, disk_extent *out)
{
    for (uint64_t i = 0; i < bytes / sizeof *buffer; i++)
        buffer[i] = word_at(i, seed);
    return swap_file_write(file, buffer, bytes, out);
}

static disk_extent written(uint64_t bytes, uint64_t seed)
{
    disk_extent extent;
    assert_ok(try_write(bytes, seed, &extent));
    assert_int_equal(extent.bytes, bytes);
    return extent;
}

static void assert_holds(const disk_extent *extent, uint64_t seed)
{
    memset(buffer, 0, extent->bytes);
    assert_ok(swap_file_read(file, extent, buffer));
    uint64_t wrong_bits = 0;
    for (uint64_t i = 0; i < extent->bytes / sizeof *buffer; i++)
        wrong_bits |= buffer[i] ^ word_at(i, seed);
    assert_int_equal(wrong_bits, 0);
}

static void assert_damaged(const disk_extent *extent, const char *words)
{
    assert_status(swap_file_read(file, extent, buffer), VRL_E_SYSTEM);
    assert_error_has(words);
}

static uint64_t allocated_bytes(void)
{
    return (uint64_t)about(fd).st_blocks * 512;
}

static void pieces_come_back_in_any_order_and_their_space_is_reused(void **state)
{
    (void)state;
    disk_extent largest = written(DISK_MAX_EXTENT_BYTES, 0);
    disk_extent extents[40] = {0};
    uint64_t seeds[COUNT_OF(extents)] = {0};
    for (uint64_t step = 1; step <= 300; step++) {
        size_t i = (word_at(step, 0) >> 32) % COUNT_OF(extents);
        if (extents[i].bytes)
            assert_holds(&extents[i], seeds[i]);
        swap_file_discard(file, &extents[i]);
        seeds[i] = step;
        extents[i] = written((1 + step % 23) * PAGE, step);
    }
    assert_holds(&largest, 0);
    assert_true((uint64_t)about(fd).st_size <= (COUNT_OF(extents) + 1) * DISK_MAX_EXTENT_BYTES);
    swap_file_discard(file, &largest);
    for (size_t i = 0; i < COUNT_OF(extents); i++)
        swap_file_discard(file, &extents[i]);
    assert_int_equal(largest.bytes, 0);
    assert_true(allocated_bytes() <= 16 * PAGE); /* the file system's own index may stay */
}

static void a_changed_or_short_read_is_an_error(void **state)
{
    (void)state;
    disk_extent first = written(2 * PAGE, 1);
    disk_extent last = written(2 * PAGE, 2);
    buffer[1000] ^= 1;
    assert_int_equal(pwrite(fd, buffer, 2 * PAGE, (off_t)last.offset), 2 * PAGE);
    assert_damaged(&last, "a piece has changed");
    assert_int_equal(ftruncate(fd, (off_t)(last.offset + PAGE + 1)), 0);
    assert_damaged(&last, "cut short");
    assert_int_equal(ftruncate(fd, (off_t)(last.offset + PAGE)), 0);
    assert_damaged(&last, "cut short");
    assert_int_equal(ftruncate(fd, (off_t)(last.offset + 2 * PAGE)), 0);
    assert_damaged(&last, "a piece has changed");

    fault_arm((fault){.kinds = FAULT_ANY, .name = "pread", .nth = 1});
    assert_damaged(&first, "Input/output error");
    assert_non_null(fault_disarm());
    assert_holds(&first, 1);
}

static void the_file_has_no_name_and_is_its_owners_alone(void **state)
{
    (void)state;
    mode_t mask = umask(0);
    open_with("");
    umask(mask);
    assert_int_equal(about(fd).st_nlink, 0);
    assert_int_equal(about(fd).st_mode & 07777, 0600);
    assert_true(fcntl(fd, F_GETFL) & O_DIRECT);
    assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

static void a_forked_child_cannot_touch_it(void **state)
{
    (void)state;
    disk_extent extent = written(PAGE, 1);
    pid_t child = fork();
    if (child == 0) {
        bool is_kept = fcntl(fd, F_GETFD) >= 0;
        swap_file_discard(file, &extent);
        swap_file_close(file);
        _exit(is_kept);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_holds(&extent, 1);
}

/* ext4 would give the program's new file the same inode, too. */
static void a_file_that_took_its_number_is_left_alone(void **state)
{
    (void)state;
    for (int is_vramlets = 0; is_vramlets <= 1; is_vramlets++) {
        open_with("");
        disk_extent extent = written(PAGE, 1);
        disk_extent refused;
        close(fd);
        int other = open(swap_file_folder(file), O_TMPFILE | O_RDWR, 0600);
        if (other >= 0 && other != fd)
            assert_true(dup2(other, fd) == fd && close(other) == 0);
        if (is_vramlets)
            assert_int_equal(private_adopt(fd), fd);
        assert_int_equal(write(fd, "own", 4), 4);

        assert_damaged(&extent, "the program has closed the swap file");
        assert_status(try_write(PAGE, 2, &refused), VRL_E_SYSTEM);
        assert_int_equal(swap_file_room_bytes(file, 0), 0);
        swap_file_discard(file, &extent);
        swap_file_close(file);
        file = NULL;
        char text[8];
        assert_int_equal(pread(fd, text, sizeof text, 0), 4);
        assert_string_equal(text, "own");
        assert_int_equal(private_is_open(fd), is_vramlets);
        assert_int_equal(private_adopt(fd), fd);
        private_close(&fd);
    }
}

static void the_limit_is_for_all_jobs_together(void **state)
{
    (void)state;
    open_with("swap_limit = 3M");
    assert_int_equal(swap_file_room_bytes(file, 0), 3 * MIB);
    assert_int_equal(swap_file_room_bytes(file, 2 * MIB), MIB);
    assert_int_equal(swap_file_room_bytes(file, 4 * MIB), 0);
    assert_int_equal(swap_file_room_bytes(NULL, 0), 0);
}

static void a_tier_that_is_off_or_unusable_says_why(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"swap_limit = 0", "cannot swap to disk: swap_limit is 0"},
        {"swap_limit = lots", "line 1: swap_limit"},
        {"swap_dir = /dev/null", "cannot open /dev/null: Not a directory"},
        {"swap_dir = /proc/no such", "cannot open /proc/no such: No such file"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        swap_file *none = file;
        write_settings(cases[i][0]);
        assert_status(swap_file_open(&none), VRL_E_HOST_OOM);
        assert_error_has(cases[i][1]);
        assert_null(none);
    }
}

static void the_limit_on_a_files_size_is_an_error_and_no_signal(void **state)
{
    (void)state;
    struct rlimit before;
    disk_extent extent;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, before.rlim_max}), 0);
    vrl_status first = try_write(MIB, 1, &extent);
    vrl_status second = try_write(PAGE, 2, &extent);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_ok(first);
    assert_status(second, VRL_E_HOST_OOM);
    assert_error_has("ulimit -f");
}

static void each_call_may_fail_and_nothing_is_left(void **state)
{
    (void)state;
    swap_file_close(file);
    resources before = resources_held();
    unsigned failures = 0;
    for (unsigned nth = 1;; nth++) {
        disk_extent extent = {0};
        fault_arm((fault){.kinds = FAULT_ANY, .nth = nth});
        vrl_status status = swap_file_open(&file);
        if (status == VRL_OK)
            status = try_write(PAGE, nth, &extent);
        const char *struck = fault_disarm();
        failures += status != VRL_OK;
        assert_int_equal(extent.bytes, status == VRL_OK ? PAGE : 0);
        if (struck && strcmp(struck, "pwrite") == 0)
            assert_status(status, VRL_E_HOST_OOM);
        if (file && status != VRL_OK)
            extent = written(PAGE, nth);
        if (file) {
            assert_int_equal(extent.offset, 0);
            assert_holds(&extent, nth);
        }
        swap_file_close(file);
        file = NULL;
        resources after = resources_held();
        assert_memory_equal(&after, &before, sizeof after);
        if (!struck)
            break;
    }
    assert_true(failures >= 6);
}

static struct statvfs disk_now(void)
{
    struct statvfs disk;
    assert_int_equal(statvfs(small_disk, &disk), 0);
    return disk;
}

static uint64_t free_bytes(void)
{
    return disk_now().f_bavail * disk_now().f_frsize;
}

static void the_disk_keeps_room_with_any_limit(void **state)
{
    (void)state;
    uint64_t half_bytes = free_bytes() / 2;
    assert_int_equal(swap_file_room_bytes(file, 0), half_bytes);
    written(8 * MIB, 1);
    assert_in_range(swap_file_room_bytes(file, 8 * MIB), half_bytes - 9 * MIB,
                    half_bytes - 8 * MIB);
    open_with("swap_limit = 1T");
    assert_int_equal(swap_file_room_bytes(file, 0),
                     free_bytes() - disk_now().f_blocks * disk_now().f_frsize / 10);
}

static void a_full_disk_is_an_error_that_leaves_nothing_allocated(void **state)
{
    (void)state;
    disk_extent first = written(DISK_MAX_EXTENT_BYTES, 1);
    uint64_t before_bytes = allocated_bytes();
    disk_extent second;
    assert_status(try_write(DISK_MAX_EXTENT_BYTES, 2, &second), VRL_E_HOST_OOM);
    assert_error_has("No space left on device");
    assert_int_equal(second.bytes, 0);
    assert_in_range(allocated_bytes(), before_bytes, before_bytes + 16 * PAGE);
    assert_holds(&first, 1);
    swap_file_discard(file, &first);
    second = written(DISK_MAX_EXTENT_BYTES, 2);
    assert_holds(&second, 2);
}

static void a_killed_job_leaves_nothing_though_its_child_lives(void **state)
{
    (void)state;
    uint64_t before_bytes = free_bytes();
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t job = fork();
    if (job == 0) {
        disk_extent extent;
        int started[2];
        char none;
        if (swap_file_open(&file) != VRL_OK || try_write(32 * MIB, 1, &extent) != VRL_OK ||
            pipe(started) != 0)
            _exit(1);
        bool is_child = fork() == 0;
        close(started[1]);
        close(ends[1]);
        if (read(is_child ? ends[0] : started[0], &none, 1) == 0 && !is_child)
            raise(SIGKILL);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(job, &status, 0), job);
    /* The file system may count the blocks as free only later. */
    uint64_t after_bytes;
    for (uint64_t deadline_ns = clock_now_ns() + 30 * SECOND;
         (after_bytes = free_bytes()) + MIB < before_bytes && clock_now_ns() < deadline_ns;)
        clock_sleep(10 * MILLISECOND);
    close(ends[0]);
    close(ends[1]);
    assert_true(WIFSIGNALED(status));
    assert_true(after_bytes + MIB >= before_bytes);
}

#define FILE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest on_any_disk[] = {
        FILE_TEST(pieces_come_back_in_any_order_and_their_space_is_reused),
        FILE_TEST(a_changed_or_short_read_is_an_error),
        FILE_TEST(the_file_has_no_name_and_is_its_owners_alone),
        FILE_TEST(a_forked_child_cannot_touch_it),
        FILE_TEST(a_file_that_took_its_number_is_left_alone),
        FILE_TEST(the_limit_is_for_all_jobs_together),
        FILE_TEST(a_tier_that_is_off_or_unusable_says_why),
        FILE_TEST(the_limit_on_a_files_size_is_an_error_and_no_signal),
        FILE_TEST(each_call_may_fail_and_nothing_is_left),
    };
    const struct CMUnitTest on_a_small_disk[] = {
        FILE_TEST(the_disk_keeps_room_with_any_limit),
        FILE_TEST(a_full_disk_is_an_error_that_leaves_nothing_allocated),
        FILE_TEST(a_killed_job_leaves_nothing_though_its_child_lives),
    };
    small_disk = argc > 1 ? argv[1] : NULL;
    return small_disk ? cmocka_run_group_tests(on_a_small_disk, NULL, NULL)
                      : cmocka_run_group_tests(on_any_disk, NULL, NULL);
}
