"""Prints what the driver says of cuMemAlloc's memory, so that two runs can be compared."""

import ctypes
import os
import zlib
from ctypes import byref, c_int, c_uint64, c_void_p

MIB = 1 << 20
UNWRITTEN = b"\xaa" * 16
CONTEXT, DEVICE_POINTER, HOST_POINTER, SYNC_MEMOPS, BUFFER_ID, RANGE_START = 1, 3, 4, 6, 7, 11
MAPPING = (18, 19, 20)  # its size, its start and its ID
# Left out are what our mapped memory lacks, and says so: RDMA (5, 15) and decompression (21).
ATTRIBUTES = [each for each in range(1, 21) if each not in (5, 15, *MAPPING)]
DEVICE = 2
CONTEXT_SYNCS_COPIES = 0x80

driver = ctypes.CDLL("libcuda.so.1")
is_real = not hasattr(driver, "fake_calls")
names = {0: "none"}
ids = {}


def call(name, *arguments):
    words = [c_uint64(each) if isinstance(each, int) else each for each in arguments]
    return getattr(driver, name)(*words)


def make(name, *arguments):
    made = c_uint64()
    assert call(name, byref(made), *arguments) == 0, name
    return made.value


def show(attribute, raw, start):
    """Addresses and handles differ from run to run."""
    value = int.from_bytes(raw[:8], "little")
    if raw == UNWRITTEN:
        return "unwritten"
    if attribute == CONTEXT:
        return names.get(value, "other")
    if attribute in (DEVICE_POINTER, HOST_POINTER, RANGE_START):
        return value and f"start{value - start:+}"
    if attribute == BUFFER_ID:
        return ids.setdefault(value, len(ids))
    return raw.rstrip(b"\xaa").hex()


def describe(label, start, address):
    for attribute in ATTRIBUTES:
        one, many = (ctypes.create_string_buffer(UNWRITTEN, 16) for _ in range(2))
        lists = byref(c_int(attribute)), byref(c_void_p(ctypes.addressof(many)))
        results = (
            call("cuPointerGetAttribute", one, attribute, address),
            call("cuPointerGetAttributes", 1, *lists, address),
        )
        shown = (show(attribute, each.raw, start) for each in (one, many))
        print(f"{label}, attribute {attribute}:", *results, *shown)
    base, size = c_uint64(start), c_uint64()
    result = call("cuMemGetAddressRange_v2", byref(base), byref(size), address)
    print(f"{label}, range:", result, base.value and base.value - start, size.value)


def describe_mapping(start, size):
    """Which allocations share one is the allocator's own affair."""
    first, last = (
        [make("cuPointerGetAttribute", attribute, address) for attribute in MAPPING]
        for address in (start, start + size - 1)
    )
    mapping_size, mapping_start, _ = first
    print(f"{size}, mapping:", first == last, 0 <= start - mapping_start <= mapping_size - size)


def misuse(label, start, size):
    handle, flags = c_uint64(), c_uint64()
    location = (c_int * 2)(1, 0)
    print(f"{label}, retain:", call("cuMemRetainAllocationHandle", byref(handle), start))
    if is_real:
        print(
            f"{label}, access:", call("cuMemGetAccess", byref(flags), location, start), flags.value
        )
    print(f"{label}, range of nothing:", call("cuMemGetAddressRange_v2", None, None, start))
    print(f"{label}, free inside:", call("cuMemFree_v2", start + 1))
    for value in (1, 0, 2):
        result = call("cuPointerSetAttribute", byref(c_int(value)), SYNC_MEMOPS, start + 1)
        seen = c_int()
        call("cuPointerGetAttribute", byref(seen), SYNC_MEMOPS, start + size - 1)
        print(f"{label}, set {value}:", result, seen.value)
    flags = make("cuCtxGetFlags")
    assert flags & CONTEXT_SYNCS_COPIES or "VRAMLET_JOB" not in os.environ
    print(f"{label}, set another:", call("cuPointerSetAttribute", byref(seen), BUFFER_ID, start))


def checksum(start, size):
    host = ctypes.create_string_buffer(size)
    assert call("cuMemcpyDtoH_v2", host, start, size) == 0
    return zlib.crc32(host)


def cross_segments(context):
    """Each of these covers the border at 64 MiB."""
    size, pitch, width, rows = 68 * MIB, 12800, 9000, 320
    first, second = make("cuMemAlloc_v2", size), make("cuMemAlloc_v2", size)
    source, target = first + 62 * MIB, second + 62 * MIB + 512
    pattern = bytes(range(251)) * (size // 251 + 1)
    assert call("cuMemcpyHtoD_v2", first, pattern, size) == 0

    def end_2d(address):
        return (0, 0, DEVICE, 0, address, 0, pitch)

    def end_3d(address, owner):
        return (0, 0, 0, 0, DEVICE, 0, address, 0, owner, pitch, rows // 4)

    def words(*values):
        return (c_uint64 * len(values))(*values)

    flat = words(*end_2d(source), *end_2d(target), width, rows)
    deep = words(*end_3d(source, 0), *end_3d(target, 0), width, rows // 4, 4)
    peer = words(*end_3d(source, context), *end_3d(target, context), width, rows // 4, 4)
    for name, *arguments in (
        ("cuMemcpy", target, source, 4 * MIB),
        ("cuMemcpyDtoD_v2", target, source, 4 * MIB),
        ("cuMemcpyPeer", target, context, source, context, 4 * MIB),
        ("cuMemcpyPeerAsync", target, context, source, context, 4 * MIB, 0),
        ("cuMemcpy2D_v2", flat),
        ("cuMemcpy2DUnaligned_v2", flat),
        ("cuMemcpy2DAsync_v2", flat, 0),
        ("cuMemcpy3D_v2", deep),
        ("cuMemcpy3DAsync_v2", deep, 0),
        ("cuMemcpy3DPeer", peer),
        ("cuMemsetD8_v2", target, 7, 4 * MIB),
        ("cuMemsetD32Async", target, 7, MIB, 0),
        ("cuMemsetD2D8_v2", target, pitch, 7, width, rows),
        ("cuMemsetD2D32Async", target, pitch, 7, width // 4, rows, 0),
    ):
        assert call("cuMemsetD8_v2", second, 0, size) == 0
        print(f"{name}:", call(name, *arguments), checksum(second + 60 * MIB, 8 * MIB))
    texture = words(2, source, 0x20 | 1 << 32, 4 * MIB, *[0] * 14)
    print("texture:", call("cuTexObjectCreate", byref(c_uint64()), texture, words(*[0] * 13), None))


def make_green():
    whole, part = (ctypes.create_string_buffer(256) for _ in range(2))
    assert call("cuDeviceGetDevResource", 0, whole, 1) == 0
    assert call("cuDevSmResourceSplitByCount", part, byref(c_int(1)), whole, None, 0, 8) == 0
    return make("cuGreenCtxCreate", make("cuDevResourceGenerateDesc", part, 1), 0, 1)


def outlive_green_context(primary):
    green = make_green()
    context = make("cuCtxFromGreenCtx", green)
    names.setdefault(context, "green")
    assert call("cuCtxSetCurrent", context) == 0
    start = make("cuMemAlloc_v2", 1000)
    describe("green", start, start)
    assert call("cuCtxSetCurrent", primary) == 0
    assert call("cuGreenCtxDestroy", green) == 0
    describe("after green", start, start)
    print("after green, free:", call("cuMemFree_v2", start))


def main():
    assert call("cuInit", 0) == 0
    primary = make("cuDevicePrimaryCtxRetain", 0)
    names[primary] = "primary"
    assert call("cuCtxSetCurrent", primary) == 0
    for size in (100, 1000, MIB + 5, 3 * MIB + 5, 200 * MIB + 5):
        start = make("cuMemAlloc_v2", size)
        describe(f"{size} first", start, start)
        describe(f"{size} last", start, start + size - 1)
        describe(f"{size} beyond", start, start + size)
        describe_mapping(start, size)
        misuse(size, start, size)
    pitched = make("cuMemAllocPitch_v2", byref(c_uint64()), 1000, 7, 4)
    describe("pitched", pitched, pitched + 1500)
    assert call("cuMemFree_v2", pitched) == 0
    describe("freed", pitched, pitched)
    assert call("cuCtxSetCurrent", None) == 0
    describe("no context", start, start + 100 * MIB)
    assert call("cuCtxSetCurrent", primary) == 0
    if is_real:
        cross_segments(primary)
    outlive_green_context(primary)


if __name__ == "__main__":
    main()
