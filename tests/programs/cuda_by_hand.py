"""A few driver calls for Python programs, on the test driver."""

import ctypes

GIB = 1 << 30


class Memory:
    """That much of the first card, with a mark in its first bytes."""

    def __init__(self, gib, mark):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        context, self.address = ctypes.c_void_p(), ctypes.c_void_p()
        result = (
            self.cuda.cuInit(0)
            or self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            or self.cuda.cuCtxSetCurrent(context)
            or self.cuda.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(gib * GIB))
            or self.cuda.cuMemcpyHtoD_v2(
                self.address, ctypes.byref(ctypes.c_uint64(mark)), ctypes.c_size_t(8)
            )
        )
        assert result == 0, result

    def mark(self):
        found = ctypes.c_uint64()
        assert self.cuda.cuMemcpyDtoH_v2(ctypes.byref(found), self.address, ctypes.c_size_t(8)) == 0
        return found.value
