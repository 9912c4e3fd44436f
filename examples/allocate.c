/* Allocates from a heap with a limit. With no GPU, set VRAMLET_DEVICE=host:8G. */
#include <vramlet/vramlet.h>

#include <stdio.h>

int main(void)
{
    vrl_device *device = NULL;
    vrl_heap *heap = NULL;
    vrl_heap_options options = {.struct_size = sizeof options, .limit_bytes = 1 << 30};
    vrl_stream stream = NULL; /* or any cudaStream_t */
    void *block = NULL;
    char summary[VRL_HEAP_SUMMARY_BYTES];

    bool worked = vrl_device_open(NULL, &device) == VRL_OK &&
                  vrl_heap_create(device, &options, &heap) == VRL_OK &&
                  vrl_heap_alloc(heap, 300 << 20, stream, &block) == VRL_OK &&
                  /* Launch kernels on the stream here. The free need not wait for them. */
                  vrl_heap_free(heap, block, stream) == VRL_OK &&
                  vrl_heap_summary(heap, summary, sizeof summary) == VRL_OK;
    puts(worked ? summary : vrl_error_message());
    vrl_heap_destroy(heap);
    vrl_device_close(device);
    return worked ? 0 : 1;
}
