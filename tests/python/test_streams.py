"""Streams that end before the memory that was used on them. The test driver aborts on any use."""

import pytest

from harness import import_package

import_package()
pytestmark = pytest.mark.real_beside_others

PRELUDE = """
import ctypes, gc, sys, types, vramlet
gc.disable()
heap = vramlet.shared_heap()
assert heap is vramlet.shared_heap(heap.device.uuid)
driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), driver.cuCtxSetCurrent(context)

def create():
    handle = ctypes.c_void_p()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    return handle.value

def destroy(handle, call=driver.cuStreamDestroy_v2, pointer=ctypes.c_void_p):
    assert call(pointer(handle)) == 0

class Wrapper:
    def __init__(self, handle):
        self.ptr = handle

class CupyStream(Wrapper):
    device_id = 0
    def __init__(self):
        self.ptr = create()
    def __del__(self, destroy=destroy):
        destroy(self.ptr)

class FromExternal(CupyStream):
    device_id = -1
    def __init__(self, handle):
        self._foreign_stream_ref, self.ptr = Wrapper(handle), handle
    def __del__(self):
        pass

class TorchExternal:
    def __init__(self, handle):
        self.stream_id = self.cuda_stream = handle

for name, stream_class in {"cupy": CupyStream, "torch": TorchExternal}.items():
    sys.modules[name] = types.SimpleNamespace(cuda=types.SimpleNamespace(Stream=stream_class))
"""


def run(gpu, script):
    job = gpu.python("-c", PRELUDE + script + "print('done')")
    assert (job.line(), job.finish(), job.said()) == ("done", 0, "")


def test_a_foreign_stream_is_not_kept_and_its_handle_may_come_back_as_an_own_one(gpu):
    script = """
import weakref
own = CupyStream()
foreign = Wrapper(own.ptr)
refs = heap._stream_refs
assert refs.of(foreign, own.ptr).is_foreign and refs.of(foreign, own.ptr).is_foreign
assert not refs.of(own, own.ptr).is_foreign and not refs.of(foreign, own.ptr).is_foreign
other = Wrapper(create())
assert refs.of(other, other.ptr).is_foreign
assert weakref.getweakrefcount(other) == 0  # PyTorch's streams would leave one dangling
gone = weakref.ref(other)
del other
assert gone() is None
"""
    run(gpu, script)


def test_a_stream_of_cupys_is_kept_until_it_is_retired(gpu):
    script = """
for _ in range(200):
    buffer = heap.alloc("100M", stream=CupyStream())
    buffer.mark_used(CupyStream())
    buffer.write(b"x")
for _ in range(40):
    cycle = [heap.alloc(1, stream=CupyStream())]
    cycle.append(cycle)
gc.collect()
heap.trim()
assert heap.stats().peak_held_bytes <= 300 << 20
assert buffer.__dlpack_device__() == (2, 0)
interface = heap.empty((2, 3), "float16").__cuda_array_interface__
assert (interface["typestr"], interface["shape"], interface["stream"]) == ("<f2", (2, 3), 1)
"""
    run(gpu, script)


@pytest.mark.parametrize("wrap", ["int", "Wrapper", "FromExternal", "TorchExternal"])
def test_a_buffer_outlives_any_other_stream(gpu, wrap):
    script = f"""
copier = vramlet.Copier(0, workers=0)
for round in range(20):
    own, other = create(), create()
    buffer = heap.alloc("100M", stream={wrap}(own))
    small = heap.alloc(4, stream={wrap}(own))
    buffer.mark_used({wrap}(other))
    if round % 2:
        heap.retire_stream(own)
    destroy(own), destroy(other)
    small.write(b"abcd")
    landing = bytearray(4)
    copier.to_host(landing, small)
    assert small.read() == landing == b"abcd"
    assert buffer.__cuda_array_interface__["stream"] == 1
    buffer.__dlpack__()
    del buffer, small
    heap.alloc("100M")
assert heap.stats().peak_held_bytes <= 270 << 20
heap.trim()
assert heap.stats().held_bytes == 0
"""
    run(gpu, script)


def test_the_other_objects_outlive_a_stream_that_they_were_given(gpu):
    script = """
stream = create()
copier, pool = vramlet.Copier(0, workers=1), vramlet.PinnedPool(0)
pinned, target = pool.alloc("4M"), heap.alloc("4M")
pinned.mark_used(stream)
transfers = [
    copier.to_device(target, source, stream=stream, blocking=False)
    for source in (pinned, bytes(4 << 20))
]
region = vramlet.Region("8M", gpu=0)
region.back(0, "8M")
region.release(0, "8M", stream=stream)
cache = vramlet.Cache(vramlet.Slots("4M", 1, gpu=0), 1, 1, stream=stream)
cache.set_source(0, 0, pinned)
with cache.lookup(0, 0):
    pass
kv = vramlet.KvCache(1, 1, 8, blocks=8, host_size="2M", gpu=0, stream=stream)
sequence = kv.open()
sequence.append(40)
sequence.commit(range(32))
step = kv.step([sequence], 1)
destroy(stream)

for transfer in transfers:
    transfer.wait()
copier.to_device(target, bytes(4 << 20))
region.settle()
del cache, step, sequence, kv, pinned, transfers, transfer, copier, region
gc.collect()
pool.trim()
assert pool.stats().held_bytes == 0
"""
    run(gpu, script)
