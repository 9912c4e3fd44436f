"""Stands in for a program of PyTorch's or CuPy's: python framework.py torch|cupy LIBRARY.

It answers each line as gpu_client does. Like the real ones, it keeps what is freed as a cache."""

import ctypes
import sys
import threading
import types

cuda = ctypes.CDLL("libcuda.so.1")
allocator = ctypes.CDLL(sys.argv[2])
allocator.allocate.restype = ctypes.c_uint64
lock = threading.RLock()
live, cached, pools, slowness, free_ms = [], [], [], [], [0]
counts = dict.fromkeys(("refusals", "drops"), 0)


class MemPool:
    """While one is in use, a refusal is final."""


def empty_cache():
    with lock:
        counts["drops"] += 1
        if slowness:
            print("begun", flush=True)
            threading.Event().wait(slowness.pop())
            print("ended", flush=True)
        while cached:
            threading.Event().wait(free_ms[-1] / 1000)
            assert cuda.cuMemFree_v2(ctypes.c_uint64(cached.pop())) == 0


def ask_driver(size):
    if sys.argv[1] == "torch":
        with lock:
            return allocator.allocate(ctypes.c_size_t(size))
    address = ctypes.c_uint64()
    cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
    return address.value


def take(size):
    address = ask_driver(size)
    if not address:
        counts["refusals"] += 1
        if sys.argv[1] == "torch" and not pools:
            empty_cache()
            address = ask_driver(size)
    if not address:
        return 2
    live.append(address)
    return cuda.cuMemcpyHtoD_v2(ctypes.c_uint64(address), b"\7", ctypes.c_size_t(1))


def check():
    byte = ctypes.c_char()
    return sum(
        cuda.cuMemcpyDtoH_v2(ctypes.byref(byte), ctypes.c_uint64(each), ctypes.c_size_t(1))
        or byte.value != b"\7"
        for each in live
    )


def spin():
    cuda.cuCtxSetCurrent(context)
    while check() == 0:
        threading.Event().wait(0.01)


def start():
    module = sys.modules[sys.argv[1]] = types.ModuleType(sys.argv[1])
    module._C = None
    module.cuda = types.SimpleNamespace(
        empty_cache=empty_cache, MemPool=MemPool, get_allocator_backend=lambda: "native"
    )
    module.get_default_memory_pool = lambda: types.SimpleNamespace(free_all_blocks=empty_cache)
    primary = ctypes.c_void_p()
    assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(primary), 0) == 0
    assert cuda.cuCtxSetCurrent(primary) == 0
    return primary


context = start()
VERBS = {
    "take": take,
    "check": check,
    "free": lambda: cached.append(live.pop()),
    "slow": slowness.append,
    "slow_frees": free_ms.append,
    "pool": lambda: pools.append(MemPool()),
    "spin": lambda: threading.Thread(target=spin, daemon=True).start(),
    "refusals": lambda: counts["refusals"],
    "drops": lambda: counts["drops"],
}
print(0, flush=True)
try:
    for line in sys.stdin:
        verb, *numbers = line.split()
        print(int(VERBS[verb](*map(int, numbers)) or 0), flush=True)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.exit(3)
