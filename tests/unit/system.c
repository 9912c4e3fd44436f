/* Reading the machine's limits, from files as several kinds of machine have them. */
#include "support.h"

#include "device/host/cgroup.h"
#include "device/host/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static int begin(void **state)
{
    make_folder(state);
    system_root = ledger_folder;
    return 0;
}

static void put(const char *name, const char *text)
{
    char path[PATH_MAX];
    system_path(name, path);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    assert_true(file && fputs(text, file) + fclose(file) >= 0);
}

static void put_16_gib_with_8_available(void)
{
    put("/proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable:    8388608 kB\n");
}

static void with_no_cgroup_available_ram_decides(void **state)
{
    (void)state;
    assert_status(system_check_room(1), VRL_E_SYSTEM);
    put_16_gib_with_8_available();
    assert_ok(system_check_room(8 * GIB - 512 * MIB));
    assert_status(system_check_room(8 * GIB - 511 * MIB), VRL_E_HOST_OOM);
    assert_error_has("available RAM of 8 GiB, of which 512 MiB is kept spare");
    put("/proc/vmstat", "oom_kill_x 9\noom_kill 3\n");
    assert_int_equal(system_count_oom_kills().count, 3);
    assert_false(system_count_oom_kills().is_of_cgroup);
}

static void in_version_2_the_tightest_ancestor_decides(void **state)
{
    (void)state;
    put_16_gib_with_8_available();
    put("/proc/self/cgroup", "0::/a:b/job\n");
    put("/proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
                                "2 1 0:2 / /my\\040groups rw shared:9 - cgroup2 cgroup2 rw\n");
    put("/my groups/a:b/job/memory.max", "max\n");
    put("/my groups/a:b/job/memory.high", "3221225472\n");
    put("/my groups/a:b/job/memory.current", "0\n");
    put("/my groups/a:b/job/memory.events", "oom 7\noom_kill 2\noom_group_kill 0\n");
    put("/my groups/a:b/job/cpu.max", "max 100000\n");
    put("/my groups/a:b/cpu.max", "150000 100000\n");
    put("/my groups/a:b/memory.max", "4294967296\n");
    put("/my groups/a:b/memory.current", "4294967296\n");
    put("/my groups/a:b/memory.stat",
        "file 9\nfile_dirty 536870912\ninactive_file 1073741824\nactive_file 536870912\n");
    assert_ok(system_check_room(GIB - 128 * MIB));
    assert_status(system_check_room(GIB), VRL_E_HOST_OOM);
    assert_error_has("limit of 4 GiB, of which 3 GiB is in use and 128 MiB is kept spare");
    uint64_t usable_bytes;
    assert_ok(system_usable_bytes(&usable_bytes));
    assert_int_equal(usable_bytes, 4 * GIB);
    assert_int_equal(system_count_oom_kills().count, 2);
    assert_int_equal(cgroup_cpu_limit(), 2);
    put("/my groups/a:b/job/cpu.max", "20000 100000\n");
    assert_int_equal(system_cpu_count(), 1);
}

static void in_version_1_a_containers_mount_starts_at_its_group(void **state)
{
    (void)state;
    put("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/f00\n3:memory:/docker/f00\n0::/\n");
    put("/proc/self/mountinfo", "2 1 0:2 / /g/unified rw - cgroup2 cgroup2 rw\n"
                                "3 1 0:3 / /g/cpuset ro - cgroup cgroup rw,cpuset\n"
                                "4 1 0:4 /docker/f0 /g/other ro - cgroup cgroup rw,memory\n"
                                "5 1 0:4 /docker/f00 /g/memory ro - cgroup cgroup rw,memory\n"
                                "6 1 0:5 /docker/f00 /g/cpu ro - cgroup cgroup rw,cpu,cpuacct\n");
    put("/g/memory.limit_in_bytes", "4096\n");
    put("/g/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("/g/cpu/cpu.cfs_quota_us", "-1\n");
    put("/g/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_read_memory().limit_bytes, CGROUP_NO_LIMIT);
    assert_int_equal(cgroup_cpu_limit(), CGROUP_NO_LIMIT);

    put("/g/memory/memory.limit_in_bytes", "1000\n");
    put("/g/memory/memory.usage_in_bytes", "900\n");
    put("/g/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300\n");
    put("/g/memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 5\n");
    put("/g/cpu/cpu.cfs_quota_us", "300000\n");
    assert_int_equal(cgroup_read_memory().limit_bytes, 1000);
    assert_int_equal(cgroup_read_memory().used_bytes, 600);
    assert_int_equal(system_count_oom_kills().count, 5);
    assert_int_equal(cgroup_cpu_limit(), 3);
}

static void a_cards_node_is_found_by_its_bus(void **state)
{
    (void)state;
    put("/sys/bus/pci/devices/0000:3b:00.0/numa_node", "1\n");
    put("/sys/bus/pci/devices/0000:af:00.0/numa_node", "-1\n");
    assert_int_equal(system_node_of("0000:3B:00.0"), 1);
    assert_int_equal(system_node_of("0000:AF:00.0"), SYSTEM_NO_NODE);
    assert_int_equal(system_node_of("0000:00:00.0"), SYSTEM_NO_NODE);
}

#define MACHINE_TEST(test) cmocka_unit_test_setup_teardown(test, begin, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(with_no_cgroup_available_ram_decides),
        MACHINE_TEST(in_version_2_the_tightest_ancestor_decides),
        MACHINE_TEST(in_version_1_a_containers_mount_starts_at_its_group),
        MACHINE_TEST(a_cards_node_is_found_by_its_bus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
