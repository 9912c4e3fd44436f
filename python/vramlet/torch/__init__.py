"""The heap as PyTorch's allocator, and fast moves of tensors."""

from __future__ import annotations

import ctypes
import importlib
import threading
from typing import TYPE_CHECKING

from .._errors import UnsupportedError
from .._heap import confine_shared_heaps
from .._ledger import Lease
from .._units import Size
from ._build import build_adapter

__all__ = ["install", "is_installed", "pinned_empty", "to_device", "to_host"]

if TYPE_CHECKING:
    from ._move import pinned_empty, to_device, to_host
else:

    def __getattr__(name: str) -> object:
        """They load when they are first named, since that imports PyTorch."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(
            name, getattr(importlib.import_module("._move", __name__), name)
        )


_lock = threading.Lock()
_adapter: ctypes.CDLL | None = None

_TOO_LATE = (
    "PyTorch has started CUDA with its own allocator. Call vramlet.torch.install() before the "
    "first use of CUDA, or run the program as: python -m vramlet.torch script.py"
)


def install(*, limit: Size | None = None, lease: Lease | None = None) -> None:
    """Makes PyTorch allocate from `vramlet.shared_heap()`. Call it before PyTorch first uses CUDA.

    `limit` is for each card. With a `lease`, its card's heap is held to it. Later calls may change
    both. The first call with a new PyTorch compiles the adapter, which takes some seconds.
    """
    import torch

    from . import _sending

    global _adapter
    with _lock:
        if _adapter:
            confine_shared_heaps(limit, lease)
            return
        if torch.version.cuda is None:
            raise UnsupportedError(f"PyTorch {torch.__version__} is not built for CUDA")
        if torch.cuda.is_initialized():
            raise UnsupportedError(_TOO_LATE)
        adapter = ctypes.CDLL(str(build_adapter(torch)))
        confine_shared_heaps(limit, lease)
        if not adapter.vramlet_torch_install():
            raise UnsupportedError(_TOO_LATE)
        _sending.register()
        _adapter = adapter


def is_installed() -> bool:
    return _adapter is not None
