"""Other libraries' streams, which must not be destroyed while a heap remembers them."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

from . import _native
from ._errors import Error, InvalidError, UnsupportedError

# A handle, None for the default stream, or a stream of PyTorch, CuPy, Numba or cuda.core.
Stream = Any

_PER_THREAD = 2
_MOST_KEPT = 16


def handle_of(stream: Stream) -> int:
    if stream is None:
        return 0
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        stream = (protocol() if callable(protocol) else protocol)[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, int):
        raise TypeError(f"{stream!r} is not a CUDA stream")
    if not 0 <= handle < 2**63:
        raise InvalidError(f"{handle} is not the handle of a stream")
    return handle


class Tenancy:
    """A stream as a heap uses it. A `hold` keeps its object alive, and retires it at the end."""

    __slots__ = ("__weakref__", "handle", "hold")

    def __init__(self, handle: int, hold: object = None) -> None:
        self.handle = handle
        self.hold = hold


class Tenancies:
    """A heap's. One lasts while it has blocks or is recent, since retiring costs an event."""

    def __init__(self, heap: _native.HeapHandle) -> None:
        self._heap = heap
        self._by_handle: weakref.WeakValueDictionary[int, Tenancy] = weakref.WeakValueDictionary()
        self._recent: deque[Tenancy] = deque(maxlen=_MOST_KEPT)

    def of(self, stream: Stream, handle: int) -> Tenancy:
        if handle <= _PER_THREAD or isinstance(stream, int):
            return Tenancy(handle)
        tenancy = self._by_handle.get(handle)
        if tenancy is None:
            tenancy = Tenancy(handle, _native.heap_hold_stream(self._heap, handle, stream))
            self._by_handle[handle] = tenancy
            self._recent.append(tenancy)
        return tenancy


class Block:
    """Frees its memory with its last reference.

    Another library may have retired the same streams meanwhile, so they are named again then.
    """

    __slots__ = ("_heap", "address", "tenancy", "uses")

    def __init__(
        self, heap: _native.HeapHandle, size_bytes: int, tenancy: Tenancy, alignment: int, pool: int
    ) -> None:
        self.address = 0
        self._heap = heap
        self.tenancy = tenancy
        self.uses: tuple[Tenancy, ...] = ()
        self.address = _native.heap_alloc(heap, size_bytes, tenancy.handle, alignment, pool)

    def mark_used(self, tenancy: Tenancy) -> None:
        _native.heap_mark_used(self._heap, self.address, tenancy.handle)
        if tenancy.hold and tenancy not in self.uses:
            self.uses += (tenancy,)

    # The defaults still exist while Python is shutting down.
    def __del__(
        self,
        free: Any = _native.heap_free,
        mark_used: Any = _native.heap_mark_used,
        unsupported: type[Error] = UnsupportedError,
    ) -> None:
        if not self.address:
            return
        try:
            for tenancy in self.uses:
                mark_used(self._heap, self.address, tenancy.handle)
        except unsupported:
            return  # a forked child
        of_block = -1  # VRL_STREAM_OF_BLOCK
        free(self._heap, self.address, self.tenancy.handle if self.tenancy.hold else of_block)
