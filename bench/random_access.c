/* Random reads of 2 GiB on the host device. Each line names the memory, and gives the nanoseconds
 * of a read that depends on the last one, of an independent one, and the share in huge pages. */
#include "base/arith.h"
#include "base/clock.h"
#include "device/host/system.h"

#include <vramlet/vramlet.h>

#include <stdio.h>

#define BYTES (2 * GIB)
#define WORDS (BYTES / sizeof(uint64_t))
#define READS 5000000

/* It visits every word before it repeats. */
static uint64_t next_index(uint64_t index)
{
    return (index * UINT64_C(6364136223846793005) + 1) % WORDS;
}

static double read_ns(const volatile uint64_t *words, bool is_dependent)
{
    uint64_t began_ns = clock_now_ns();
    for (uint64_t i = 0, index = 0; i < READS; i++) {
        uint64_t word = words[index];
        index = is_dependent ? word : next_index(index);
    }
    return (double)(clock_now_ns() - began_ns) / READS;
}

static void measure(const char *name, uint64_t *words)
{
    char text[4096] = "";
    for (uint64_t i = 0; i < WORDS; i++)
        words[i] = next_index(i);
    system_read("/proc/self/smaps_rollup", text, sizeof text);
    uint64_t huge_kib =
        system_figure(text, "AnonHugePages:") + system_figure(text, "ShmemPmdMapped:");
    printf("%s %.1f %.1f %.3f\n", name, read_ns(words, true), read_ns(words, false),
           (double)(huge_kib * KIB) / (double)BYTES);
}

static bool measure_pool(vrl_device *host, const char *name, uint64_t flags)
{
    vrl_pinned_options options = {sizeof options, BYTES, NULL, flags | VRL_PINNED_NO_MLOCK};
    vrl_pinned_pool *pool;
    void *words;
    bool is_made = vrl_pinned_pool_create(host, &options, &pool) == VRL_OK &&
                   vrl_pinned_alloc(pool, BYTES, &words) == VRL_OK;
    if (is_made)
        measure(name, words);
    vrl_pinned_pool_destroy(pool);
    return is_made;
}

static bool measure_region(vrl_device *host)
{
    vrl_region_options options = {sizeof options, .size_bytes = BYTES, .segment_bytes = 64 * MIB};
    vrl_region *region;
    bool is_made = vrl_region_create(host, &options, &region) == VRL_OK &&
                   vrl_region_back(region, 0, BYTES) == VRL_OK;
    if (is_made)
        measure("region", vrl_region_address(region));
    vrl_region_destroy(region);
    return is_made;
}

int main(void)
{
    vrl_device *host;
    bool is_done = vrl_device_open("host:4G", &host) == VRL_OK &&
                   measure_pool(host, "small", VRL_PINNED_NO_HUGE_PAGES) &&
                   measure_pool(host, "huge", 0) && measure_region(host);
    if (!is_done)
        fprintf(stderr, "%s\n", vrl_error_message());
    vrl_device_close(host);
    return !is_done;
}
