"""Other libraries' streams, and which of them may be destroyed under a heap."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from typing import Any

from . import _native
from ._device import Device
from ._errors import Error, InvalidError, UnsupportedError

# A handle, None for the default stream, or a stream of PyTorch, CuPy, Numba or cuda.core.
Stream = Any

LEGACY_STREAM = 1  # 0 means the same stream
_PER_THREAD = 2
_MAX_RECENT = 16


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


def _keeps_its_stream(stream: Stream) -> bool:
    """Whether a reference to it keeps the stream alive, as only PyTorch's and CuPy's own do."""
    torch = sys.modules.get("torch")
    if torch and isinstance(stream, torch.cuda.Stream):
        return bool(stream.stream_id != stream.cuda_stream)  # an external one's id is its handle
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(stream, cupy.cuda.Stream):
        # One from from_external() has no device, and keeps the object that it wraps.
        wrapped = getattr(stream, "_foreign_stream_ref", None)
        return stream.device_id >= 0 or _keeps_its_stream(wrapped)
    return False


def is_foreign(stream: Stream) -> bool:
    """Whether its owner could destroy it while vramlet has a reference to `stream`."""
    return handle_of(stream) > _PER_THREAD and not _keeps_its_stream(stream)


class StreamRef:
    """A stream as a heap uses it. A `hold` keeps its object alive, and retires it at the end."""

    __slots__ = ("__weakref__", "handle", "hold", "is_foreign")

    def __init__(self, handle: int, hold: object = None) -> None:
        self.handle = handle
        self.hold = hold
        self.is_foreign = handle > _PER_THREAD and hold is None


_DEFAULTS = [StreamRef(handle) for handle in range(_PER_THREAD + 1)]


class StreamRefs:
    """A heap's streams. Recent ones are kept even with no blocks, since retiring costs an event."""

    def __init__(self, heap: _native.HeapHandle) -> None:
        self._heap = heap
        self._by_handle: weakref.WeakValueDictionary[int, StreamRef] = weakref.WeakValueDictionary()
        self._recent: deque[StreamRef] = deque(maxlen=_MAX_RECENT)
        # Finding out that a stream is foreign is too slow to repeat at each allocation. It
        # is known by id, since PyTorch's streams leave weak references dangling. Another object
        # with that id, type and handle only takes the foreign streams' slower path.
        self._last_foreign: tuple[tuple[int, type], StreamRef] | None = None

    def of(self, stream: Stream, handle: int) -> StreamRef:
        if handle <= _PER_THREAD:
            return _DEFAULTS[handle]
        last = self._last_foreign
        if last and last[1].handle == handle and last[0] == (id(stream), type(stream)):
            return last[1]
        stream_ref = self._by_handle.get(handle)
        if stream_ref is None:
            if not _keeps_its_stream(stream):
                stream_ref = StreamRef(handle)
                self._last_foreign = ((id(stream), type(stream)), stream_ref)
                return stream_ref
            self._last_foreign = None
            stream_ref = StreamRef(handle, _native.heap_hold_stream(self._heap, handle, stream))
            self._by_handle[handle] = stream_ref
            self._recent.append(stream_ref)
        return stream_ref


class Block:
    """Frees its memory with its last reference.

    Another library may have retired the same streams meanwhile, so it passes the held ones again.
    """

    __slots__ = ("_heap", "address", "stream_ref", "uses")

    def __init__(
        self,
        heap: _native.HeapHandle,
        size_bytes: int,
        stream_ref: StreamRef,
        alignment: int,
        pool: int,
    ) -> None:
        self.address = 0
        self._heap = heap
        self.stream_ref = stream_ref
        self.uses: tuple[StreamRef, ...] = ()
        self.address = _native.heap_alloc(
            heap, size_bytes, stream_ref.handle, alignment, pool, stream_ref.is_foreign
        )

    def mark_used(self, stream_ref: StreamRef) -> None:
        _native.heap_mark_used(self._heap, self.address, stream_ref.handle, stream_ref.is_foreign)
        if stream_ref.hold and stream_ref not in self.uses:
            self.uses += (stream_ref,)

    def order_before(self, stream: int) -> None:
        """Makes `stream` wait for the work on the block's own, which may have been destroyed."""
        _native.heap_order_after(self._heap, self.address, stream)

    # Default arguments, unlike globals, still exist while Python is shutting down.
    def __del__(
        self,
        free: Any = _native.heap_free,
        mark_used: Any = _native.heap_mark_used,
        unsupported: type[Error] = UnsupportedError,
    ) -> None:
        if not self.address:
            return
        try:
            for stream_ref in self.uses:
                mark_used(self._heap, self.address, stream_ref.handle, False)
        except unsupported:
            return  # a forked child
        of_block = -1  # VRL_STREAM_OF_BLOCK
        free(self._heap, self.address, self.stream_ref.handle if self.stream_ref.hold else of_block)


# Where an array may have work pending: a stream's handle, or a block whose stream is foreign.
Producer = int | Block


def order_after(device: Device, producer: Producer, stream: int) -> None:
    if isinstance(producer, Block):
        producer.order_before(stream)
    elif (producer or LEGACY_STREAM) != (stream or LEGACY_STREAM):
        _native.device_order_streams(device._handle, producer, stream)
