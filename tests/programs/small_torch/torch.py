"""The little of PyTorch that Getting started uses. The real one cannot run on the test driver."""

import ctypes
import types

uint8 = None
_driver = ctypes.CDLL("libcuda.so.1")


def _call(name, *arguments):
    if result := getattr(_driver, name)(*arguments):
        raise RuntimeError(f"{name}: CUDA error {result}")


def _mem_get_info():
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    _call("cuCtxSetCurrent", context)
    _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value


class _Tensor:
    def __init__(self, address, size):
        self.address, self.size = address, ctypes.c_size_t(size)

    def __getitem__(self, part):
        return _Tensor(self.address, part.stop)

    def _read(self):
        found = ctypes.create_string_buffer(self.size.value)
        _call("cuMemcpyDtoH_v2", found, self.address, self.size)
        return found.raw

    def add_(self, number):
        _call("cuMemcpyHtoD_v2", self.address, bytes(b + number for b in self._read()), self.size)

    def max(self):
        return types.SimpleNamespace(item=lambda: max(self._read()))


def zeros(size, dtype, device):
    address = ctypes.c_void_p()
    _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return _Tensor(address, size)


cuda = types.SimpleNamespace(mem_get_info=_mem_get_info)
