"""The heap as CuPy's allocator."""

from __future__ import annotations

import contextlib
import gc
from typing import Any

import cupy

from . import _ipc
from ._errors import NotFoundError, OutOfMemoryError, UnsupportedError
from ._heap import Heap, Pool, confine_shared_heaps, shared_heap
from ._ledger import Lease
from ._streams import Block
from ._units import Size

__all__ = ["install", "release_graph_memory"]

_heaps: dict[int, Heap] = {}
_graph_pools: dict[int, Pool] = {}
_open_handles: dict[int, list[int]] = {}  # by address: the card of each open

_runtime = cupy.cuda.runtime
_cupys_get_handle = _runtime.ipcGetMemHandle
_cupys_open_handle = _runtime.ipcOpenMemHandle
_cupys_close_handle = _runtime.ipcCloseMemHandle


class _Refusal(cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """CuPy's exception, with the heap's message."""

    def __init__(self, message: str, size: int = 0, total: int = 0, limit: int = 0) -> None:
        super().__init__(size, total, limit)
        self.args = (message,)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), self.args


def _open_heap(index: int) -> Heap:
    """CuPy turns on peer access by itself, in a way that does not cover mapped memory."""
    heap = shared_heap(index)
    for other in list(_heaps.values()):
        with contextlib.suppress(UnsupportedError):
            heap.allow_peer(other.device)
            other.allow_peer(heap.device)
    _heaps[index] = heap
    return heap


def _graph_pool(index: int, heap: Heap) -> int:
    if index not in _graph_pools:
        _graph_pools[index] = heap.pool()
    return _graph_pools[index].id


def _allocate(size: int) -> Any:
    index = cupy.cuda.runtime.getDevice()
    heap = _heaps.get(index) or _open_heap(index)
    stream = cupy.cuda.get_current_stream()
    handle = stream.ptr
    stream_ref = heap._stream_refs.of(stream, handle)
    pool = _graph_pool(index, heap) if handle > 1 and stream.is_capturing() else 0
    try:
        block = Block(heap._handle, size, stream_ref, 0, pool)
    except OutOfMemoryError:
        gc.collect()  # as CuPy's own pool does: arrays in cycles may hold the room
        try:
            block = Block(heap._handle, size, stream_ref, 0, pool)
        except OutOfMemoryError as error:
            stats = heap.stats()
            raise _Refusal(str(error), size, stats.held_bytes, stats.allowed_bytes) from None
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.address, size, block, index), 0)


def _get_handle(devPtr: int) -> Any:
    for index in {_runtime.getDevice(), *_heaps}:
        with contextlib.suppress(NotFoundError):
            return _ipc.share(index, devPtr)
    return _cupys_get_handle(devPtr)


def _open_handle(handle: bytes, flags: int = 1) -> Any:
    if not _ipc.is_ticket(handle):
        return _cupys_open_handle(handle, flags)
    index = _runtime.getDevice()
    address = _ipc.open_handle(index, handle)
    _open_handles.setdefault(address, []).append(index)
    return address


def _close_handle(devPtr: int) -> None:
    if not (cards := _open_handles.get(devPtr)):
        _cupys_close_handle(devPtr)
        return
    _ipc.close_handle(cards[-1], devPtr)
    cards.pop()


def install(*, limit: Size | None = None, lease: Lease | None = None) -> None:
    """From now on CuPy allocates from `vramlet.shared_heap()`. Earlier arrays stay as they are.

    `limit` is for each card. With a `lease`, its card's heap is held to it.
    """
    confine_shared_heaps(limit, lease)
    cupy.cuda.set_allocator(_allocate)
    cupy.get_default_memory_pool().free_all_blocks()
    _runtime.ipcGetMemHandle = _get_handle
    _runtime.ipcOpenMemHandle = _open_handle
    _runtime.ipcCloseMemHandle = _close_handle
    _ipc.warn_at_exit()


def release_graph_memory() -> None:
    """Says that no graph that CuPy has captured so far will be launched again."""
    while _graph_pools:
        _graph_pools.popitem()[1].release()
