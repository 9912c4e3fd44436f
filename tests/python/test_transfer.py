"""The package's copiers, pinned and unified memory, and NumPy arrays: on the host device, and on
the real card when scripts/gpu-check runs them."""

import array
import collections
import gc
import mmap
import os

import pytest

from harness import MIB, import_package

vramlet = import_package()
np = pytest.importorskip("numpy", minversion="2.1")


@pytest.fixture
def copier(anywhere):
    return vramlet.Copier(workers=2)


@pytest.fixture
def heap(copier):
    return vramlet.Heap(copier.device)


def test_anything_with_contiguous_bytes_goes_there_and_back(copier, heap, tmp_path):
    data = os.urandom(9 * MIB + 2)
    (tmp_path / "file").write_bytes(data)
    with (tmp_path / "file").open() as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for source in (data, mapped, array.array("H", data), np.frombuffer(data, "U1", 2 * MIB)):
        size = memoryview(source).nbytes
        buffer, back = heap.alloc(size), bytearray(size)
        assert copier.to_device(buffer, source).is_done()
        copier.to_host(back, buffer, blocking=False).wait("10s")
        assert back == data[:size] == buffer.read()
    assert copier.stats().staged_bytes == 70 * MIB + 12
    assert copier.stats().workers == 2


def test_lists_are_one_batch_and_a_bad_pair_stops_all(copier, heap):
    buffers = [heap.alloc(size) for size in (3, 0, 2)]
    copier.to_device(buffers, [b"abc", b"", b"de"])
    for sources, words in [
        ([b"xyz", b"", b"toolong"], "copy 2: 7 bytes cannot fill 2"),
        ([b"xyz", b"", buffers[2]], "copy 2: the source .* is device memory"),
        ([b"xyz", b"", memoryview(b"wxyz")[::2]], "not contiguous"),
        ([b"xyz", b"", np.array([None])], "Python objects"),
        ([b"xyz"], "1 sources cannot fill 3"),
    ]:
        with pytest.raises(vramlet.InvalidError, match=words):
            copier.to_device(buffers, sources)
    assert [each.read() for each in buffers] == [b"abc", b"", b"de"]
    with pytest.raises(vramlet.InvalidError, match="read-only"):
        copier.to_host(b"123", buffers[0])
    with pytest.raises(vramlet.InvalidError, match="not memory of the device"):
        copier.to_device(bytearray(3), b"abc")
    with pytest.raises(vramlet.InvalidError, match="0 to 256 workers"):
        vramlet.Copier(workers=-1)


def test_only_a_copier_starts_threads_and_it_heeds_the_affinity(anywhere):
    def count():
        names = []
        for task in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{task}/comm") as file:
                names.append(file.read())
        return names.count("vramlet-copy\n")

    gc.collect()
    before = count()
    vramlet.PinnedPool().alloc("4M")
    lone = vramlet.Copier(workers=0)
    assert (count(), lone.stats().workers) == (before, 0)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        confined = vramlet.Copier()
    finally:
        os.sched_setaffinity(0, allowed)
    assert (count(), confined.stats().workers) == (before + 1, 1)


def test_pinned_buffers_are_reused_once_no_array_has_them(copier, heap):
    pool = vramlet.PinnedPool(copier=copier, limit="6M")
    buffer = pool.empty((1024, 1024), "float32")
    shared, address = np.from_dlpack(buffer), buffer.address
    shared[:] = 1.5
    assert vramlet.pointer_kind(shared) == "pinned"
    assert buffer.read(4, 4) == np.float32(1.5).tobytes()
    copier.to_device(on_device := heap.alloc("4M"), buffer)
    assert (copier.stats().direct_bytes, vramlet.pointer_kind(on_device)) == (4 * MIB, "device")
    buffer.free()
    with pytest.raises(MemoryError, match="limit of 6 MiB: it holds 4 MiB"):
        pool.alloc("4M")
    del shared
    assert pool.alloc("4M").address == address
    pool.trim()
    assert (pool.stats().held_bytes, pool.stats().pins) == (0, 1)


def test_unified_memory_is_charged_and_seen_from_both_sides(copier):
    with vramlet.lease("10M") as lease:
        both = vramlet.UnifiedBuffer(2 * MIB, "int32", lease=lease)
        assert vramlet.pointer_kind(both) == "unified"
        both.write(np.full(2 * MIB, 7, "int32"))
        both.advise("read_mostly")
        both.prefetch("device", offset="2M")
        copier.to_host(back := np.zeros(2 * MIB, "int32"), both)
        assert (back == 7).all()
        with pytest.raises(vramlet.OutOfMemoryError, match="has 2 MiB left"):
            vramlet.UnifiedBuffer(4 * MIB, lease=lease)
        with pytest.raises(vramlet.InvalidError, match="not 'gpu'"):
            both.prefetch("gpu")
        with pytest.raises(vramlet.InvalidError, match="is no advice"):
            both.advise("soon")
        both.free()
        assert vramlet.UnifiedBuffer(10 * MIB, lease=lease).nbytes == 10 * MIB


ARRAYS = {
    "large": np.arange(3 * MIB, dtype="float32").reshape(3, -1),
    "strided": np.arange(60).reshape(3, 4, 5)[::-1, 1:, ::2],
    "fortran": np.asfortranarray(np.arange(12, dtype="complex64").reshape(3, 4)),
    "broadcast": np.broadcast_to(np.arange(3, dtype="float16"), (4, 3)),
    "scalar": np.array(True),
    "empty": np.empty((0, 3), "int16"),
    "big-endian": np.arange(5, dtype=">i4"),
    "text": np.array(["a", "bçd"]),
    "dates": np.array(["2020-01-02"], "datetime64[D]"),
    "records": np.array([(1, 2.5)], [("a", ">i2"), ("b", "f8")]),
    "long": np.arange(3, dtype=np.longdouble),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_numpy_arrays_come_back_the_same(anywhere, name):
    source = ARRAYS[name]
    buffer = vramlet.numpy.to_device(source)
    back = vramlet.numpy.to_host(buffer)
    assert (back.shape, back.dtype.name) == (source.shape, source.dtype.name)
    assert np.array_equal(back, source)
    if name in ("strided", "big-endian"):
        assert buffer.read() == np.array(source.tolist(), source.dtype.name).tobytes()


def test_containers_keep_their_shape_and_their_ties(anywhere):
    pair = collections.namedtuple("pair", "first second")
    tied = np.arange(4.0)
    tree = collections.OrderedDict(a=tied, b=[pair(tied, "text")], c=None)
    there = vramlet.numpy.to_device(tree)
    assert there["a"] is there["b"][0].first
    assert tree["a"] is tied
    back = vramlet.numpy.to_host(there)
    assert (type(back), back["b"][0].second, back["c"]) == (type(tree), "text", None)
    assert back["a"] is back["b"][0].first
    assert back["a"].tolist() == [0, 1, 2, 3]
    for bad in (np.array([{}]), np.ma.array([1], mask=[True])):
        with pytest.raises(vramlet.InvalidError):
            vramlet.numpy.to_device(bad)
    with pytest.raises(TypeError):
        vramlet.numpy.to_device("text")


def test_numpy_gets_pinned_arrays_of_any_dtype(anywhere):
    records = vramlet.numpy.pinned_empty((3, 2), [("a", "i1"), ("b", "f8")])
    records["b"] = 2
    assert (records.shape, records["b"].sum()) == ((3, 2), 12)
    assert vramlet.pointer_kind(records) == "pinned"
    assert vramlet.numpy.pinned_empty(0).shape == (0,)
    del records
    assert vramlet.shared_pinned_pool().stats().live_bytes == 0
