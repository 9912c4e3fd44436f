"""A CUDA program that knows nothing of vramlet. It takes memory, works on it, and checks at each
step that what it wrote earlier is still there.

Usage: demo_job.py NAME MIB SECONDS
"""

import ctypes
import os
import sys
import time

OUT_OF_MEMORY = 2
STEPS_PER_SECOND = 20
# It writes only these samples, because on the test driver each written byte costs RAM.
SAMPLES = 16
SAMPLE_BYTES = 1 << 20

driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    result = getattr(driver, name)(*arguments)
    if result == OUT_OF_MEMORY:
        raise MemoryError
    if result != 0:
        raise OSError(f"{name} failed with {result}")


def allocate(size_bytes: int) -> int:
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size_bytes))
    return address.value


def work(address: int, size_bytes: int, seconds: int) -> bool:
    """Returns whether the memory was right each time."""
    sample, length = ctypes.create_string_buffer(SAMPLE_BYTES), ctypes.c_size_t(SAMPLE_BYTES)
    for step in range(seconds * STEPS_PER_SECOND):
        place = ctypes.c_uint64(address + step % SAMPLES * (size_bytes // SAMPLES))
        if step >= SAMPLES:
            call("cuMemcpyDtoH_v2", sample, place, length)
            if sample.raw != bytes([(step - SAMPLES) % 255 + 1]) * SAMPLE_BYTES:
                return False
        call("cuMemcpyHtoD_v2", place, bytes([step % 255 + 1]) * SAMPLE_BYTES, length)
        time.sleep(1 / STEPS_PER_SECOND)
    return True


def main() -> int:
    name, size_mib, seconds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

    def say(text: str) -> None:
        os.write(sys.stdout.fileno(), f"{name}: {text}\n".encode())  # whole, beside other writers

    try:
        address = allocate(size_mib << 20)
    except MemoryError:
        say("CUDA is out of memory")
        return OUT_OF_MEMORY
    say(f"has {size_mib} MiB, and is at work")
    is_right = work(address, size_mib << 20, seconds)
    say("done, and its memory was right at every step" if is_right else "wrong result")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
