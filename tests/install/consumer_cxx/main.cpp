// A C++ program, as a user of the installed library would write it.
#include <vramlet/vramlet.h>

#include <iostream>
#include <memory>
#include <stdexcept>

static void check(vrl_status status)
{
    if (status != VRL_OK)
        throw std::runtime_error(vrl_error_message());
}

int main()
{
    vrl_device *opened;
    check(vrl_device_open(nullptr, &opened));
    std::unique_ptr<vrl_device, decltype(&vrl_device_close)> device(opened, vrl_device_close);

    vrl_heap *created;
    check(vrl_heap_create(device.get(), nullptr, &created));
    std::unique_ptr<vrl_heap, decltype(&vrl_heap_destroy)> heap(created, vrl_heap_destroy);

    void *block;
    vrl_heap_stats stats{};
    stats.struct_size = sizeof stats;
    check(vrl_heap_alloc(heap.get(), 1 << 20, nullptr, &block));
    check(vrl_heap_read_stats(heap.get(), &stats));

    char size[VRL_SIZE_TEXT_BYTES];
    std::cout << "vramlet " << vrl_version() << " holds " << vrl_size_format(stats.live_bytes, size)
              << '\n';
}
