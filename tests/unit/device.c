/* The device table, on both back ends. The card is the test driver's or a real one. */
#include "support.h"

#include "base/file.h"
#include "device/cuda/api.h"
#include "device/device.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define SEGMENT_BYTES (32 * MIB)

static int open_device(void **state)
{
    return vrl_device_open(*state, (vrl_device **)state);
}

static int close_device(void **state)
{
    vrl_device_close(*state);
    return 0;
}

static uint64_t word_at(vrl_device *device, device_address address)
{
    uint64_t word = 0;
    assert_ok(device->ops->read(device, &word, address, sizeof word));
    return word;
}

static void a_segment_moves_to_another_address_with_its_bytes(void **state)
{
    vrl_device *device = *state;
    const device_ops *ops = device->ops;
    uint64_t granularity;
    device_address first;
    device_segment segment;
    assert_ok(ops->granularity(device, &granularity));
    assert_int_equal(granularity, 2 * MIB);
    assert_ok(ops->reserve(device, 64 * GIB, &first));
    assert_int_equal(first % granularity, 0);
    device_address second = first + 32 * GIB;
    assert_ok(ops->create(device, SEGMENT_BYTES, &segment));

    assert_ok(ops->map(device, first, segment));
    assert_ok(ops->write(device, first + MIB, &(uint64_t){42}, 8));
    assert_ok(ops->map(device, second, segment));
    assert_ok(ops->write(device, second + 8, &(uint64_t){43}, 8));
    assert_int_equal(word_at(device, first + 8), 43);
    assert_ok(ops->unmap(device, first, SEGMENT_BYTES));
    assert_ok(ops->destroy(device, segment));
    assert_int_equal(word_at(device, second + MIB), 42);

    assert_ok(ops->unmap(device, second, SEGMENT_BYTES));
    assert_ok(ops->unreserve(device, first, 64 * GIB));
    assert_int_not_equal(ops->create(device, MIB, &segment), VRL_OK);
}

static uint64_t resident_shared_bytes(void)
{
    char status[8192];
    assert_true(file_read_text("/proc/self/status", status, sizeof status) > 0);
    return strtoull(strstr(status, "RssShmem:") + strlen("RssShmem:"), NULL, 10) * KIB;
}

static void host_memory_costs_ram_only_while_it_is_touched_and_held(void **state)
{
    vrl_device *device = *state;
    const device_ops *ops = device->ops;
    device_address address;
    device_segment segment;
    uint64_t before = resident_shared_bytes();
    assert_ok(ops->reserve(device, GIB, &address));
    assert_ok(ops->create(device, GIB, &segment));
    assert_ok(ops->map(device, address, segment));
    assert_in_range(resident_shared_bytes(), 0, before + 2 * MIB);
    memset((void *)(uintptr_t)address, 1, SEGMENT_BYTES);
    assert_in_range(resident_shared_bytes(), SEGMENT_BYTES - MIB, before + SEGMENT_BYTES + 2 * MIB);
    assert_ok(ops->unmap(device, address, GIB));
    assert_ok(ops->destroy(device, segment));
    assert_in_range(resident_shared_bytes(), 0, before + 2 * MIB);
    assert_ok(ops->unreserve(device, address, GIB));
}

static uint64_t free_bytes_of(vrl_device *device)
{
    uint64_t bytes;
    assert_ok(vrl_device_free_bytes(device, &bytes));
    return bytes;
}

static void the_cards_free_memory_follows_its_segments(void **state)
{
    vrl_device *device = *state;
    device_segment segment;
    uint64_t granularity;
    assert_ok(device->ops->granularity(device, &granularity));
    uint64_t before = free_bytes_of(device);
    assert_ok(device->ops->create(device, SEGMENT_BYTES, &segment));
    assert_in_range(before - free_bytes_of(device), SEGMENT_BYTES, SEGMENT_BYTES + 2 * MIB);
    assert_ok(device->ops->destroy(device, segment));
    assert_in_range(free_bytes_of(device), before - 2 * MIB, before);
    assert_status(device->ops->create(device, 1024 * GIB, &segment), VRL_E_DEVICE_OOM);
    assert_error_has("cuMemCreate failed: CUDA_ERROR_OUT_OF_MEMORY");
}

static void a_failed_map_leaves_the_address_free_for_a_retry(void **state)
{
    vrl_device *device = *state;
    void *driver = dlopen(CUDA_LIBRARY, RTLD_NOW);
    void (*fail_call)(unsigned) = dlsym(driver, "fake_fail_call");
    bool (*disarm)(void) = dlsym(driver, "fake_disarm");
    if (!fail_call || !disarm) {
        skip();
        return;
    }
    device_address address;
    device_segment segment;
    assert_ok(device->ops->reserve(device, SEGMENT_BYTES, &address));
    assert_ok(device->ops->create(device, SEGMENT_BYTES, &segment));
    unsigned n = 0;
    bool fired;
    do {
        fail_call(++n);
        vrl_status status = device->ops->map(device, address, segment);
        fired = disarm();
        assert_status(status, fired ? VRL_E_DEVICE_OOM : VRL_OK);
    } while (fired);
    assert_int_equal(n, 3);
    assert_ok(device->ops->unmap(device, address, SEGMENT_BYTES));
    assert_ok(device->ops->destroy(device, segment));
    assert_ok(device->ops->unreserve(device, address, SEGMENT_BYTES));
}

static void every_spelling_of_a_host_size_is_one_device(void **state)
{
    (void)state;
    static const char *const spellings[] = {"host:8G", "HOST:8192M", "host: 8 gib"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        vrl_device *device;
        assert_ok(vrl_device_open(spellings[i], &device));
        assert_string_equal(vrl_device_uuid(device), "host:8G");
        assert_int_equal(vrl_device_total_bytes(device), 8 * GIB);
        vrl_device_close(device);
    }
}

static void a_bad_selector_names_its_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"host", "needs a size"},   {"host:8", "no unit"}, {"host:0G", "zero"},
        {"cuda:0", "not a device"}, {"", "empty"},         {"0,0", "twice"},
        {"99", "no GPU \"99\""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        vrl_device *device;
        assert_int_not_equal(vrl_device_open(cases[i][0], &device), VRL_OK);
        assert_null(device);
        assert_error_has(cases[i][1]);
    }
}

int main(void)
{
    static char card[] = "0";
    static char host[] = "host:1T";
#define ON(test, selector)                                                                         \
    cmocka_unit_test_prestate_setup_teardown(test, open_device, close_device, selector)
    const struct CMUnitTest tests[] = {
        ON(a_segment_moves_to_another_address_with_its_bytes, host),
        ON(a_segment_moves_to_another_address_with_its_bytes, card),
        ON(host_memory_costs_ram_only_while_it_is_touched_and_held, host),
        ON(the_cards_free_memory_follows_its_segments, card),
        ON(a_failed_map_leaves_the_address_free_for_a_retry, card),
        cmocka_unit_test(every_spelling_of_a_host_size_is_one_device),
        cmocka_unit_test(a_bad_selector_names_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
