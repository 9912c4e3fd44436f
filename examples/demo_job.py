"""A job that knows nothing of vramlet: it fills memory, works on it, and checks the result.

Usage: demo_job.py gpu|host NAME BYTES
"""

import ctypes
import sys
import time
import zlib
from collections.abc import Callable

WORK_SECONDS = 1.5
OUT_OF_MEMORY = 2
SAMPLE_BYTES = 1 << 20

# Fills the memory with one byte value, and returns the checksum of its end.
Fill = Callable[[int], int]


def allocate_on_gpu(size: int) -> Fill:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        result = getattr(driver, name)(*arguments)
        if result == OUT_OF_MEMORY:
            raise MemoryError
        if result != 0:
            raise OSError(f"{name} failed with {result}")

    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    sample = ctypes.create_string_buffer(SAMPLE_BYTES)
    end = ctypes.c_uint64(address.value + size - SAMPLE_BYTES)

    def fill(value: int) -> int:
        call("cuMemsetD8_v2", address, value, ctypes.c_size_t(size))
        call("cuMemcpyDtoH_v2", sample, end, ctypes.c_size_t(SAMPLE_BYTES))
        return zlib.crc32(sample.raw)

    return fill


def allocate_on_host(size: int) -> Fill:
    memory = ctypes.create_string_buffer(size)

    def fill(value: int) -> int:
        ctypes.memset(memory, value, size)
        return zlib.crc32(memoryview(memory)[-SAMPLE_BYTES:])

    return fill


def main() -> int:
    side, name, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
    try:
        fill = allocate_on_gpu(size) if side == "gpu" else allocate_on_host(size)
    except MemoryError:
        print(f"{name}: out of memory", flush=True)
        return OUT_OF_MEMORY
    print(f"{name}: has {size >> 20} MiB, and is at work", flush=True)
    passes, deadline = 0, time.monotonic() + WORK_SECONDS
    while time.monotonic() < deadline:
        passes += 1
        if fill(passes % 256) != zlib.crc32(bytes([passes % 256]) * SAMPLE_BYTES):
            print(f"{name}: wrong result", flush=True)
            return 1
    print(f"{name}: done, {passes} passes checked", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
