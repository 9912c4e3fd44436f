import pickle

import cupy
import pytest
import torch

import vramlet
import vramlet.cupy

MIB = 1 << 20


def test_cupy_and_pytorch_reuse_each_others_memory(heap):
    allocated = torch.cuda.memory_allocated()
    heap.set_limit(heap.stats().held_bytes + 600 * MIB)
    array = cupy.full(512 * MIB, 3, cupy.uint8)
    assert torch.from_dlpack(array).max().item() == 3
    assert torch.cuda.memory_allocated() == allocated
    del array
    tensor = torch.ones(512 * MIB, dtype=torch.uint8, device="cuda")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="asked for 512 MiB") as caught:
        cupy.empty(512 * MIB, cupy.uint8)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert cupy.asarray(tensor).min() == 1
    assert cupy.get_default_memory_pool().total_bytes() == 0


def test_library_calls_get_their_workspaces(heap):
    values = cupy.arange(4096, dtype=cupy.float64)
    assert cupy.allclose(cupy.fft.ifft(cupy.fft.fft(values)).real, values)
    assert (cupy.sort(values[::-1]) == values).all()
    assert cupy.empty(0).size == 0


def test_brief_streams_are_retired_before_they_are_destroyed(heap):
    held = heap.stats().held_bytes
    for value in range(200):
        with cupy.cuda.Stream(non_blocking=True):
            assert cupy.full(100 * MIB, value, cupy.uint8)[-1] == value
    assert heap.stats().peak_held_bytes < held + 400 * MIB
    heap.trim()
    assert heap.stats().held_bytes == held


def test_a_captured_graph_keeps_its_temporaries(heap):
    source = cupy.ones(16 * MIB, cupy.int32)
    result = (source + 1) * 3
    before = heap.stats().pool_bytes
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        result = (source + 1) * 3
        graph = stream.end_capture()
    heap.trim()
    bystander = cupy.zeros(64 * MIB, cupy.int32)
    source.fill(2)
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert (result.min(), result.max(), bystander.max()) == (9, 9, 0)
    del graph, result
    vramlet.cupy.release_graph_memory()
    heap.trim()
    assert heap.stats().pool_bytes == before


def test_an_array_from_outside_the_heap_has_the_drivers_handle(heap):
    with cupy.cuda.using_allocator(None):
        shared = cupy.empty(MIB)
    handle = cupy.cuda.runtime.ipcGetMemHandle(shared.data.ptr)
    assert (len(handle), b"vramlet" in handle) == (64, False)


def test_buffers_and_regions_are_arrays(heap):
    buffer = heap.empty((2, 3), cupy.int16)
    buffer.write(bytes(range(12)))
    assert cupy.asarray(buffer).data.ptr == cupy.from_dlpack(buffer).data.ptr == buffer.address
    assert cupy.from_dlpack(buffer)[1, 2] == 0x0B0A

    region = vramlet.Region("1G", gpu=0)
    region.back(0, "8M")
    cupy.asarray(region.view(0, 2 * MIB, "float32")).fill(1.5)
    region.move(0, "512M", "8M")
    assert cupy.asarray(region.view("512M", 2 * MIB, "float32")).sum() == 3 * MIB
