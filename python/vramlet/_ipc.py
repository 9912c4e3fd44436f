"""Sharing the heap's memory with other processes, for the adapters."""

from __future__ import annotations

import atexit
import functools
import warnings

from . import _native
from ._heap import shared_heap


def is_ticket(handle: object) -> bool:
    """Whether it is a handle of ours, which the driver would refuse."""
    return isinstance(handle, bytes) and handle.startswith(b"vramlet-ipc\0")


def share(index: int, address: int) -> bytes:
    return _native.heap_share(shared_heap(index)._handle, address)


def open_handle(index: int, handle: bytes) -> int:
    return _native.ipc_open(shared_heap(index).device._handle, handle)


def close_handle(index: int, address: int) -> None:
    _native.ipc_close(shared_heap(index).device._handle, address)


def _warn_if_unopened() -> None:
    if text := _native.ipc_warning():
        warnings.warn(f"vramlet: {text}", RuntimeWarning, stacklevel=1)


@functools.cache
def warn_at_exit() -> None:
    atexit.register(_warn_if_unopened)
